"""This package tests hypotheses: it finds significances, limits and the goodness of a fit."""
