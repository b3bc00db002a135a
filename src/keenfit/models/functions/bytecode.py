"""This module tells what the code of a function shows without running it. No other module reads bytecode."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from keenfit.engine.runtime.caches import PARTS, cached

# These depend on the types of the values alone, so a trace raises them wherever a call would.
_ERRORS_OF_TYPES = ("TypeError", "AttributeError", "KeyError", "ImportError", "NameError")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")
_ITEM_WRITES = ("STORE_SUBSCR", "STORE_SLICE")
_STRAIGHT = ("LOAD_", "STORE_FAST", "RESUME", "PUSH_NULL", "PRECALL", "UNARY_NEGATIVE", "RETURN_VALUE")
_REFLECTION = ("globals", "vars", "setattr", "exec", "eval", "__import__")
_ARITHMETIC = ("+", "-", "*", "/", "**")


class CodeFacts(NamedTuple):
    """These facts hold for a function's code together with that of the functions that are defined inside it."""

    globals_read: frozenset[str]
    attributes_read: frozenset[str]
    words: frozenset[str]  # its constant strings, which may be keys
    names_written: frozenset[str]  # the globals, outer variables and attributes that it assigns to, or to an item of
    reaches_outside: bool  # it may assign to something that outlives the call, or it imports a module
    catches: bool  # it handles an exception that some values would raise
    has_zero: bool  # one of its constants is 0
    is_straight: bool  # it is one run of arithmetic and calls, with no branch and nothing changed in place


@cached(PARTS)
def facts_of(code: CodeType) -> CodeFacts:
    """Return what the code shows."""
    codes = list(_with_inner(code))
    steps = [step for one in codes for step in dis.get_instructions(one)]

    def names(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    outer_variables_written = names("STORE_DEREF").intersection(code.co_freevars)
    assigned = names("STORE_GLOBAL", "STORE_ATTR") | outer_variables_written
    return CodeFacts(
        globals_read=names("LOAD_GLOBAL"),
        attributes_read=names(*_ATTRIBUTE_READS),
        words=frozenset(word for one in codes for word in one.co_consts if isinstance(word, str)),
        names_written=assigned | _containers_written(steps),
        reaches_outside=bool(assigned or names("IMPORT_NAME") or names("LOAD_GLOBAL").intersection(_REFLECTION)),
        catches=any(map(_catches, codes)),
        has_zero=any(0 in one.co_consts for one in codes),
        is_straight=len(codes) == 1 and all(map(_is_straight, steps)),
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and then that of each function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _containers_written(steps: list[dis.Instruction]) -> frozenset[str]:
    """Return the names of the containers whose items are assigned to, such as ``cache`` in ``self.cache[k] = 1``."""

    def start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    # The expression of the container begins at the same place in the source as the whole target does.
    targets = {start(step) for step in steps if step.opname in _ITEM_WRITES}
    reads = ("LOAD_GLOBAL", "LOAD_DEREF", *_ATTRIBUTE_READS)
    return frozenset(step.argval for step in steps if step.opname in reads and start(step) in targets)


def _catches(code: CodeType) -> bool:
    """Return whether the code has a handler for what some values would raise. A `with` block does not count."""
    if not code.co_exceptiontable:
        return False
    operations = [step.opname for step in dis.get_instructions(code)]
    handlers = sum(one == "PUSH_EXC_INFO" and after != "WITH_EXCEPT_START" for one, after in pairwise(operations))
    if handlers > operations.count("CHECK_EXC_MATCH"):  # one of them is a bare `except` or a `finally`
        return True
    caught = [name for name in code.co_names if name.endswith(("Error", "Exception", "Warning"))]
    return handlers > 0 and any(name not in _ERRORS_OF_TYPES for name in caught)


def _is_straight(step: dis.Instruction) -> bool:
    """Return whether the step is one that a formula would have."""
    if step.opname == "BINARY_OP":
        return step.argrepr in _ARITHMETIC
    return step.opname == "CALL" or step.opname.startswith(_STRAIGHT)
