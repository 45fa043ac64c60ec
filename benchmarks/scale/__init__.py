"""Training on up to a million generated rows, beside two rivals and on a cluster."""
