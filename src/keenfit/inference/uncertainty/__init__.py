"""This package finds errors and profile intervals, and propagates them."""
