"""Fit models to measurements: right by default, and fast."""

from typing import TYPE_CHECKING, Any

from keenfit.analyses.fitting import fit, fit_line, fit_many, minimize
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import Finding, FitError, FitWarning, InputError
from keenfit.models import shapes as _shapes
from keenfit.models.model import parameters
from keenfit.models.shapes import *  # noqa: F403
from keenfit.results.result import Result, load

if TYPE_CHECKING:
    from keenfit.analyses.binnings import Binnings, compare_binnings
    from keenfit.analyses.comparisons import Comparison, compare
    from keenfit.analyses.envelopes import Envelope, envelope
    from keenfit.analyses.exclusions import Exclusion, exclusion
    from keenfit.analyses.scans import Scan, scan
    from keenfit.analyses.simulation import sample, simulate
    from keenfit.analyses.workspace import Workspace
    from keenfit.costs.binned.cost import Binned
    from keenfit.costs.constraints import Constraint
    from keenfit.costs.counts.cost import Counts
    from keenfit.costs.efficiency.cost import Efficiency
    from keenfit.costs.intervals import poisson_interval
    from keenfit.costs.templates.cost import Templates
    from keenfit.costs.unbinned.cost import Unbinned
    from keenfit.files.reading import read
    from keenfit.files.table import Table
    from keenfit.inference.hypotheses.exclusion import CLs
    from keenfit.inference.hypotheses.limits import Limit
    from keenfit.models.functions.signatures import model
    from keenfit.results.ensemble import Ensemble
    from keenfit.results.posterior import Posterior
    from keenfit.results.profiles import Contour, Impacts, Nuisances, Profile
    from keenfit.results.quantities import Measured, Peak, Peaks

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
    "Workspace": "analyses.workspace",
    "Comparison": "analyses.comparisons",
    "compare": "analyses.comparisons",
    "Posterior": "results.posterior",
    "Measured": "results.quantities",
    "Peak": "results.quantities",
    "Peaks": "results.quantities",
    "Binnings": "analyses.binnings",
    "CLs": "inference.hypotheses.exclusion",
    "Nuisances": "results.profiles",
    "Exclusion": "analyses.exclusions",
    "exclusion": "analyses.exclusions",
    "compare_binnings": "analyses.binnings",
    "Binned": "costs.binned.cost",
    "poisson_interval": "costs.intervals",
    "Constraint": "costs.constraints",
    "Templates": "costs.templates.cost",
    "Unbinned": "costs.unbinned.cost",
    "Efficiency": "costs.efficiency.cost",
    "Counts": "costs.counts.cost",
    "Envelope": "analyses.envelopes",
    "envelope": "analyses.envelopes",
    "Scan": "analyses.scans",
    "scan": "analyses.scans",
    "Ensemble": "results.ensemble",
    "Limit": "inference.hypotheses.limits",
    "Contour": "results.profiles",
    "Impacts": "results.profiles",
    "Profile": "results.profiles",
    "model": "models.functions.signatures",
    "sample": "analyses.simulation",
    "simulate": "analyses.simulation",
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
