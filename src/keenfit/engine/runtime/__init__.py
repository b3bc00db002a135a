"""Compiling, caching and running kernels, on all cores."""
