"""Fit models to measurements: right by default, and fast."""

from keenfit.binnings import Binnings, compare_binnings
from keenfit.costs.binned import Binned
from keenfit.costs.constraints import Constraint
from keenfit.costs.least_squares import LeastSquares
from keenfit.costs.poisson import poisson_interval
from keenfit.costs.templates import Templates
from keenfit.costs.unbinned import Unbinned
from keenfit.engine.tracing import Expression
from keenfit.ensemble import Ensemble
from keenfit.errors import Finding, FitError, FitWarning, InputError
from keenfit.fitting import fit, fit_line, fit_many, minimize
from keenfit.models import shapes as _shapes
from keenfit.models.model import parameters
from keenfit.models.shapes import *  # noqa: F403
from keenfit.result import Result
from keenfit.simulation import sample, simulate

__all__ = [
    "Binned",
    "Binnings",
    "Constraint",
    "Ensemble",
    "Expression",
    "Finding",
    "FitError",
    "FitWarning",
    "InputError",
    "LeastSquares",
    "Result",
    "Templates",
    "Unbinned",
    "compare_binnings",
    "fit",
    "fit_line",
    "fit_many",
    "minimize",
    "parameters",
    "poisson_interval",
    "sample",
    "simulate",
]
__all__ += _shapes.__all__
