"""Captured rows and their labels. Only a server with `--store` imports this package's modules."""
