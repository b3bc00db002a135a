"""One record defines each operation of a graph. The stages look up that record, and switch on nothing.

To add an operation, name it in ``Op`` and call ``define``: in ``engine/math/``, or in the layer that gives it meaning.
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
    """These are the operations. The value of a function's member is its name in formulas, and in NumPy or SciPy."""

    # Leaves
    CONST = auto()
    SYMBOL = auto()
    PARAMETER = auto()
    SCALAR = auto()
    COLUMN = auto()
    TABLE = auto()
    FIRST = auto()

    # Arithmetic
    ADD = auto()
    SUB = auto()
    NEG = auto()
    MUL = auto()
    DIV = auto()
    RECIP = auto()
    SQUARE = auto()
    ABS = auto()

    # Comparison and choice
    LT = auto()
    LE = auto()
    EQ = auto()
    WHERE = auto()
    LOOKUP = auto()
    ABSORB = auto()

    # The value of an argument, with another derivative
    FROZEN = auto()
    HELD = auto()
    EXP_LIKE = auto()

    # Along an axis
    SUM = auto()
    SUM_LOG = auto()
    LARGEST = auto()
    STORE = auto()
    PICK = auto()

    # Elementary functions
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SQRT = auto()
    CBRT = auto()
    POWER = auto()
    HYPOT = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ARCSIN = auto()
    ARCCOS = auto()
    ARCTAN = auto()
    ARCTAN2 = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ARCSINH = auto()
    ARCCOSH = auto()
    ARCTANH = auto()

    # Rounding
    FMOD = auto()
    FLOOR = auto()
    CEIL = auto()
    RINT = auto()

    # Special functions
    ERF = auto()
    ERFC = auto()
    ERFCX = auto()
    DAWSN = auto()
    WRIGHTOMEGA = auto()
    VOIGT_PROFILE = auto()
    GAMMA = auto()
    GAMMALN = auto()
    PSI = auto()
    GAMMAINC = auto()
    GAMMAINCC = auto()
    BETA = auto()
    BETALN = auto()
    BINOM = auto()
    RGAMMA = auto()
    ERFINV = auto()
    JV = auto()
    YV = auto()
    IV = auto()
    KV = auto()
    IVE = auto()
    KVE = auto()
    EXPI = auto()
    EXP1 = auto()
    NDTRI = auto()
    LOG_NDTR = auto()
    BETAINC = auto()
    OWENS_T = auto()
    ELLIPK = auto()
    ELLIPE = auto()
    CHNDTR = auto()
    GAMMAINCINV = auto()

    # Special functions as plain arithmetic
    VOIGT_PART = "voigt part"
    LOG1P_RATIO = "log1p ratio"
    CHEBYSHEV_SERIES = "chebyshev series"

    # Users' functions, and shapes
    OPAQUE = auto()
    CALL = auto()
    SHAPE = auto()
    DENSITY = auto()


class Accumulator(NamedTuple):
    """An accumulator is a running value in a loop: its LLVM type, its start, and its names before and after a turn."""

    kind: str
    initial: str
    before: str
    after: str


class Reduction(NamedTuple):
    """This is the code of an operation that reduces an axis to one value.

    ``accumulate(out, type, value)`` takes in one value, and ``finish(out, accumulators, length)`` joins the lanes.
    """

    accumulate: Callable[[Writer, str, str], Sequence[Accumulator]]
    finish: Callable[[Writer, Sequence[str], str], str]


class Kept:
    """This is the code of an operation whose loop keeps each value in memory. Its result is their address."""


class Operation(NamedTuple):
    """This is all that the engine knows of one operation. One with no value or code is replaced before a run."""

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
    """Define an operation, from the fields of ``Operation``."""
    if op in _defined:
        raise ValueError(f"{op} is defined twice.")
    _defined[op] = Operation(*meanings, **properties)
