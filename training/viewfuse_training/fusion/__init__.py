"""Weigh the views' experts, row by row."""
