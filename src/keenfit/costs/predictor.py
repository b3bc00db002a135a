"""A predictor is a user's model as a term reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keenfit.costs.structure import Structure
    from keenfit.data.arrays import Column
    from keenfit.engine.ir.graph import Array
    from keenfit.models.model import Model
    from keenfit.models.prediction import Prediction


class Predictor:
    prediction: Prediction
    axes: Sequence[Column]
    if TYPE_CHECKING:

        @property
        def model(self) -> Model: ...
        @property
        def y_axis(self) -> Column | None: ...
        @property
        def smooth(self) -> bool: ...
        @property
        def structure(self) -> Structure: ...
        def idle_parameters(self, values: Array) -> Array: ...
