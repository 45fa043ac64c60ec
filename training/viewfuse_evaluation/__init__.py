"""Measure a model through its exported graph."""
