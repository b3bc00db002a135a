"""This is the binomial likelihood as users ask for it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.cost import Cost
from keenfit.costs.efficiency.chance import Chance
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.trials import Binomial, SingleTrials
from keenfit.costs.reading import (
    Asked,
    curve_prediction,
    is_tuple,
    model_and_columns,
    named_variables,
    refuse_columns_as_parameters,
)
from keenfit.data.arrays import Column, column_of, flat_beside, is_streamed, refuse, variable_beside
from keenfit.data.counts import counts_of
from keenfit.data.dimensions import matched_by_name, with_points_last
from keenfit.data.pairing import require_paired
from keenfit.data.places import require_in_their_places
from keenfit.data.points import checked_points
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


class Efficiency(Cost):
    """The binomial likelihood of what passes a selection, such as the turn-on curve of a trigger.

    Parameters
    ----------
    model
        The chance to pass, as a function, a formula or an expression. It must stay between 0 and 1 at each ``x``.
    x
        Where each event lies, or each bin; a mapping, for several variables. The model is taken at that point, so give
        the mean of a wide bin's events and not its centre.
    passed
        True or false for each event; or with ``total``, how many passed. For ``fit_many``, a row for each fit.
    total
        How many were tried in each bin. Empty bins do no harm.

    Examples
    --------
    >>> cost = Efficiency("plateau*ndtr((x - half)/width)", [10, 20, 30, 40], [1, 22, 45, 48], 50)
    """

    def __init__(self, model: Any, x: Any, passed: Any, total: Any = None) -> None:
        passes = _in_memory(counts_of("passed", passed))
        trials = _in_memory(counts_of("total", 1 if total is None else total))
        if is_tuple(x):
            model, x = named_variables(model, x, passes)
        parsed, axes = model_and_columns(model, x, "x", partial(_variable, passes))
        refuse_columns_as_parameters(parsed)
        axes, passes, trials = _paired(axes, passes, trials)
        data = Points(checked_points(_keyed(axes, passes, trials)))
        if data.batch is None:
            _refuse_unsound_counts(passes, trials, by_event=total is None)
        else:
            data = _with_unsound_rows_marked(data)
        if not data.trials.any():
            raise InputError("There are no trials: every bin is empty or masked.")
        chance = Chance.of(Asked(curve_prediction(parsed, data, len(axes)), False), axes)
        noise = Binomial() if data.trials.max() > 1 else SingleTrials()
        super().__init__(ModelTerm(data=data, predictor=chance, noise=noise, notes=data.notes()))


def _variable(passes: Column, name: str, value: Any) -> Column:
    return _in_memory(variable_beside(passes, name, value))


def _keyed(axes: list[Column], passes: Column, trials: Column) -> dict[str, Column]:
    return Points.x.keyed(axes) | {Points.y.key: passes, Points.trials.key: trials}


def _paired(axes: list[Column], passes: Column, trials: Column) -> tuple[list[Column], Column, Column]:
    """Return the variables, the passes and the trials, with a value of each for every point."""
    passes = flat_beside(passes, axes[0])
    trials = flat_beside(trials, passes)
    *axes, passes, trials = matched_by_name(with_points_last(_keyed(axes, passes, trials))).values()
    require_paired([*axes, passes, trials])
    if len(axes) == 1:
        require_in_their_places(axes[0], passes)
        require_in_their_places(axes[0], trials)
    if passes.values.ndim and axes[0].values.shape[-1:] == (passes.values.shape[-1] + 1,):
        raise InputError("x has one more entry than passed. Give the mean x of each bin, or its centre, not the edges.")
    if not trials.values.ndim:
        trials = trials.rearranged(partial(np.full, passes.values.shape[-1:]))
    if trials.values.ndim == 1 and all(axis.values.shape == trials.values.shape for axis in axes):
        axes = [_with_empty_bins_placed(axis, trials.values) for axis in axes]
    return axes, passes, trials


def _in_memory(data: Column) -> Column:
    return column_of(data.name, data.values) if is_streamed(data.values) else data


def _with_empty_bins_placed(axis: Column, trials: Array) -> Column:
    """Return the variable with a value for each empty bin whose own is NaN, as the mean x of no events is."""
    lost = np.isnan(axis.values) & (trials == 0)
    return axis if lost.all() else axis._replace(values=np.where(lost, axis.values[~lost][0], axis.values))


def _refuse_unsound_counts(passes: Column, trials: Column, by_event: bool) -> None:
    """Refuse passes and trials that are no counts, or more passes than trials."""
    cause = "; it must be a whole number from 0 up."
    if by_event:
        cause = "; it must be true or false. For counts, give total."
    most = 1 if by_event else np.inf
    for column in (trials, passes):
        is_wrong = (column.values < 0) | (column.values > most) | (column.values != np.rint(column.values))
        refuse(column, is_wrong & np.isfinite(column.values), cause)
    is_hidden = np.zeros(len(passes.values), dtype=bool) if trials.mask is None else trials.mask
    refuse(passes, (passes.values > trials.values) & ~is_hidden, ", which is more than the total there.")


def _with_unsound_rows_marked(data: Points) -> Points:
    """Return a batch in which a row with wrong counts fails alone, and a masked point has no trials."""
    shape = data.batch or 1, data.length
    passed = np.ascontiguousarray(np.broadcast_to(data.y * data.used, shape))
    trials = np.ascontiguousarray(np.broadcast_to(data.trials * data.used, shape))
    are_counts = (passed >= 0) & (passed <= trials) & (passed == np.rint(passed)) & (trials == np.rint(trials))
    is_sound = are_counts.all(axis=1) & trials.any(axis=1)
    return data.changed(y=passed, trials=trials, each_yerr=None).with_bad_rows(~is_sound)
