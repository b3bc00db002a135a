"""Functions whose graph can depend on nothing but their code and a few numbers, and so need tracing only once."""

from __future__ import annotations

import dis
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from keenfit.models.functions.called import plain_code

# Built-ins, and what a function may take from NumPy, that give the same answer every time.
_TIMELESS = {"abs", "pow", "where", "pi", "e", "inf"} | {k for k, one in vars(np).items() if type(one) is np.ufunc}
_IN_FORMULAS = {
    *("abs", "sqrt", "square", "power", "exp", "expm1", "log", "log10", "log1p", "pi", "e"),
    *("sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh"),
}
_STRAIGHT = ("LOAD_", "STORE_FAST", "RESUME", "PUSH_NULL", "PRECALL", "UNARY_NEGATIVE", "RETURN_VALUE")
_ARITHMETIC = ("+", "-", "*", "/", "**")


class Closed(NamedTuple):
    """All that there is to a function. ``known`` has each global with its value and type."""

    code: CodeType
    known: tuple[tuple[str, Any, type], ...]
    defaults: tuple[float, ...]
    name: str

    def function(self) -> Callable[..., Any]:
        return FunctionType(self.code, {name: value for name, value, _ in self.known}, self.name, self.defaults)


def close(function: Any) -> Closed | None:
    code = plain_code(function)
    if not code or code.co_freevars or code.co_kwonlyargcount or CodeType in map(type, code.co_consts):
        return None
    known, scope, defaults = [], function.__globals__, function.__defaults__ or ()
    for name in code.co_names:
        if name in scope:
            if (value := scope[name]) is not np and type(value) not in (float, int, np.ufunc):
                return None
            known.append((name, value, type(value)))
        elif name not in _TIMELESS:
            return None
    if defaults and not {*map(type, defaults)} <= {float, int}:
        return None
    return Closed(code, tuple(known), defaults, function.__name__)


def is_formula(closed: Closed) -> bool:
    """Whether it is one run of arithmetic and elementary functions: no branch, no mask, nothing changed in place and no
    global number. Its trace then means just what the same text would as a formula."""
    values = {name: value for name, value, _ in closed.known}
    for step in dis.get_instructions(closed.code):
        if step.opname == "BINARY_OP":
            allowed = step.argrepr in _ARITHMETIC
        elif step.opcode in dis.hasname:
            value = values.get(step.argval) if step.opname == "LOAD_GLOBAL" else None
            name = step.argval if value is None else getattr(value, "__name__", "")
            allowed = step.opname.startswith("LOAD_") and (value is np or name in _IN_FORMULAS)
        else:
            allowed = step.opname.startswith(_STRAIGHT) or step.opname == "CALL"
        if not allowed:
            return False
    return True
