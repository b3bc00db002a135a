"""Tracing turns NumPy code into graphs."""
