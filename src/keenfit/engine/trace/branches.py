"""A function that branches is run once for each way through it, and its results are joined."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, Node, where
from keenfit.engine.trace.rehearsal import Path, Rehearsal, rehearsal
from keenfit.engine.trace.tracing import Tracer, number_of
from keenfit.engine.trace.vocabulary import Untraceable, apply

MOST_PATHS = 256  # through one call; those of a function that it calls are joined there, and do not count


class _Outcome(NamedTuple):
    """``arrays`` are the graphs of the arguments, which the function may have changed in place."""

    value: Any
    arrays: list[Any]
    error: Exception | None = None


def explore(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    state, count = rehearsal("it branches"), 0
    arrays = [arg for arg in (*args, *options.values()) if isinstance(arg, Tracer) and arg.ndim]
    before = [array.node for array in arrays]

    def follow(script: list[bool]) -> _Outcome:
        nonlocal count
        if (count := count + 1) > MOST_PATHS:
            raise Untraceable(f"it has more than {MOST_PATHS} ways through it")
        for array, node in zip(arrays, before, strict=True):
            array.node = node
        state.paths.append(path := Path(script))
        try:
            outcome = _Outcome(function(*args, **options), [array.node for array in arrays])
            # The next way starts by restoring the arguments, one of which may be this result.
            outcome = outcome._replace(value=_apart(outcome.value)) if path.taken else outcome
        except (ValueError, ArithmeticError, AssertionError, RuntimeError) as error:
            if not path.taken or isinstance(error, RecursionError):
                raise
            outcome = _Outcome(None, before, error)
            _note_raising(state)
        finally:
            state.paths.pop()
        conditions, answers = list(path.taken), list(path.taken.values())
        for k in reversed(range(len(script), len(conditions))):
            outcome = _either(conditions[k], outcome, follow([*answers[:k], False]))
        return outcome

    value, after, error = follow([])
    if error:
        raise error
    for array, node in zip(arrays, after, strict=True):
        array.node = node
    return value


def _apart(value: Any) -> Any:
    return value.copy() if isinstance(value, Tracer) else value


def _note_raising(state: Rehearsal) -> None:
    here = ONE
    for condition, holds in (pair for path in state.paths for pair in path.taken.items()):
        here = where(condition, here, 0) if holds else where(condition, 0, here)
    state.raises = where(here, 1, state.raises)


def _either(condition: Node, a: _Outcome, b: _Outcome) -> _Outcome:
    if a.error or b.error:
        return b if a.error else a
    arrays = [apply("where", (condition, *pair), {}) for pair in zip(a.arrays, b.arrays, strict=True)]
    return _Outcome(_joined(condition, a.value, b.value), arrays)


def _joined(condition: Node, a: Any, b: Any) -> Any:
    if a is b:
        return a
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return type(a)(_joined(condition, *pair) for pair in zip(a, b, strict=True))
    if not all(isinstance(side, Tracer | numbers.Number | np.bool_) for side in (a, b)):
        raise Untraceable("its branches give results of different kinds")
    node, samples = (
        apply("where", (condition, number_of(a), number_of(b)), {}),
        [getattr(side, "sample", side) for side in (a, b)],
    )
    sample = np.where(True, *samples)[()]
    return Tracer(node, sample) if sample.dtype == bool else Tracer.of(node, bool(np.ndim(sample)))
