"""An expression records what NumPy does to it. A tracer is one that stands for an argument of a traced function."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from keenfit.engine.ir.graph import Node, const, where
from keenfit.engine.ir.printing import formula_of
from keenfit.engine.math.complexes import Complex
from keenfit.engine.trace.rehearsal import EACH_POINT, rehearsal
from keenfit.engine.trace.short_arrays import MOST_ELEMENTS, boxed, element_by_element
from keenfit.engine.trace.vocabulary import NAMES, VOCABULARY, Untraceable, apply

_PLACES_OF_LISTS = {"polyval": (0,), "interp": (1, 2), "select": (0, 1)}  # these arguments are lists of numbers
_LEADING_KEYWORDS = {"interp": ("x", "xp", "fp"), "select": ("condlist", "choicelist"), "polyval": ("p", "x")}
_GRID_METHODS = frozenset(["mean", "min", "max", "sum", "std", "var", "argmin", "argmax", "any", "all", "squeeze"])
_OPTIONS_OF_TYPE = ("dtype", "subok", "order")  # they show in the sample, and not in the graph
# On whole numbers these work on bits, or drop the fraction.
_NOT_FOR_INTEGERS = ("invert", "bitwise_and", "bitwise_or", "reciprocal", "full_like")

# Only the type of a sample counts, and none is ever changed, so all doubles share these two.
_DOUBLE = np.float64(1)
_DOUBLES = np.broadcast_to(1.0, 1)


def _keeps_doubles(function: Any) -> bool:
    return isinstance(function, np.ufunc) and not {"d->d", "dd->d"}.isdisjoint(function.types)


# For these ufuncs NumPy need not be asked for the type of the result.
_ON_DOUBLES = {vars(np)[name]: build for name, build in VOCABULARY.items() if _keeps_doubles(vars(np).get(name))}


def node_of(value: Any) -> Node:
    """Return the graph of an expression or a number, which must be real."""
    node = number_of(value)
    if isinstance(node, Complex):
        raise Untraceable("it needs a real number in the place of a complex one")
    return node


def number_of(value: Any) -> Node | Complex:
    """Return the graph of an expression or a number, or the pair of graphs if it is complex."""
    if isinstance(value, Expression):
        return cast("Node | Complex", value.node)
    if isinstance(value, np.ndarray) and value.dtype == object and value.shape == (1,):
        return number_of(value[0])
    is_real_array_of_one = type(value) is np.ndarray and not value.ndim and value.dtype.kind in "fiub"
    if is_real_array_of_one or isinstance(value, numbers.Real | np.bool_):
        return const(float(value))
    if isinstance(value, complex | np.complexfloating):
        return Complex.of(complex(value))
    what = "an array" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
    raise Untraceable(f"it computes with {what}")


def _known_name(function: Any) -> str:
    """Return the function's name in the vocabulary, or raise Untraceable.

    The name alone is not enough: np.emath has another sqrt, and numba makes ufuncs under any name.
    """
    name: str = function.__name__
    if name not in NAMES:
        raise Untraceable(f"it calls {name}")
    if getattr(np, name, None) is function or getattr(sys.modules.get("scipy.special"), name, None) is function:
        return name
    module = getattr(function, "__module__", None)
    raise Untraceable(f"it calls {module}.{name}" if module else f"it calls {name}")


def _apply(function: Any, args: Sequence[Any]) -> Expression:
    """Apply a ufunc, by a short way if it is arithmetic on doubles, which is nearly all that a model does."""
    nodes = []
    sample: Any = _DOUBLE
    for arg in args:
        if type(arg) is Tracer and arg.sample is _DOUBLE:
            nodes.append(arg.node)
        elif type(arg) is Tracer and arg.sample is _DOUBLES:
            nodes.append(arg.node)
            sample = _DOUBLES
        elif type(arg) in (float, int, np.float64):
            nodes.append(const(arg))
        elif _meets_short_array(args):
            return element_by_element(function, args)  # type: ignore[no-any-return]
        else:
            return _apply_any(function, args, {})
    build = _ON_DOUBLES.get(function)
    return Tracer(build(*nodes), sample) if build else _apply_any(function, args, {})


def _meets_short_array(args: Sequence[Any]) -> bool:
    """Return whether a parameter meets a short array, such as the positions of a multiplet; or x meets a column."""
    arrays = [arg for arg in args if isinstance(arg, np.ndarray) and (arg.size > 1 or arg.ndim > 1)]
    if not arrays or any(array.size > MOST_ELEMENTS for array in arrays) or Expression in map(type, args):
        return False
    is_column = all(array.shape[-1] == 1 < array.size for array in arrays)
    return is_column or not any(arg.ndim for arg in args if isinstance(arg, Tracer))


class _Operands:
    """These are the arguments of one call of NumPy's. Those that may be lists are moved to their positions."""

    def __init__(self, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._lists = _PLACES_OF_LISTS.get(name, ())
        self.args = [arg if k in self._lists else _unboxed(arg) for k, arg in enumerate(args)]
        self.options = dict(options)
        for key in _LEADING_KEYWORDS.get(name, ())[len(args) :]:
            if key in self.options:
                self.args.append(self.options.pop(key))

    def converted(self, convert: Callable[[Any], Any]) -> list[Any]:
        """Return the positional arguments with each number converted, also those in lists."""
        return [list(map(convert, arg)) if k in self._lists else convert(arg) for k, arg in enumerate(self.args)]

    def has_plain_expression(self) -> bool:
        """Return whether any number is an expression that is no tracer, such as a shape."""
        found = list(self.options.values())
        for k, arg in enumerate(self.args):
            found.extend(arg if k in self._lists else [arg])
        return Expression in map(type, found)


def _unboxed(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and value.dtype == object and value.size == 1 else value


def _number_or_none(value: Any) -> Node | Complex | None:
    return None if value is None else number_of(value)


def _apply_any(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Expression:
    """Apply any function of the vocabulary. NumPy does the same on the samples, which gives the result its type."""
    name = _known_name(function)
    operands = _Operands(name, args, options)
    nodes = operands.converted(_number_or_none)
    named = {key: _number_or_none(value) for key, value in operands.options.items() if key not in _OPTIONS_OF_TYPE}
    node = apply(name, nodes, named)
    if operands.has_plain_expression():
        return Expression(node)
    on_samples: Any = np.ones_like if name == "empty_like" else function
    sample = on_samples(*operands.converted(_sample), **{key: _sample(one) for key, one in operands.options.items()})
    first = operands.args[0]
    if isinstance(first, Tracer) and sample is first.sample:  # as np.real hands back the array itself
        return first
    return _tracer_like(np.asarray(sample)[()], node, name)


def _tracer_like(sample: Any, node: Any, name: str) -> Tracer:
    """Return the tracer of what the function of this name has given, in the type of the sample."""
    if sample.dtype == np.complex128:
        return Tracer(Complex.of(node), sample)
    if sample.dtype != np.float64:
        return Tracer(_in_type(node, name, sample.dtype), sample)
    if sample.shape == (1,):
        return Tracer(node, _DOUBLES)
    return Tracer(node, _DOUBLE if type(sample) is np.float64 else sample)


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Tracer) else value


def _reshaped(sample: Any, is_array: bool) -> Any:
    if sample.dtype == np.float64:
        return _DOUBLES if is_array else _DOUBLE
    return np.reshape(sample, 1) if is_array else sample[0]


def _is_mask(key: Any) -> bool:
    return isinstance(key, Tracer) and key.sample.dtype == bool


def _unpacked(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) and len(key) == 1 else key


def _is_whole(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


def _in_type(node: Node, name: str, dtype: np.dtype[Any]) -> Node:
    """Return what NumPy gets from an operation in the type that it chose, whereas the node computes in doubles."""
    if dtype.kind == "b":
        return where(node, 1, 0) if name in ("add", "full_like") else node
    if dtype.kind not in "iu" or name in _NOT_FOR_INTEGERS:
        raise Untraceable(f"it calls {name} on numbers of the type {dtype}")
    return node


def _operator(function: Any) -> Callable[..., Expression]:
    return lambda *args: _apply(function, args)


def _reflected(function: Any) -> Callable[..., Expression]:
    return lambda self, other: _apply(function, (other, self))


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise Untraceable(reason)

    return refuse


class Expression:
    """An expression is a model under construction. Combine them with arithmetic, and NumPy's and SciPy's functions."""

    __slots__ = ("node",)

    def __init__(self, node: Any) -> None:
        self.node = node  # a Node, or a Complex pair of them

    def __repr__(self) -> str:
        if isinstance(self.node, Complex):
            return f"{formula_of(self.node.real)} + 1j*({formula_of(self.node.imag)})"
        return formula_of(self.node)

    @property
    def real(self) -> Expression:
        return _apply_any(np.real, (self,), {})

    @property
    def imag(self) -> Expression:
        return _apply_any(np.imag, (self,), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Expression:
        if method == "__call__" and not options:
            return _apply(ufunc, args)
        target = options.pop("out", [None])[0]
        refusal = f"it calls {ufunc.__name__} on a whole array"
        if method == "reduce" and isinstance(self, Tracer) and target is None:
            return ufunc.reduce(self.on_grid(refusal), **options)  # type: ignore[no-any-return]
        if method != "__call__" or not isinstance(target, Tracer | None):
            raise Untraceable(refusal)
        result = _apply_any(ufunc, args, options)
        return result if target is None else target.overwrite(result)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]
    ) -> Expression:
        return _apply_any(function, args, options)

    def __setitem__(self, mask: Expression, value: Any) -> None:
        if not isinstance(mask, Expression):
            raise Untraceable("it sets an element of an array")
        self.node = apply("where", (mask.node, number_of(value), self.node), {})

    def copy(self) -> Expression:
        return Expression(self.node)

    def clip(self, min: Any = None, max: Any = None) -> Expression:
        return _apply_any(np.clip, (self, min, max), {})

    conj = conjugate = _operator(np.conjugate)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __add__ = _operator(np.add)
    __radd__ = _reflected(np.add)
    __sub__ = _operator(np.subtract)
    __rsub__ = _reflected(np.subtract)
    __mul__ = _operator(np.multiply)
    __rmul__ = _reflected(np.multiply)
    __truediv__ = _operator(np.divide)
    __rtruediv__ = _reflected(np.divide)
    __floordiv__ = _operator(np.floor_divide)
    __rfloordiv__ = _reflected(np.floor_divide)
    __mod__ = _operator(np.remainder)
    __rmod__ = _reflected(np.remainder)
    __pow__ = _operator(np.power)
    __rpow__ = _reflected(np.power)
    __neg__ = _operator(np.negative)
    __pos__ = _operator(np.positive)
    __abs__ = _operator(np.absolute)
    __lt__ = _operator(np.less)
    __le__ = _operator(np.less_equal)
    __gt__ = _operator(np.greater)
    __ge__ = _operator(np.greater_equal)
    __eq__ = _operator(np.equal)  # type: ignore[assignment]
    __ne__ = _operator(np.not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(np.bitwise_and)
    __or__ = __ror__ = _operator(np.bitwise_or)
    __invert__ = _operator(np.invert)

    __bool__ = _refusal("it branches on a variable or parameter with `if` (np.where can be compiled)")
    __float__ = __int__ = __index__ = __complex__ = _refusal(
        "it needs plain numbers (NumPy's functions can be compiled)"
    )
    __array__ = _refusal("it hands its arguments to code that needs real arrays")
    __len__ = __iter__ = __getitem__ = _refusal("it looks at the elements of an array")


def _in_place(function: np.ufunc) -> Callable[[Tracer, Any], Expression]:
    def operate(self: Tracer, other: Any) -> Expression:
        result = _apply(function, (self, other))
        # A number is never changed in place, and a shape makes an expression of the whole.
        return self.overwrite(result) if isinstance(self.sample, np.ndarray) and type(result) is Tracer else result

    return operate


class Tracer(Expression):
    """A tracer stands for an array or a number while a function is traced.

    NumPy does each operation on ``sample`` as well, unless all are doubles. So NumPy itself decides the type of
    the result, whether it can be changed in place, and whether the operation is allowed at all.
    """

    __slots__ = ("sample",)

    def __init__(self, node: Any, sample: Any) -> None:
        self.node = node
        self.sample = sample

    @classmethod
    def of(cls, node: Node | Complex, is_array: bool) -> Tracer:
        """Return a tracer of doubles, or of complex numbers if the node is a pair."""
        if isinstance(node, Complex):
            return cls(node, np.ones(1, complex) if is_array else np.complex128(1))
        return cls(node, _DOUBLES if is_array else _DOUBLE)

    def __bool__(self) -> bool:  # type: ignore[override]
        return rehearsal("it branches on a variable or parameter").decide(node_of(self))

    @property
    def ndim(self) -> int:
        return self.sample.ndim  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self.sample.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (rehearsal("it asks for the shape of an array").length(),) if self.ndim else ()

    @property
    def size(self) -> int:
        return self.shape[0] if self.ndim else 1

    def as_array(self, is_array: bool = True) -> Tracer:
        """Return a new tracer with the same graph, which stands for an array or else for a number."""
        sample = self.sample if self.ndim == is_array else _reshaped(self.sample, is_array)
        return Tracer(self.node, sample)

    def is_on_grid(self) -> bool:
        return rehearsal("it looks at a whole array").values_of(self.node) is not None

    def on_grid(self, what: str) -> Any:
        """Return the array's real values if no parameter changes them, or else raise Untraceable(what)."""
        values = rehearsal(what).values_of(self.node) if self.ndim else None
        if values is None:
            raise Untraceable(what)
        return values.astype(self.dtype)

    def __getitem__(self, key: Any) -> Any:
        key = _unpacked(key)
        selected = self._at_all_points(key) if self.ndim else None
        return self.on_grid("it looks at the elements of an array")[key] if selected is None else selected

    def _at_all_points(self, key: Any) -> Any:
        """Return ``self[key]`` for a key that treats all points alike, or None for any other key."""
        if _is_whole(key):
            return self
        if key is EACH_POINT:
            return self.as_array(False)
        if _is_mask(key):
            return self.as_array()  # all points stay, and the mask is applied when the result is stored
        if not isinstance(key, tuple) or len(key) != 2:
            return None
        rows, columns = key
        if _is_whole(rows) and columns is None:
            return boxed(self).reshape(1, 1)  # it is about to meet the row of a short array
        return self if rows is None and _is_whole(columns) else None

    def __iter__(self) -> Iterator[Tracer]:  # type: ignore[override]
        if not self.ndim:
            raise TypeError("A number has no elements.")
        rehearsal("it looks at the elements of an array")
        return iter([self.as_array(False)])

    def __getattr__(self, name: str) -> Any:
        """Return a method of arrays, or a ufunc: an array of objects looks for a method with the name of each."""
        if name in _GRID_METHODS or isinstance(vars(np).get(name), np.ufunc):
            return partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(self.sample, name):
            raise AttributeError(name)
        raise Untraceable(f"it calls the method {name}")

    def astype(self, dtype: Any, *, copy: bool = True) -> Tracer:
        if not copy and self.dtype == dtype:
            return self
        sample = self.sample.astype(dtype)
        if sample.dtype == np.complex128:
            return Tracer(Complex.of(self.node), sample)
        if sample.dtype == np.float64:
            return Tracer.of(node_of(self), bool(self.ndim))
        if self.dtype == bool and sample.dtype.kind in "biu":
            return Tracer(self.node, sample)
        raise Untraceable(f"it converts numbers to the type {sample.dtype}")

    def item(self) -> Tracer:
        return self.on_grid("it calls item").item() if self.ndim else self

    def fill(self, value: Any) -> None:
        self[...] = value  # type: ignore[index]

    def flatten(self) -> Tracer:
        return self.as_array()

    def ravel(self) -> Tracer:
        return self if self.ndim else self.as_array()

    def reshape(self, *shape: Any) -> Tracer:
        lengths = np.ravel(shape).tolist()
        if lengths not in ([], [-1], [*self.as_array().shape]):
            raise Untraceable("it reshapes an array")
        return self if self.ndim == len(lengths) else self.as_array(bool(lengths))

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if function.__name__.endswith("_like") and options.get("shape"):
            others = {key: value for key, value in options.items() if key != "shape"}
            return function(self.as_array(), *args[1:], **others)
        asks_for_indices = function is np.where and len(args) == 1
        if function.__name__ in NAMES and not asks_for_indices:
            return _apply_any(function, args, options)
        from keenfit.engine.trace.arrays import array_function

        return array_function(function, args, options)

    def overwrite(self, result: Expression) -> Tracer:
        """Put the result into this array, so that every name for it sees the change."""
        if not isinstance(result, Tracer):
            raise Untraceable("it writes a shape into an array")
        np.copyto(self.sample.copy(), result.sample)  # it refuses another type
        self.node = result.node
        return self

    def __setitem__(self, mask: Expression, value: Any) -> None:
        key = _unpacked(mask)
        if not (_is_mask(key) or key is EACH_POINT or _is_whole(key)):
            raise Untraceable("it sets elements of an array")
        np.copyto(self.sample.copy(), _sample(value))  # it refuses what would lose its fraction
        super().__setitem__(key if _is_mask(key) else Expression(const(1)), value)

    def copy(self) -> Tracer:
        return Tracer(self.node, self.sample)

    __iadd__ = _in_place(np.add)
    __isub__ = _in_place(np.subtract)
    __imul__ = _in_place(np.multiply)
    __itruediv__ = _in_place(np.divide)
    __ifloordiv__ = _in_place(np.floor_divide)
    __imod__ = _in_place(np.remainder)
    __ipow__ = _in_place(np.power)
    __iand__ = _in_place(np.bitwise_and)
    __ior__ = _in_place(np.bitwise_or)


@np.errstate(all="ignore")
def traced_call(function: Callable[..., Any], arrays: Sequence[Node], scalars: Sequence[Node]) -> Node | Complex:
    """Return the graph of ``function(*arrays, *scalars)``."""
    return number_of(function(*[Tracer(x, _DOUBLES) for x in arrays], *[Tracer(x, _DOUBLE) for x in scalars]))
