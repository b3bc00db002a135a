"""This package normalises models, and integrates them over ranges and bins."""
