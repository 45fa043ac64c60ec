"""Choose each expert's metric, kernel and noise by held-out NLL."""
