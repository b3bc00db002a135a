"""The results of many fits: a thin front for the layers below."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import InputError, optional_module
from keenfit.inference.ensembles.studies import Study
from keenfit.inference.estimate import ByName
from keenfit.inference.records import FitRecord
from keenfit.report.shown import Shown

if TYPE_CHECKING:
    from keenfit.report.document import Document
    from keenfit.result import Result


class Ensemble(Shown):
    """Many fits of one model, from ``fit_many``, ``Result.bootstrap`` or ``Result.toys``.

    Each array has one entry for each fit, and NaN where that fit failed. Print it for a summary, which counts the
    findings. ``fits[k]`` is the ``Result`` of row k.
    """

    __slots__ = ("_study",)

    def __init__(self, study: Study) -> None:
        self._study = study
        for array in study.outcomes:
            read_only(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, (replace(self._study, rows=None, blinding=None),)

    def __deepcopy__(self, memo: Any) -> Ensemble:
        return self

    def __copy__(self) -> Ensemble:
        return self

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, row: int) -> Result:
        from keenfit.result import Result

        if not hasattr(row, "__index__") or np.ndim(row):
            raise InputError(
                f"Fits are indexed by the number of one row, not by a {type(row).__name__}."
                " For a parameter, use .values[name]."
            )
        if not -len(self) <= (k := operator.index(row)) < len(self):
            raise IndexError(f"There is no row {k}; there are {len(self):,}, numbered from 0.")
        if self._study.rows is None:
            raise InputError("A row's result needs the data, which fits that were pickled do not hold.")
        record = FitRecord(self._study.rows.fit(k % len(self)))
        if self._study.blinding is None:
            return Result(record)
        from keenfit.inference.blinding import BlindRecord

        return Result(BlindRecord(record, self._study.blinding))

    def _by_name(self, table: Array) -> Mapping[str, Any]:
        return ByName(zip(self.names, table.T if table.ndim > 1 else table.tolist(), strict=True))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters."""
        return self._study.names

    @property
    def values(self) -> Mapping[str, Array]:
        """Each parameter's best values."""
        return self._by_name(self._study.outcomes.values)

    @property
    def errors(self) -> Mapping[str, Array]:
        """Each parameter's standard errors."""
        return self._by_name(self._study.errors)

    @property
    def valid(self) -> Array:
        """Which fits can be trusted."""
        return self._study.outcomes.valid

    @property
    def chi2(self) -> Array:
        """χ² or the deviance; NaN for unbinned data."""
        return self._study.outcomes.chi2

    @property
    def fmin(self) -> Array:
        """The minimum of each cost."""
        return self._study.outcomes.fmin

    @property
    def covariance(self) -> Array:
        """Each fit's own covariance: fits × p × p, for up to 100 parameters."""
        return self._study.covariance

    @property
    def spread(self) -> Array:
        """The covariance of the values across the valid fits."""
        return read_only(self._study.spread)

    @property
    def total_covariance(self) -> Array:
        """Of a bootstrap: the covariance with the data's and the templates' part each counted once."""
        if (total := self._study.total_covariance) is None:
            raise InputError("Only a bootstrap has a total_covariance. See spread and covariance.")
        return read_only(total)

    def _pulls(self) -> Array:
        if (pulls := self._study.pulls) is None:
            raise InputError("Only toys have pulls, bias and coverage, because only there the truth is known.")
        return read_only(pulls)

    @property
    def pulls(self) -> Mapping[str, Array]:
        """Of toys: (value − truth)/error."""
        return self._by_name(self._pulls())

    @property
    def bias(self) -> Mapping[str, float]:
        """Of toys: the mean of value − truth."""
        self._pulls()
        return self._by_name(self._study.bias)

    @property
    def coverage(self) -> Mapping[str, float]:
        """Of toys: the share of valid fits that have the truth within one error. 68.3% is right."""
        self._pulls()
        return self._by_name(self._study.coverage)

    def _document(self) -> Document:
        from keenfit.report.studies import ensemble_document

        return ensemble_document(self._study)

    def plot(self, ax: Any = None, *, names: str | Sequence[str] | None = None) -> Any:
        """Draw a histogram for each free parameter, or for those in ``names``, and return the Axes.

        Toys show their pulls against a unit Gaussian, and a bootstrap its values against the fit's own error.
        """
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.studies import draw_ensemble

        places = ByName({name: k for k, name in enumerate(self.names)})
        chosen = None if names is None else [places[name] for name in ([names] if isinstance(names, str) else names)]
        return draw_ensemble(Canvas(ax), self._study, chosen)

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each fit: the values, their errors, ``chi2`` and ``valid``."""
        pandas = optional_module("pandas", "to_frame", "pandas")
        labels = [*self.names, *(f"{name}_error" for name in self.names), "chi2", "valid"]
        columns = [*self.values.values(), *self.errors.values(), self.chi2, self.valid]
        return pandas.DataFrame(dict(enumerate(map(np.array, columns)))).set_axis(labels, axis=1)
