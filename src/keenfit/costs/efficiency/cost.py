"""The binomial likelihood as users ask for it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.costs.cost import Cost
from keenfit.costs.efficiency.term import CountedTrials, SingleTrials
from keenfit.costs.reading import (
    Reading,
    curve_prediction,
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
from keenfit.data.selection import Selection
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
        if type(x) is tuple or is_tuple_of_axes(x):
            model, x = named_variables(model, x, passes)

        def read_variable(name: str, value: Any) -> Column:
            return _in_memory(variable_beside(passes, name, value))

        parsed, axes = model_and_columns(model, x, "x", read_variable)
        refuse_columns_as_parameters(parsed)
        passes = flat_beside(passes, axes[0])
        trials = flat_beside(trials, passes)
        columns = {f"x{k}": axis for k, axis in enumerate(axes)} | {"y": passes, "total": trials}
        *axes, passes, trials = matched_by_name(with_points_last(columns)).values()
        require_paired([*axes, passes, trials])
        if len(axes) == 1:
            require_in_their_places(axes[0], passes)
            require_in_their_places(axes[0], trials)
        if passes.values.ndim and axes[0].values.shape[-1:] == (passes.values.shape[-1] + 1,):
            raise InputError(
                "x has one more entry than passed. Give the mean x of each bin, or its centre, not the edges."
            )
        if not trials.values.ndim:
            trials = trials.rearranged(partial(np.full, passes.values.shape[-1:]))
        if trials.values.ndim == 1 and all(axis.values.shape == trials.values.shape for axis in axes):
            axes = [_with_empty_bins_placed(axis, trials.values) for axis in axes]
        selection = checked_points({f"x{k}": axis for k, axis in enumerate(axes)} | {"y": passes, "total": trials})
        selection = _with_sound_counts(selection, passes, trials, total is None)
        if not selection.inputs.columns["total"].any():
            raise InputError("There are no trials: every bin is empty or masked.")
        kind = CountedTrials if selection.inputs.columns["total"].max() > 1 else SingleTrials
        asked = Reading(curve_prediction(parsed, selection, len(axes)), False)
        super().__init__(kind.of(asked, selection, axes, notes=selection.notes("points")))


def _in_memory(data: Column) -> Column:
    return column_of(data.name, data.values) if is_streamed(data.values) else data


def _with_empty_bins_placed(axis: Column, trials: Array) -> Column:
    """The mean x of no events is NaN."""
    lost = np.isnan(axis.values) & (trials == 0)
    return axis if lost.all() else axis._replace(values=np.where(lost, axis.values[~lost][0], axis.values))


def _with_sound_counts(selection: Selection, passes: Column, trials: Column, by_event: bool) -> Selection:
    """In a batch a bad row fails alone, and a masked point has no trials."""
    if selection.batch is None:
        for column in (trials, passes):
            cause = (
                "; it must be true or false. For counts, give total."
                if by_event
                else "; it must be a whole number from 0 up."
            )
            wrong = (column.values < 0) | (column.values != np.rint(column.values)) | (by_event & (column.values > 1))
            refuse(column, wrong & np.isfinite(column.values), cause)
        hidden = np.zeros(len(passes.values), dtype=bool) if trials.mask is None else trials.mask
        refuse(passes, (passes.values > trials.values) & ~hidden, ", which is more than the total there.")
        return selection
    columns = dict(selection.inputs.columns)
    used = np.isfinite(columns.pop("yerr", 1.0))
    k, n = (
        np.ascontiguousarray(np.broadcast_to(columns[key] * used, (selection.batch, selection.inputs.length)))
        for key in ("y", "total")
    )
    is_sound = ((k >= 0) & (k <= n) & (k == np.rint(k)) & (n == np.rint(n))).all(axis=1) & n.any(axis=1)
    assert selection.bad_rows is not None
    inputs = selection.inputs._replace(columns=columns | {"y": k, "total": n})
    return selection._replace(inputs=inputs, bad_rows=selection.bad_rows | ~is_sound)
