"""This package finds what a fit allows beside its own minimum: other minima, intervals in pieces and contours."""
