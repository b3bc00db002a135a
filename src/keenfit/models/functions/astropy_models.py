"""Astropy's models as functions. Their values are start values, and their bounds, fixed parameters and ties hold."""

from __future__ import annotations

import math
from dataclasses import dataclass
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import numpy as np

from keenfit.engine.trace.arrays import holds_tracers
from keenfit.errors import InputError
from keenfit.models.functions.signatures import ForeignModel

_TRIED_AT = np.array([0.4, 1.3, 2.9])  # places at which `evaluate` is compared with a call of the model


@dataclass(frozen=True, eq=False)
class AstropyFunction(ForeignModel):
    """A function of a model's inputs and of its parameters that are not tied. ``func`` is a copy of the model."""

    name: str = ""

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **named: Any) -> Any:
        model: Any = self.func
        given = self.__signature__.bind(*args, **named).arguments
        inputs = [given.pop(name) for name in self.inputs]
        values = _with_ties(model, given)
        return model.evaluate(*inputs, *(values[name] for name in model.param_names))


def _with_ties(model: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with those of the tied parameters, each of which is a function of the model."""
    tied = [name for name in model.param_names if name not in values]
    if not tied:
        return values
    # A tie that needs more of the model than its parameters by name stops a trace, and is then called on the model.
    holder = SimpleNamespace() if holds_tracers(list(values.values())) else model
    for name, value in values.items():
        setattr(holder, name, value)
    for name in tied:
        value = model.tied[name](holder)
        setattr(holder, name, value)
        values[name] = value if holds_tracers(value) else np.float64(value)
    return values


def function_of(model: Any) -> AstropyFunction:
    """Return the function that an astropy model stands for. Later changes to the model do not reach it."""
    name = model.name or type(model).__name__
    _refuse_unfit(model, name)
    own = model.copy()
    untied = {key: getattr(own, key) for key in own.param_names if not own.tied[key]}
    kind = Parameter.POSITIONAL_OR_KEYWORD
    arguments = [Parameter(key, kind) for key in own.inputs]
    arguments += [Parameter(key, kind, default=float(one.value)) for key, one in untied.items()]
    return AstropyFunction(
        own,
        tuple(arguments),
        limits={key: _limits_of(one) for key, one in untied.items() if one.bounds != (None, None)},
        fixed={key: float(one.value) for key, one in untied.items() if one.fixed},
        inputs=tuple(own.inputs),
        name=name,
    )


def _limits_of(parameter: Any) -> tuple[float, float]:
    low, high = parameter.bounds
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _refuse_unfit(model: Any, name: str) -> None:
    """Refuse a model that is not one real function of plain numbers, which its ``evaluate`` gives."""
    advice = "Write a function that calls its evaluate, such as lambda x, a, b: model.evaluate(x, a, b)."
    if len(model) > 1 or model.n_outputs > 1 or len(model.parameters) != len(model.param_names):
        raise InputError(f"{name} is a set of models, or has several outputs or an array as a parameter. {advice}")
    if any(getattr(model, key).unit is not None for key in model.param_names):
        raise InputError(
            f"The parameters of {name} have units, and keenfit's are plain numbers in the units of the data. Pass"
            f" model.without_units_for_data({', '.join(f'{key}=...' for key in (*model.inputs, *model.outputs))}) with"
            " your data, or a function that calls its evaluate."
        )
    inputs = [_TRIED_AT] * model.n_inputs
    with np.errstate(all="ignore"):
        try:
            called = model(*inputs)
            evaluated = model.evaluate(*inputs, *model.parameters)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be called on plain numbers: {error} {advice}") from None
    if not np.allclose(called, evaluated, rtol=1e-12, atol=0, equal_nan=True):
        raise InputError(f"{name} converts its parameters before it uses them. {advice}")
