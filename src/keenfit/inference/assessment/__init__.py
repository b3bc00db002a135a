"""This package says whether a minimum can be trusted, and how well it fits."""
