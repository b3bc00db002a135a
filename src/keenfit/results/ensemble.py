"""The results of many fits: a thin front for the layers below."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.data.blind_numbers import is_blind, marked
from keenfit.data.cubes import Cube
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import InputError, optional_module
from keenfit.inference.assessment.fit import curve_of
from keenfit.inference.censorship import Censor, Gated
from keenfit.inference.ensembles.studies import Study
from keenfit.inference.estimate import ByName
from keenfit.inference.records import FitRecord
from keenfit.report.shown import Shown
from keenfit.results.quantities import Measured

if TYPE_CHECKING:
    from keenfit.report.document import Document
    from keenfit.results.result import Result


class Ensemble(Shown):
    """Many fits of one model, from ``fit_many``, ``Result.bootstrap`` or ``Result.toys``.

    Each array has one entry for each fit, and NaN where that fit failed. Print it for a summary, which counts the
    findings. ``fits[k]`` is the ``Result`` of row k, and ``fits[i, j]`` that of a pixel.
    """

    __slots__ = ("_study",)

    def __new__(cls, study: Study) -> Ensemble:
        return object.__new__(cls if study.blinding is None else _BlindEnsemble)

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
        return len(self._study.outcomes.valid)

    def __iter__(self) -> Iterator[Result]:
        return map(self._row, range(len(self)))

    def __getitem__(self, index: Any) -> Result:
        places, shape = (
            index if type(index) is tuple else (index,),
            self.shape if type(index) is tuple else (len(self),),
        )
        if len(places) != len(shape) or not all(hasattr(k, "__index__") and not np.ndim(k) for k in places):
            raise InputError(
                f"Fits are indexed by the number of one row, or by one for each axis; not by a {type(index).__name__}"
                f"{f' of {len(places)}' * (type(index) is tuple)}. For a parameter, use .values[name]."
            )
        for k, size in zip(places, shape, strict=True):
            if not -size <= operator.index(k) < size:
                raise IndexError(f"There is no row {k}; there are {size:,}, numbered from 0.")
        return self._row(int(np.ravel_multi_index(places, shape, mode="wrap")))

    def _row(self, k: int) -> Result:
        from keenfit.results.result import Result

        if self._study.rows is None:
            raise InputError("A row's result needs the data, which fits that were pickled do not hold.")
        record = FitRecord(self._study.rows.fit(k))
        if self._study.blinding is None:
            return Result(record)
        from keenfit.inference.blinding import BlindRecord

        return Result(BlindRecord(record, self._study.blinding))

    @property
    def _cube(self) -> Cube:
        return self._study.cube or Cube((len(self),))

    def _by_name(self, table: Array) -> Mapping[str, Any]:
        return ByName(
            zip(self.names, map(self._cube.shaped, table.T) if table.ndim > 1 else table.tolist(), strict=True)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the leading axes of the data, which each array of results has too."""
        return self._cube.shape

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters."""
        return self._study.names

    @property
    def values(self) -> Mapping[str, Array]:
        """Each parameter's best values."""
        values = self._by_name(self._study.outcomes.values)
        return ByName({name: marked(own) if name in self._study.blind_names else own for name, own in values.items()})

    @property
    def errors(self) -> Mapping[str, Array]:
        """Each parameter's standard errors."""
        return self._by_name(self._study.errors)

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
        """Of a bootstrap: the covariance with the data's and the templates' part each counted once."""
        if (total := self._study.total_covariance) is None:
            raise InputError("Only a bootstrap has a total_covariance. See spread and covariance.")
        return read_only(total)

    def derive(self, quantity: Any) -> Measured:
        """``(values, errors)`` of a formula, expression or function of the parameters, for all the fits."""
        from keenfit.inference.uncertainty.derived import derive_rows

        study = self._study
        curves = [] if study.rows is None else [curve_of(*part) for part in study.rows.cost.data_terms]
        values, errors = derive_rows(
            self.names, study.outcomes.values, study.covariance, curves, quantity, study.blind_names
        )
        shaped = self._cube.shaped(np.asarray(values))
        return Measured(marked(shaped) if is_blind(values) else shaped, self._cube.shaped(errors))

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

    def _columns(self, derived: Mapping[str, Any] | None) -> tuple[list[str], list[Array]]:
        pairs = {name: self.derive(quantity) for name, quantity in (derived or {}).items()}
        names = [*self.names, *pairs]
        values, errors = (
            [*own.values(), *(pair[k] for pair in pairs.values())] for k, own in enumerate((self.values, self.errors))
        )
        return [*names, *(f"{name}_error" for name in names), "chi2", "valid"], [
            *values,
            *errors,
            self.chi2,
            self.valid,
        ]

    def to_frame(self, derive: Mapping[str, Any] | None = None) -> Any:
        """A pandas data frame with a row for each fit: the values, their errors, ``chi2`` and ``valid``.

        ``derive`` is ``{name: quantity}`` for further columns. With several leading axes, its index has their levels.
        """
        pandas, (labels, columns) = optional_module("pandas", "to_frame", "pandas"), self._columns(derive)
        frame = pandas.DataFrame({k: np.array(one).ravel() for k, one in enumerate(columns)}).set_axis(labels, axis=1)
        if len(self.shape) == 1:
            return frame
        known = self._cube.coordinates
        levels = [known.get(name, range(size)) for name, size in zip(self._cube.dimensions, self.shape, strict=True)]
        return frame.set_axis(pandas.MultiIndex.from_product(levels, names=self._cube.dimensions))

    def to_xarray(self, derive: Mapping[str, Any] | None = None) -> Any:
        """An xarray Dataset of the same columns, as maps with the dimensions and coordinates of the data."""
        xarray, (labels, columns), cube = (
            optional_module("xarray", "to_xarray", "xarray"),
            self._columns(derive),
            self._cube,
        )
        if twice := [name for name, uses in Counter([*labels, *cube.dimensions]).items() if uses > 1]:
            raise InputError(f"Two of the maps or dimensions would be called {twice[0]!r}. Rename the parameter.")
        maps = {label: (cube.dimensions, np.array(one)) for label, one in zip(labels, columns, strict=True)}
        return xarray.Dataset(maps, cube.coordinates)


class _BlindEnsemble(Gated, Ensemble):
    """Fits with a blind parameter."""

    __slots__ = ()

    def _censor(self) -> Censor:
        return Censor(self._study.names, self._study.blind_names)
