"""Bring what earlier formats stored to the current one. The files on disk never change."""
