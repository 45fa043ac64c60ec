"""Encoders on real images and texts."""
