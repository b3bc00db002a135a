"""JSON that any parser accepts, and reading it back with its types checked."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from keenfit.engine.ir.graph import Array

T = TypeVar("T")


def encoded(value: Any, not_finite: Callable[[float], Any]) -> str:
    """JSON has no infinity and no NaN, so ``not_finite`` says what stands for them."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            item = item.tolist()
        if isinstance(item, Mapping):
            return {key: plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        return not_finite(item) if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), allow_nan=False, indent=1) + "\n"


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} stands where a {kind.__name__} belongs")
    return value


def real(value: Any) -> float:
    if type(value) not in (int, float) and value not in ("inf", "-inf", "nan"):
        raise ValueError(f"{value!r:.40} stands where a number belongs")
    return float(value)


def reals(values: Any, length: int | None = None) -> Array:
    array = np.array([real(value) for value in typed(values, list)], dtype=np.float64)
    if length is not None and len(array) != length:
        raise ValueError(f"a list has {len(array)} numbers in place of {length}")
    return array


def pair(values: Any) -> tuple[float, float]:
    first, second = reals(values, 2).tolist()
    return first, second


def each(values: Any, kind: type[T]) -> tuple[T, ...]:
    return tuple(typed(value, kind) for value in typed(values, list))
