"""This module applies the units of a cost's data to its model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keenfit.costs.units.angles import in_radians, with_y_converted
from keenfit.costs.units.variables import refuse_mixed_variables
from keenfit.data.arrays import Column
from keenfit.errors import InputError
from keenfit.models.model import Model

if TYPE_CHECKING:
    from keenfit.costs.reading import Asked


def with_units(model: Model, asked: Asked, axes: Sequence[Column]) -> Model:
    """Return the model with its angles converted, or refuse it if the units of its data do not suit it."""
    converted = with_y_converted(model, axes, asked.y)
    traced = asked.prediction.model
    if model.functions and converted is model and with_y_converted(traced, axes, asked.y) is not traced:
        raise InputError(
            f"{model.text} has to be called as it is, and its radians cannot be converted to the unit of y. Write the"
            " conversion, as in np.rad2deg(np.arctan(u)); or convert y to rad."
        )
    converted = in_radians(converted, axes, asked.y, asked.phases)
    refuse_mixed_variables(converted, axes, asked.y)
    return converted
