"""A function that branches is run once for each path through it, and its results are joined."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, Node, where
from keenfit.engine.trace.rehearsal import Path, rehearsal
from keenfit.engine.trace.tracing import Tracer, number_of
from keenfit.engine.trace.vocabulary import Untraceable, apply

MOST_PATHS = 256  # through one call; those of a function that it calls are joined there, and do not count
_ERRORS_OF_VALUES = (ValueError, ArithmeticError, AssertionError, RuntimeError)  # a function says so that it has none


class _Outcome(NamedTuple):
    """This is the end of a path. ``arrays`` are the graphs of the arguments, which it may have changed in place."""

    value: Any
    arrays: list[Any]
    error: Exception | None = None


def explore(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Return what the function gives, as a choice between the results of all the paths through it."""
    return _Exploration(function, args, options).result()


class _Exploration:
    """An exploration repeats one call until it has taken every path."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._state = rehearsal("it branches")
        self._function = function
        self._args = args
        self._options = options
        self._arrays = [arg for arg in (*args, *options.values()) if isinstance(arg, Tracer) and arg.ndim]
        self._before = [array.node for array in self._arrays]
        self._paths_taken = 0

    def result(self) -> Any:
        outcome = self._follow([])
        if outcome.error:
            raise outcome.error
        if self._paths_taken > 1:
            self._set_arrays(outcome.arrays)
        return outcome.value

    def _follow(self, script: list[bool]) -> _Outcome:
        """Return the joined outcome of all the paths that begin with these decisions."""
        self._paths_taken += 1
        if self._paths_taken > MOST_PATHS:
            raise Untraceable(f"it has more than {MOST_PATHS} ways through it")
        path = Path(script)
        outcome = self._call(path)
        decisions = list(path.taken.items())
        for k in reversed(range(len(script), len(decisions))):
            condition, _ = decisions[k]
            earlier = [holds for _, holds in decisions[:k]]
            self._set_arrays(self._before)
            outcome = _either(condition, outcome, self._follow([*earlier, False]))
        return outcome

    def _call(self, path: Path) -> _Outcome:
        """Return the outcome of one call, which takes this path."""
        self._state.paths.append(path)
        try:
            value = self._function(*self._args, **self._options)
        except _ERRORS_OF_VALUES as error:
            if not path.taken or isinstance(error, RecursionError):
                raise
            self._note_that_path_raises()
            return _Outcome(None, self._before, error)
        finally:
            self._state.paths.pop()
        if path.taken and isinstance(value, Tracer):
            value = value.copy()  # it may be one of the arguments, which are restored for the next path
        return _Outcome(value, [array.node for array in self._arrays])

    def _set_arrays(self, nodes: list[Any]) -> None:
        for array, node in zip(self._arrays, nodes, strict=True):
            array.node = node

    def _note_that_path_raises(self) -> None:
        is_here = ONE
        for path in self._state.paths:
            for condition, holds in path.taken.items():
                is_here = where(condition, is_here, 0) if holds else where(condition, 0, is_here)
        self._state.raises = where(is_here, 1, self._state.raises)


def _either(condition: Node, a: _Outcome, b: _Outcome) -> _Outcome:
    """Return the outcome that is ``a`` where the condition holds. One that raised is left to ``Rehearsal.raises``."""
    if a.error:
        return b
    if b.error:
        return a
    arrays = [apply("where", (condition, *pair), {}) for pair in zip(a.arrays, b.arrays, strict=True)]
    return _Outcome(_joined(condition, a.value, b.value), arrays)


def _joined(condition: Node, a: Any, b: Any) -> Any:
    """Return a tracer, or a tuple or list of them, that is ``a`` where the condition holds and ``b`` elsewhere."""
    if a is b:
        return a
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return type(a)(_joined(condition, *pair) for pair in zip(a, b, strict=True))
    if not all(isinstance(side, Tracer | numbers.Number | np.bool_) for side in (a, b)):
        raise Untraceable("its branches give results of different kinds")
    node = apply("where", (condition, number_of(a), number_of(b)), {})
    sample = np.where(True, getattr(a, "sample", a), getattr(b, "sample", b))[()]
    return Tracer(node, sample) if sample.dtype == bool else Tracer.of(node, bool(np.ndim(sample)))
