"""What a term tells the search for starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import Array, Node


class SearchData(NamedTuple):
    """What the search for starts reads: the model's graph and a sample of the data.

    ``heights`` says how far the data stands out from the present model (or from flat) at each point of the sample, and
    ``size`` how large the model's value is.
    """

    root: Node
    inputs: Mapping[str, Any]
    columns: Mapping[Node, Array]
    heights: Array
    size: float
    mixture: bool
