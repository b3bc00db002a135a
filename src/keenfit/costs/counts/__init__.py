"""Poisson counts at points."""
