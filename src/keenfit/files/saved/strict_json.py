"""JSON is written here in a form that any parser accepts."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def encoded(value: Any, not_finite: Callable[[float], Any]) -> str:
    """Return a value as JSON. That has no infinity and no NaN, so ``not_finite`` says what stands for them."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            item = item.tolist()
        if isinstance(item, Mapping):
            return {key: plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        return not_finite(item) if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), allow_nan=False, indent=1) + "\n"
