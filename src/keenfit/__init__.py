"""Fit models to measurements: right by default, and fast."""

from typing import TYPE_CHECKING, Any

from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import Finding, FitError, FitWarning, InputError
from keenfit.fitting import fit, fit_line, fit_many, minimize
from keenfit.models import shapes as _shapes
from keenfit.models.model import parameters
from keenfit.models.shapes import *  # noqa: F403
from keenfit.result import Result, load

if TYPE_CHECKING:
    from keenfit.binnings import Binnings, compare_binnings
    from keenfit.comparisons import Comparison, compare
    from keenfit.costs.binned.cost import Binned
    from keenfit.costs.binned.poisson import poisson_interval
    from keenfit.costs.constraints import Constraint
    from keenfit.costs.counts.cost import Counts
    from keenfit.costs.efficiency.cost import Efficiency
    from keenfit.costs.templates.cost import Templates
    from keenfit.costs.unbinned.cost import Unbinned
    from keenfit.ensemble import Ensemble
    from keenfit.envelopes import Envelope, envelope
    from keenfit.exclusions import Exclusion, exclusion
    from keenfit.files.reading import read
    from keenfit.files.table import Table
    from keenfit.inference.hypotheses.exclusion import CLs
    from keenfit.inference.hypotheses.limits import Limit
    from keenfit.models.functions.signatures import model
    from keenfit.posteriors import Posterior
    from keenfit.quantities import Measured, Peak, Peaks
    from keenfit.scans import Contour, Impacts, Nuisances, Profile
    from keenfit.searches import Scan, scan
    from keenfit.simulation import sample, simulate
    from keenfit.workspace import Workspace

    __version__: str

__all__ = [
    "Binned",
    "Binnings",
    "CLs",
    "Comparison",
    "Constraint",
    "Contour",
    "Counts",
    "Efficiency",
    "Ensemble",
    "Envelope",
    "Exclusion",
    "Expression",
    "Finding",
    "FitError",
    "FitWarning",
    "Impacts",
    "InputError",
    "LeastSquares",
    "Limit",
    "Measured",
    "Nuisances",
    "Peak",
    "Peaks",
    "Posterior",
    "Profile",
    "Result",
    "Scan",
    "Table",
    "Templates",
    "Unbinned",
    "Workspace",
    "compare",
    "compare_binnings",
    "envelope",
    "exclusion",
    "fit",
    "fit_line",
    "fit_many",
    "load",
    "minimize",
    "model",
    "parameters",
    "poisson_interval",
    "read",
    "sample",
    "scan",
    "simulate",
]
__all__ += _shapes.__all__

# A short script should not wait for what it does not use.
_ON_FIRST_USE = {
    "Workspace": "workspace",
    "Comparison": "comparisons",
    "compare": "comparisons",
    "Posterior": "posteriors",
    "Measured": "quantities",
    "Peak": "quantities",
    "Peaks": "quantities",
    "Binnings": "binnings",
    "CLs": "inference.hypotheses.exclusion",
    "Nuisances": "scans",
    "Exclusion": "exclusions",
    "exclusion": "exclusions",
    "compare_binnings": "binnings",
    "Binned": "costs.binned.cost",
    "poisson_interval": "costs.binned.poisson",
    "Constraint": "costs.constraints",
    "Templates": "costs.templates.cost",
    "Unbinned": "costs.unbinned.cost",
    "Efficiency": "costs.efficiency.cost",
    "Counts": "costs.counts.cost",
    "Envelope": "envelopes",
    "envelope": "envelopes",
    "Scan": "searches",
    "scan": "searches",
    "Ensemble": "ensemble",
    "Limit": "inference.hypotheses.limits",
    "Contour": "scans",
    "Impacts": "scans",
    "Profile": "scans",
    "model": "models.functions.signatures",
    "sample": "simulation",
    "simulate": "simulation",
    "read": "files.reading",
    "Table": "files.table",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        from importlib import import_module

        if name == "__version__":
            return import_module("importlib.metadata").version("keenfit")
        if name in _ON_FIRST_USE:
            return globals().setdefault(name, getattr(import_module(f"keenfit.{_ON_FIRST_USE[name]}"), name))
        raise AttributeError(f"module 'keenfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
