"""Binomial fits of an efficiency."""
