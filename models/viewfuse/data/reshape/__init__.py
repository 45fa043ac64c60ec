"""Turn tables of other shapes into one row for each sample."""
