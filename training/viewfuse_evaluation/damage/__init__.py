"""The kinds of damage that the protocols do to rows."""
