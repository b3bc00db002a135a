"""Systematic uncertainties of templates, as users give them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.refusals import refuse_masked
from keenfit.containers.units import in_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data.arrays import Column, number_of, pure_numbers
from keenfit.data.bin_axes import Binning
from keenfit.data.histograms import histogram_in, source_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest


class Effect(NamedTuple):
    """Of one source on one template. ``sides`` has the two factors, or the changes of the bins: (2,) or (2, bins)."""

    source: str
    template: str
    sides: Array


def effects_of(
    given: Any, templates: Mapping[str, Column], taken: Collection[str], binning: Binning, kept: Array
) -> list[Effect]:
    """``taken`` are the names of other parameters, and ``kept`` the bins that are in the fit."""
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
            what = f"the effect of {source} on {name}"
            pair = isinstance(change, list | tuple) and len(change) == 2
            pair = pair or (getattr(change, "shape", ())[:1] == (2,) and not hasattr(change, "iloc"))
            if pair and (uhi.is_uhi(change[0]) or is_array(change[0])):
                varied = np.array([_varied(what, side, templates[name], binning, kept) for side in change])
                if (abs(varied - 1) < 0.5).all() and np.median(abs(templates[name].values[kept])) > 5:
                    raise InputError(f"The histograms of {what} look like factors. Multiply the template by them.")
                effects.append(Effect(source, name, varied - templates[name].values[kept]))
            else:
                effects.append(Effect(source, name, _factors(what, change if pair else None, change)))
    return effects


def _varied(what: str, given: Any, nominal: Column, binning: Binning, kept: Array) -> Array:
    """The kept bins of a varied template, in the order and the unit of the nominal one."""
    varied = histogram_in(binning, source_of(what, given, exact=True)).counts
    if varied.values.shape != nominal.values.shape or varied.values.ndim > 1:
        raise InputError(f"Both histograms of {what} must have the bins of that one template.")
    if varied.mask is not None:
        used = np.isin(np.arange(len(varied.mask)), kept)
        refuse_masked(varied._replace(mask=varied.mask & used), "To leave that bin out of the fit, mask it in counts.")
    return np.asarray(in_unit_of(varied, nominal).values[kept])


def _pure_number(what: str, value: Any) -> float:
    return number_of(what, value if isinstance(value, int | float | str | None) else pure_numbers(what, value))


def _factors(what: str, factors: Any, relative: Any) -> Array:
    if factors is None:
        up = 1 + _pure_number(what, relative)
        factors = 1 / up if up else 0.0, up
    down, up = (_pure_number(what, factor) for factor in factors)
    if not (0 < down < math.inf and 0 < up < math.inf):
        raise InputError(
            f"{what.capitalize()} must be a relative error such as 0.05, or factors (down, up) above 0 such as (0.9,"
            " 1.1)."
        )
    if max(down, up) < 0.5 or min(down, up) > 2:
        raise InputError(
            f"{what.capitalize()} is ({down:g}, {up:g}), and a pair of numbers is the factors (down, up), such as (0.9,"
            " 1.1). For a change of shape give two histograms."
        )
    return np.array([down, up])
