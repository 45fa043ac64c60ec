"""The Multi-view Gaussian Process."""
