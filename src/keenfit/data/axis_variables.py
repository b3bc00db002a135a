"""Which of a model's variables lies along each axis of a histogram."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.labels import misplaced
from keenfit.data.arrays import Column
from keenfit.data.bin_axes import BinAxis
from keenfit.engine.ir.graph import parameter, walk
from keenfit.errors import InputError
from keenfit.models.model import Model, model_of


def model_and_axes(
    source: Any, axes: Sequence[BinAxis], edges: Sequence[Column], keyed: bool
) -> tuple[Model, dict[str, Column]]:
    """The model, and each variable's edges in the order of the axes. If ``keyed``, the user has named them all."""

    def read(names: Sequence[str] | None) -> tuple[Model, dict[str, Column]]:
        by_name = dict(zip(names or "x", edges, strict=True))
        model = model_of(source, names, lambda key: np.linspace(by_name[key].values[0], by_name[key].values[-1], 5))
        if missing := [key for key in by_name if key not in model.variables]:
            raise InputError(
                f"The model does not use the histogram's variable {missing[0]}. "
                f"Multiply by uniform(of={missing[0]}), or sum over it."
            )
        return model, by_name

    names, stems = [axis.name for axis in axes], [axis.stem for axis in axes]
    if keyed or (len(axes) > 1 and all(names)):
        return read(names)
    try:
        model, by_name = read(_as_xyz(stems) if len(axes) > 1 else None)
    except InputError:
        if all(map(str.isidentifier, stems)) and len(set(stems)) == len(stems):
            with contextlib.suppress(InputError):
                return read(stems)
        raise
    if len(axes) == 1 and _may_be_the_variable(stems[0], model):
        raise InputError(
            f"The histogram's axis is called {stems[0]}, and so is a parameter of the model. Say which is the variable:"
            f" pass edges={{{stems[0]!r}: h.axes[0].edges}}, or the same with the variable's own name as the key."
        )
    return model, by_name


def _as_xyz(stems: list[str]) -> list[str]:
    """x, y and z, in this order unless the axes say otherwise."""
    if len(stems) > 3:
        raise InputError("Name the variables: pass edges as a mapping from each name to its edges.")
    usual = list("xyz"[: len(stems)])
    if not (stray := misplaced(stems, usual)):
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
    """A parameter may not if the model spells out x, or has it as a shape's argument, as in normal(m, s)."""
    if name not in model.names or re.search(r"\bx\b", model.text):
        return False
    arguments = [arg for node in walk([model.root]) if node.op == "shape" for arg in node.args[1:]]
    return parameter(model.names.index(name)) not in walk(arguments)
