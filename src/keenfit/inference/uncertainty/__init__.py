"""Errors, profile intervals and their propagation."""
