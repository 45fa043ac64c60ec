"""Whether the answers stay true on data with groups, rare classes, counts and broken sensors."""
