"""Findings as tables for the terminal, and as a page with plots."""
