"""From the rows that a caller gives to a checked `Batch`."""
