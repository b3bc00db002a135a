"""This module makes a complex model real, by one more variable that says which part is meant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import numpy as np

from keenfit.containers.unwrapping import unwrap
from keenfit.engine.ir.graph import ZERO, Array, substitute, symbol, where
from keenfit.engine.math.complexes import Complex
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.formula import parse_complex
from keenfit.models.functions.called import arguments_of
from keenfit.models.functions.signatures import Adapter, positional
from keenfit.models.model import PART, Model, from_symbols, model_of, names_in, variable


@dataclass(frozen=True, eq=False)
class _ByPart(Adapter):
    """This is a complex function as a real one, whose second argument is the part."""

    def __call__(self, *args: Any, **named: Any) -> Any:
        x, part, *rest = args
        half = len(x) // 2 if isinstance(x, np.ndarray) and x.ndim == 1 else 0
        if half and np.array_equal(x[:half], x[half:]):  # the function may look along x, so it sees each point once
            values = np.tile(self.func(x[:half], *rest) + np.zeros(half), 2)
        else:
            values = self.func(x, *rest)
        return np.where(part > 0, np.imag(values), np.real(values))


def complex_model(source: Any, columns: Sequence[str] | None, points: Callable[[str], Array]) -> Model:
    """Return the model of complex data, whose last variable is the part. ``points`` gives a few values of a column."""
    keys = None if columns is None else tuple(columns)
    model = _of_formula(source, keys) if isinstance(source, str | Expression) else _of_function(source, keys, points)
    if len(model.variables) > 2:
        raise InputError(f"A model of complex data has one variable, not {', '.join(model.variables[:-1])}.")
    return model


def _of_formula(source: str | Expression, keys: tuple[str, ...] | None) -> Model:
    whole, names = parse_complex(source) if isinstance(source, str) else (source.node, ())
    text = " ".join(source.split()) if isinstance(source, str) else repr(source)
    parts = Complex.of(whole)
    root = where(symbol(PART), parts.imag, parts.real)
    model = from_symbols(root, names or tuple(name for name in names_in(root) if name != PART), keys, text)
    root = substitute(model.root, {symbol(PART): variable(len(model.variables))})
    return replace(model, root=root, variables=(*model.variables, PART), symbols=(*model.symbols, PART))


def _of_function(source: Any, keys: tuple[str, ...] | None, points: Callable[[str], Array]) -> Model:
    # What is no function at all is refused by `model_of`.
    names = arguments_of(source).names if callable(source) else model_of(source, keys).names
    columns = keys or ("x",)
    if len(columns) > 1 and [name for name in names if name in columns] != [names[0]]:
        raise InputError("A function of complex data has one variable: its first argument, named after a column.")
    column = names[0] if names[0] in columns else columns[0]

    def points_or_parts(key: str) -> Array:
        return np.arange(float(len(points(column)))) % 2 if key == PART else points(column)

    first, *rest = positional(source)[0]
    function = _ByPart(source, (first, Parameter(PART, Parameter.POSITIONAL_OR_KEYWORD), *rest))
    model = model_of(function, (first.name, PART), points_or_parts)
    return replace(model, variables=(column, PART), text=model.text.replace(f", {PART}", ""))


def gives_complex(source: Any, x: Any, values: Mapping[str, float]) -> bool:
    """Return whether a model is complex, where there is no data to say so. A function of one variable is called."""
    if isinstance(source, str | Expression):
        whole = parse_complex(source)[0] if isinstance(source, str) else source.node
        return isinstance(whole, Complex) and whole.imag is not ZERO
    try:
        with np.errstate(all="ignore"):
            answer = source(np.array(unwrap("x", x).values), **values)
            return bool(abs(np.imag(getattr(answer, "magnitude", answer))).max() > 0)
    except Exception:  # making the model will name the cause
        return False
