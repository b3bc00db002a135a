"""Fit models to measurements: right by default, and fast."""

from keenfit.errors import FitError, FitWarning, InputError

__all__ = ["FitError", "FitWarning", "InputError"]
