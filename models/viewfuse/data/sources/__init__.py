"""From a path, or from Python objects, to rows: files, parts, folders and splits."""
