"""Least squares: a curve through points."""
