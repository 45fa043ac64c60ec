"""The Evidential Turing Process."""
