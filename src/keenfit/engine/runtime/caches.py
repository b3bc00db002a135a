"""The whole process shares these: the caches, and the locks that a fork must not leave held.

A cache is keyed by structure (graphs, names, counts), never by a user's function or arrays, which it would keep alive.
What it hands out is shared, so it must be immutable: a tuple, a ``FrozenDict`` or a read-only array.
The one exception is the memory of a traced function, to which entries are added.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

if TYPE_CHECKING:
    from numpy.typing import NDArray

K = TypeVar("K")
V = TypeVar("V")

LARGE = 32  # entries that hold tables, or a graph for each parameter
MODELS = 128  # entries of which a model has about one: more models than a session works with at a time
PARTS = 256  # small entries, of which a model has several

compiling = threading.RLock()  # held around every call into LLVM; a fork waits for it
interning = threading.RLock()  # held while a node is made; a forked child gets a new one


def cached(size: int) -> Callable[[Callable[..., V]], functools._lru_cache_wrapper[V]]:
    """Return a decorator that remembers a pure function's answers for the ``size`` arguments that were used last."""
    return functools.lru_cache(maxsize=size)


class BoundedSet(set[Hashable]):
    """This set holds keys for which some work need not be repeated. It starts afresh when it is full."""

    def add(self, key: Hashable) -> None:
        if len(self) >= PARTS:
            self.clear()
        super().add(key)


class FrozenDict(dict[K, V]):
    """This dict cannot be changed. Unlike a ``MappingProxyType`` it can be pickled, and is copied at a dict's speed."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("This mapping cannot be changed. Copy it with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class lazy(Generic[V]):
    """This is a ``cached_property`` without the lock that it has before Python 3.12, which costs a microsecond."""

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute = compute
        self._name = compute.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> V:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Forbid changes to the array, and return it."""
    array.flags.writeable = False
    return array
