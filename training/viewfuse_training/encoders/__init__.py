"""Networks that turn a view into features."""
