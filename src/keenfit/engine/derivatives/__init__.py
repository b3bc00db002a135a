"""Derivatives of graphs, and of functions that can only be called."""
