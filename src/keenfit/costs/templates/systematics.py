"""These functions read the systematic uncertainties of templates, as users give them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.column import Column
from keenfit.containers.refusals import refuse_masked
from keenfit.containers.units import in_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data.arrays import number_of, pure_numbers
from keenfit.data.bin_axes import Binning
from keenfit.data.histograms import histogram_in, source_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest

# Varied histograms whose bins are all near 1 are taken for factors, if the template's typical bin is above this.
_FAR_ABOVE_ONE = 5
# Two factors that both lie beyond this ratio on one side of 1 are taken for a mistake, such as two relative errors.
_IMPLAUSIBLE_FACTOR = 2


class Effect(NamedTuple):
    """An effect says how one source of error changes one template."""

    source: str
    template: str
    sides: Array  # the factors (down, up) of the normalisation; or the changes of the bins, as (2, bins)

    @property
    def is_on_shape(self) -> bool:
        return self.sides.ndim == 2

    def summed(self) -> Effect:
        """Return an effect on a shape as one on a single bin, the template's total."""
        return self._replace(sides=self.sides.sum(axis=1, keepdims=True))


def effects_of(
    given: Any, templates: Mapping[str, Column], taken: Collection[str], binning: Binning, kept: Array
) -> list[Effect]:
    """Return the effects in the argument ``systematics``.

    ``taken`` are the names of the other parameters, and ``kept`` the bins that are in the fit.
    """
    if not isinstance(given, Mapping) or not all(isinstance(effects, Mapping) for effects in given.values()):
        raise InputError(
            "systematics maps each source to its effects: {'lumi': {'signal': 0.025, 'background': 0.025}}."
        )
    effects = []
    for source, changes in given.items():
        if source in taken or not isinstance(source, str):
            raise InputError(f"The systematic {source!r} needs a name of its own.")
        for name, change in changes.items():
            if name not in templates:
                raise InputError(
                    f"The systematic {source} names {name!r}, which is no template. {suggest(name, templates)}"
                )
            sides = _sides_of(f"the effect of {source} on {name}", change, templates[name], binning, kept)
            effects.append(Effect(source, name, sides))
    return effects


def _sides_of(what: str, change: Any, nominal: Column, binning: Binning, kept: Array) -> Array:
    """Return the sides of an effect that is given as a relative error, as two factors or as two histograms."""
    if not _is_pair(change):
        up = 1 + _pure_number(what, change)
        return _checked_factors(what, 1 / up if up else 0.0, up)
    if not (uhi.is_uhi(change[0]) or is_array(change[0])):
        return _checked_factors(what, _pure_number(what, change[0]), _pure_number(what, change[1]))
    varied = np.array([_varied(what, side, nominal, binning, kept) for side in change])
    contents = nominal.values[kept]
    if (abs(varied - 1) < 0.5).all() and np.median(abs(contents)) > _FAR_ABOVE_ONE:
        raise InputError(f"The histograms of {what} look like factors. Multiply the template by them.")
    return np.asarray(varied - contents)


def _is_pair(change: Any) -> bool:
    """Return whether this is (down, up). A pandas object is not, since its labels may give another order."""
    if isinstance(change, list | tuple):
        return len(change) == 2
    return getattr(change, "shape", ())[:1] == (2,) and not hasattr(change, "iloc")


def _varied(what: str, given: Any, nominal: Column, binning: Binning, kept: Array) -> Array:
    """Return the kept bins of a varied template, in the order and the unit of the nominal one."""
    varied = histogram_in(binning, source_of(what, given, exact=True)).counts
    if varied.values.shape != nominal.values.shape or varied.values.ndim > 1:
        raise InputError(f"Both histograms of {what} must have the bins of that one template.")
    if varied.mask is not None:
        used = np.isin(np.arange(len(varied.mask)), kept)
        refuse_masked(varied._replace(mask=varied.mask & used), "To leave that bin out of the fit, mask it in counts.")
    return np.asarray(in_unit_of(varied, nominal).values[kept])


def _pure_number(what: str, value: Any) -> float:
    """Return one number, which may be given in percent."""
    return number_of(what, value if isinstance(value, int | float | str | None) else pure_numbers(what, value))


def _checked_factors(what: str, down: float, up: float) -> Array:
    if not (0 < down < math.inf and 0 < up < math.inf):
        raise InputError(
            f"{what.capitalize()} must be a relative error such as 0.05, or factors (down, up) above 0 such as (0.9,"
            " 1.1)."
        )
    if max(down, up) < 1 / _IMPLAUSIBLE_FACTOR or min(down, up) > _IMPLAUSIBLE_FACTOR:
        raise InputError(
            f"{what.capitalize()} is ({down:g}, {up:g}), and a pair of numbers is the factors (down, up), such as (0.9,"
            " 1.1). For a change of shape give two histograms."
        )
    return np.array([down, up])
