"""The results of many fits."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit import inference, report
from keenfit.data.blind_numbers import is_blind, marked
from keenfit.data.cubes import Cube
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import InputError, optional_module
from keenfit.inference.assessment.fit import curve_of
from keenfit.inference.blinding import rules
from keenfit.inference.blinding.gate import Gate
from keenfit.inference.ensembles.studies import Study
from keenfit.inference.estimate import ByName, Curve
from keenfit.inference.records.fitted import FitRecord
from keenfit.inference.records.record import Record
from keenfit.report.document import Document
from keenfit.report.shown import Shown
from keenfit.results.quantities import Measured
from keenfit.results.result import Result, chosen_names


class Ensemble(Shown):
    """Many fits of one model, from ``fit_many``, ``Result.bootstrap`` or ``Result.toys``.

    Each array has one entry for each fit, and NaN where that fit failed. Print it for a summary, which counts the
    findings. ``fits[k]`` is the ``Result`` of row k, and ``fits[i, j]`` that of a pixel.
    """

    __slots__ = ("_gate", "_study")

    def __init__(self, gate: Gate[Study]) -> None:
        self._gate = gate
        # This is the study as it may be shown. What needs the rows' data asks the gate.
        self._study = gate.ask("The fits", lambda study: study, rules.shifted_study)
        for array in self._study.outcomes:
            read_only(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, (Gate(replace(self._study, rows=None)),)

    def __deepcopy__(self, memo: Any) -> Ensemble:
        return self

    def __copy__(self) -> Ensemble:
        return self

    def __len__(self) -> int:
        return len(self._study.outcomes.valid)

    def __iter__(self) -> Iterator[Result]:
        return map(self._row, range(len(self)))

    def __getitem__(self, index: Any) -> Result:
        if type(index) is tuple:
            return self._row(_row_at(index, self.shape, f"tuple of {len(index)}"))
        return self._row(_row_at((index,), (len(self),), type(index).__name__))

    def _row(self, number: int) -> Result:
        def job(study: Study) -> Gate[Record]:
            if study.rows is None:
                raise InputError("A row's result needs the data, which fits that were pickled do not hold.")
            return self._gate.around(FitRecord(study.rows.fit(number)))

        return Result(self._gate.ask("A row", job, rules.unchanged))

    @property
    def _cube(self) -> Cube:
        return self._study.cube or Cube((len(self),))

    def _columns_by_name(self, table: Array) -> Mapping[str, Array]:
        """Return each parameter's column of a table with a row for each fit, in the shape of the leading axes."""
        return ByName(zip(self.names, map(self._cube.shaped, table.T), strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the leading axes of the data, which each array of results has too."""
        return self._cube.shape

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters."""
        return self._study.names

    @property
    def values(self) -> Mapping[str, Array]:
        """Each parameter's best values."""
        columns = self._columns_by_name(self._study.outcomes.values)
        return ByName({name: self._gate.marked(name, column) for name, column in columns.items()})

    @property
    def errors(self) -> Mapping[str, Array]:
        """Each parameter's standard errors."""
        return self._columns_by_name(self._study.errors)

    @property
    def valid(self) -> Array:
        """Which fits can be trusted."""
        return self._cube.shaped(self._study.outcomes.valid)

    @property
    def chi2(self) -> Array:
        """χ² or the deviance; NaN for unbinned data."""
        return self._cube.shaped(self._study.outcomes.chi2)

    @property
    def fmin(self) -> Array:
        """The minimum of each cost."""
        return self._cube.shaped(self._study.outcomes.fmin)

    @property
    def covariance(self) -> Array:
        """Each fit's own covariance: fits × p × p, for up to 100 parameters."""
        return self._cube.shaped(self._study.covariance)

    @property
    def spread(self) -> Array:
        """The covariance of the values across the valid fits."""
        return read_only(self._study.spread)

    @property
    def total_covariance(self) -> Array:
        """The covariance from a bootstrap, with the data's and the templates' part each counted once."""
        total = self._study.total_covariance
        if total is None:
            raise InputError("Only a bootstrap has a total_covariance. See spread and covariance.")
        return read_only(total)

    def derive(self, quantity: Any) -> Measured:
        """``(values, errors)`` of a formula, expression or function of the parameters, for all the fits."""
        study = self._study
        curves = self._gate.ask("derive", _curves_of, rules.unchanged)
        values, errors = inference.derive_rows(
            self.names, study.outcomes.values, study.covariance, curves, quantity, study.blind_names
        )
        shaped = self._cube.shaped(np.asarray(values))
        return Measured(marked(shaped) if is_blind(values) else shaped, self._cube.shaped(errors))

    def _pulls_of_toys(self) -> Array:
        """Return the table of pulls, or refuse if these fits are no toys."""
        pulls = self._study.pulls
        if pulls is None:
            raise InputError("Only toys have pulls, bias and coverage, because only there the truth is known.")
        return read_only(pulls)

    @property
    def pulls(self) -> Mapping[str, Array]:
        """Each toy's (value − truth)/error."""
        return self._columns_by_name(self._pulls_of_toys())

    @property
    def bias(self) -> Mapping[str, float]:
        """The mean of value − truth over the toys."""
        self._pulls_of_toys()
        return ByName(zip(self.names, self._study.bias.tolist(), strict=True))

    @property
    def coverage(self) -> Mapping[str, float]:
        """The share of the valid toys that have the truth within one error. 68.3% is right."""
        self._pulls_of_toys()
        return ByName(zip(self.names, self._study.coverage.tolist(), strict=True))

    def _document(self) -> Document:
        counts = self._gate.ask("The findings", inference.count_findings, rules.censored_counts)
        looked_at = self._gate.ask("The findings", inference.rows_to_look_at, rules.unchanged)
        return report.ensemble_document(self._study, counts, len(looked_at))

    def plot(self, ax: Any = None, *, names: str | Sequence[str] | None = None) -> Any:
        """Draw a histogram for each free parameter, or for those in ``names``, and return the Axes.

        Toys show their pulls against a unit Gaussian, and a bootstrap its values against the fit's own error.
        """
        places = ByName({name: place for place, name in enumerate(self.names)})
        chosen = None if names is None else [places[name] for name in chosen_names(names, ())]
        return report.draw_ensemble(report.Canvas(ax), self._study, chosen)

    def _labelled_columns(self, derive: Mapping[str, Any] | None) -> list[tuple[str, Array]]:
        """Return the columns of a table of the fits. Two may have the same label."""
        derived = {name: self.derive(quantity) for name, quantity in (derive or {}).items()}
        measured = [*zip(self.names, map(Measured, self.values.values(), self.errors.values()), strict=True)]
        measured += derived.items()
        values = [(name, value) for name, (value, _) in measured]
        errors = [(f"{name}_error", error) for name, (_, error) in measured]
        return [*values, *errors, ("chi2", self.chi2), ("valid", self.valid)]

    def to_frame(self, derive: Mapping[str, Any] | None = None) -> Any:
        """A pandas data frame with a row for each fit: the values, their errors, ``chi2`` and ``valid``.

        ``derive`` is ``{name: quantity}`` for further columns. With several leading axes, its index has their levels.
        """
        pandas = optional_module("pandas", "to_frame", "pandas")
        labels, columns = zip(*self._labelled_columns(derive), strict=True)
        numbered = {number: np.array(column).ravel() for number, column in enumerate(columns)}
        frame = pandas.DataFrame(numbered).set_axis(list(labels), axis=1)
        if len(self.shape) == 1:
            return frame
        cube = self._cube
        levels = [
            cube.coordinates.get(name, range(size)) for name, size in zip(cube.dimensions, cube.shape, strict=True)
        ]
        return frame.set_axis(pandas.MultiIndex.from_product(levels, names=cube.dimensions))

    def to_xarray(self, derive: Mapping[str, Any] | None = None) -> Any:
        """An xarray Dataset of the same columns, as maps with the dimensions and coordinates of the data."""
        xarray = optional_module("xarray", "to_xarray", "xarray")
        columns = self._labelled_columns(derive)
        cube = self._cube
        uses = Counter([*(label for label, _ in columns), *cube.dimensions])
        for name, count in uses.items():
            if count > 1:
                raise InputError(f"Two of the maps or dimensions would be called {name!r}. Rename the parameter.")
        maps = {label: (cube.dimensions, np.array(column)) for label, column in columns}
        return xarray.Dataset(maps, cube.coordinates)


def _row_at(places: tuple[Any, ...], shape: tuple[int, ...], given_as: str) -> int:
    """Return the number of the row at these places along the leading axes."""
    are_numbers = all(hasattr(place, "__index__") and not np.ndim(place) for place in places)
    if len(places) != len(shape) or not are_numbers:
        raise InputError(
            f"Fits are indexed by the number of one row, or by one for each axis; not by a {given_as}. For a parameter,"
            " use .values[name]."
        )
    for place, size in zip(places, shape, strict=True):
        if not -size <= operator.index(place) < size:
            raise IndexError(f"There is no row {place}; there are {size:,}, numbered from 0.")
    return int(np.ravel_multi_index(places, shape, mode="wrap"))


def _curves_of(study: Study) -> list[Curve | None]:
    return [] if study.rows is None else [curve_of(term, places) for term, places in study.rows.cost.data_terms]
