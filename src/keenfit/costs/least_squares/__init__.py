"""This is the cost of points with Gaussian errors."""
