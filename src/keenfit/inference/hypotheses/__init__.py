"""Significances, limits and goodness of fit."""
