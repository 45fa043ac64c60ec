"""Whether `max_error` and `min_recall` are kept on test rows, and at what price."""
