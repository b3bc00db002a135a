"""Gaussian constraints say what is known about parameters from elsewhere."""
