"""From a table's cells to values."""
