"""Predict for whole data sets, and write the answers."""
