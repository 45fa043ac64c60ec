"""Compare many rows with a summary of the training rows, and say which columns changed."""
