"""From tables and arrays to views, labels and ids."""
