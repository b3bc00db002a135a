"""The operations of a graph, and the record that defines each. The stages look up that record, and switch on nothing.

To add one, name it in ``Op`` and call ``define``: in ``engine/math/``, or in the layer that gives it its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto
from types import MappingProxyType, NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from keenfit.engine.ir.graph import Node
    from keenfit.engine.ir.printing import Text
    from keenfit.engine.targets.assembly import Writer
    from keenfit.engine.targets.codegen import Site


class Op(StrEnum):
    """A function's value is its name in formulas, and in NumPy or SciPy."""

    CONST, SYMBOL, PARAMETER, SCALAR, COLUMN, TABLE, FIRST = auto(), auto(), auto(), auto(), auto(), auto(), auto()
    ADD, SUB, NEG, MUL, DIV, RECIP, SQUARE, ABS = auto(), auto(), auto(), auto(), auto(), auto(), auto(), auto()
    LT, LE, EQ, WHERE, LOOKUP, ABSORB = auto(), auto(), auto(), auto(), auto(), auto()
    FROZEN, HELD, EXP_LIKE = auto(), auto(), auto()
    SUM, SUM_LOG, LARGEST, STORE, PICK = auto(), auto(), auto(), auto(), auto()
    EXP, EXPM1, LOG, LOG1P, SQRT, CBRT, POWER, HYPOT = auto(), auto(), auto(), auto(), auto(), auto(), auto(), auto()
    SIN, COS, TAN, ARCSIN, ARCCOS, ARCTAN, ARCTAN2 = auto(), auto(), auto(), auto(), auto(), auto(), auto()
    SINH, COSH, TANH, ARCSINH, ARCCOSH, ARCTANH = auto(), auto(), auto(), auto(), auto(), auto()
    FMOD, FLOOR, CEIL, RINT = auto(), auto(), auto(), auto()
    ERF, ERFC, ERFCX, DAWSN, WRIGHTOMEGA, VOIGT_PROFILE = auto(), auto(), auto(), auto(), auto(), auto()
    GAMMA, GAMMALN, PSI, GAMMAINC, GAMMAINCC = auto(), auto(), auto(), auto(), auto()
    BETA, BETALN, BINOM, RGAMMA, ERFINV = auto(), auto(), auto(), auto(), auto()
    JV, YV, IV, KV, IVE, KVE = auto(), auto(), auto(), auto(), auto(), auto()
    EXPI, EXP1, NDTRI, LOG_NDTR, BETAINC, OWENS_T = auto(), auto(), auto(), auto(), auto(), auto()
    ELLIPK, ELLIPE, CHNDTR, GAMMAINCINV = auto(), auto(), auto(), auto()
    VOIGT_PART, LOG1P_RATIO, CHEBYSHEV_SERIES = "voigt part", "log1p ratio", "chebyshev series"
    OPAQUE, CALL, SHAPE, DENSITY = auto(), auto(), auto(), auto()


class Accumulator(NamedTuple):
    """A running value in a loop: its LLVM type, its first value, and its names before and after one term."""

    kind: str
    initial: str
    before: str
    after: str


class Reduction(NamedTuple):
    """``accumulate(out, type, term)`` takes in one term; ``finish(out, last values, length)`` joins the lanes."""

    accumulate: Callable[[Writer, str, str], Sequence[Accumulator]]
    finish: Callable[[Writer, Sequence[str], str], str]


class Kept:
    """The code of an operation whose loop keeps each term in memory. Its result is their address."""


class Operation(NamedTuple):
    """All that the engine knows of one operation. One with no value or code is replaced before a graph is run."""

    arity: int | None  # None if it differs from node to node
    value: Callable[..., Any] | None = None  # on NumPy's arrays: value(*arguments)
    derivative: Callable[..., Node] | None = None  # (Derivatives, node, *slopes of its arguments); None if it is 0
    code: Callable[[Site], str] | Reduction | Kept | None = None  # writes LLVM text, and returns the name of the result
    text: Callable[[Node, Sequence[Text]], Text] | None = None  # by default name(arguments)
    payload: type = NoneType
    reads_frame: bool = False  # then it is value(node, Frame, *arguments)
    simplify: Callable[..., Node] | None = None  # builds the node from new arguments
    axes: Callable[[Any, frozenset[str]], frozenset[str]] | None = None  # from the payload and its arguments' axes
    varies: Callable[[Any], int] | None = None  # from the payload, in place of its arguments' parameters
    is_affine: Callable[[Sequence[bool]], bool] = lambda moving: False  # in those arguments that move, together
    is_named: bool = False  # formulas and traced functions call it by its name
    is_step: bool = False  # it jumps, so the last bit of an argument can change it by a whole step
    has_edge: bool = False  # the last bit of an argument can decide between a number and NaN
    rounds_exactly: bool = False  # its code can give NumPy's very bits

    @property
    def is_reduction(self) -> bool:
        return isinstance(self.code, Reduction | Kept)


_defined: dict[Op, Operation] = {}
OPERATIONS: Mapping[Op, Operation] = MappingProxyType(_defined)


def define(op: Op, *meanings: Any, **properties: Any) -> None:
    """Takes the fields of ``Operation``."""
    if op in _defined:
        raise ValueError(f"{op} is defined twice.")
    _defined[op] = Operation(*meanings, **properties)
