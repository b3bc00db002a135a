"""These functions decide which of a model's variables lies along each axis of a histogram."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.labels import misplaced
from keenfit.data.bin_axes import BinAxis
from keenfit.engine.ir.graph import Array, parameter, walk
from keenfit.errors import InputError
from keenfit.models.model import Model, model_of

_USUAL_NAMES = "xyz"
_TRIAL_POINTS = 5  # a function is tried at so many values along each axis


def model_and_axes(
    source: Any, axes: Sequence[BinAxis], edges: Sequence[Column], keyed: bool
) -> tuple[Model, dict[str, Column]]:
    """Return the model, and each variable's edges in the order of the axes. If ``keyed``, the user named them all."""
    names = [axis.name for axis in axes]
    if keyed or (len(axes) > 1 and all(names)):
        return _read_with(names, source, edges)
    stems = [axis.stem for axis in axes]
    try:
        model, by_name = _read_with(_as_xyz(stems) if len(axes) > 1 else None, source, edges)
    except InputError:
        # The model may be written in the labels of the axes instead.
        if all(map(str.isidentifier, stems)) and len(set(stems)) == len(stems):
            with contextlib.suppress(InputError):
                return _read_with(stems, source, edges)
        raise
    if len(axes) == 1 and _may_be_the_variable(stems[0], model):
        raise InputError(
            f"The histogram's axis is called {stems[0]}, and so is a parameter of the model. Say which is the variable:"
            f" pass edges={{{stems[0]!r}: h.axes[0].edges}}, or the same with the variable's own name as the key."
        )
    return model, by_name


def _read_with(names: Sequence[str] | None, source: Any, edges: Sequence[Column]) -> tuple[Model, dict[str, Column]]:
    """Return the model as one of these variables, and their edges. Without names there is one variable, x."""
    by_name = dict(zip(names or ["x"], edges, strict=True))

    def trial_points(name: str) -> Array:
        values = by_name[name].values
        return np.linspace(values[0], values[-1], _TRIAL_POINTS)

    model = model_of(source, names, trial_points)
    for name in by_name:
        if name not in model.variables:
            raise InputError(
                f"The model does not use the histogram's variable {name}. "
                f"Multiply by uniform(of={name}), or sum over it."
            )
    return model, by_name


def _as_xyz(stems: list[str]) -> list[str]:
    """Return x, y and z as the names of the axes, in this order unless the axes say otherwise."""
    if len(stems) > len(_USUAL_NAMES):
        raise InputError("Name the variables: pass edges as a mapping from each name to its edges.")
    usual = list(_USUAL_NAMES[: len(stems)])
    stray = misplaced(stems, usual)
    if not stray:
        return usual
    spare = [name for name in usual if name not in stems]
    if len(spare) != stems.count(""):
        raise InputError(
            f"Axis {stems.index(stray)} of the histogram is called {stray}, but by its place it is"
            f" {usual[stems.index(stray)]}. Write the model in the names of all the axes, or pass plain counts and"
            " edges as a mapping from each variable to its edges."
        )
    return [stem or spare.pop(0) for stem in stems]


def _may_be_the_variable(name: str, model: Model) -> bool:
    """Return whether a parameter of this name may be meant as the variable.

    It is not if the model spells out x, or has that name as a shape's argument, as in normal(m, s).
    """
    if name not in model.names or re.search(r"\bx\b", model.text):
        return False
    arguments = [arg for node in walk([model.root]) if node.op == "shape" for arg in node.args[1:]]
    return parameter(model.names.index(name)) not in walk(arguments)
