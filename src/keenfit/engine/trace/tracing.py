"""Expressions: values that record what NumPy does to them."""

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
from keenfit.engine.trace.terms import MOST_TERMS, boxed, term_by_term
from keenfit.engine.trace.vocabulary import NAMES, VOCABULARY, Untraceable, apply

_LISTS = {"polyval": (0,), "interp": (1, 2), "select": (0, 1)}
_OF_THE_GRID = frozenset(["mean", "min", "max", "sum", "std", "var", "argmin", "argmax", "any", "all", "squeeze"])
_OF_THE_ARRAY = ("dtype", "subok", "order")  # they show in the sample
_KEYWORDS = {"interp": ("x", "xp", "fp"), "select": ("condlist", "choicelist"), "polyval": ("p", "x")}
# On whole numbers these work on bits, or drop the fraction.
_NOT_FOR_INTEGERS = ("invert", "bitwise_and", "bitwise_or", "reciprocal", "full_like")

# Only the type of a sample counts, and none is ever changed, so all doubles share these two.
_DOUBLE, _DOUBLES = np.float64(1), np.broadcast_to(1.0, 1)
# The ufuncs that turn doubles into doubles, so that NumPy need not be asked for the type of their result.
_ON_DOUBLES = {
    function: VOCABULARY[name]
    for name in VOCABULARY.keys() & vars(np).keys()
    if isinstance(function := vars(np)[name], np.ufunc) and not {"d->d", "dd->d"}.isdisjoint(function.types)
}


def node_of(value: Any) -> Node:
    if isinstance(node := number_of(value), Complex):
        raise Untraceable("it needs a real number in the place of a complex one")
    return node


def number_of(value: Any) -> Node | Complex:
    if isinstance(value, Expression):
        return cast("Node | Complex", value.node)
    if isinstance(value, np.ndarray) and value.dtype == object and value.shape == (1,):
        return number_of(value[0])
    if isinstance(value, numbers.Real | np.bool_) or (
        type(value) is np.ndarray and not value.ndim and value.dtype.kind in "fiub"
    ):
        return const(float(value))
    if isinstance(value, complex | np.complexfloating):
        return Complex.of(complex(value))
    raise Untraceable(
        f"it computes with {'an array' if isinstance(value, np.ndarray) else f'a {type(value).__name__}'}"
    )


def _known_name(function: Any) -> str:
    """The name alone is not enough: np.emath has another sqrt, and numba makes ufuncs under any name."""
    name: str = function.__name__
    if name in NAMES and (
        getattr(np, name, None) is function or getattr(sys.modules.get("scipy.special"), name, None) is function
    ):
        return name
    module = getattr(function, "__module__", None)
    raise Untraceable(f"it calls {f'{module}.{name}' if module and name in NAMES else name}")


def _apply(function: Any, args: Sequence[Any]) -> Expression:
    """The short way for arithmetic on doubles, which is nearly all that a model does."""
    nodes, sample = [], cast(Any, _DOUBLE)
    for arg in args:
        if type(arg) is Tracer and (arg.sample is _DOUBLE or (sample := arg.sample) is _DOUBLES):
            nodes.append(arg.node)
        elif type(arg) in (float, int, np.float64):
            nodes.append(const(arg))
        else:
            return term_by_term(function, args) if _meets_terms(args) else _apply_any(function, args, {})
    build = _ON_DOUBLES.get(function)
    return Tracer(build(*nodes), sample) if build else _apply_any(function, args, {})


def _meets_terms(args: Sequence[Any]) -> bool:
    """Whether a parameter meets a short array, such as the positions of a multiplet; or x meets a column of them."""
    arrays = [arg for arg in args if isinstance(arg, np.ndarray) and (arg.size > 1 or arg.ndim > 1)]
    if not arrays or any(array.size > MOST_TERMS for array in arrays) or Expression in map(type, args):
        return False
    is_column = all(array.shape[-1] == 1 < array.size for array in arrays)
    return is_column or not any(arg.ndim for arg in args if isinstance(arg, Tracer))


def _apply_any(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Expression:
    name = _known_name(function)
    lists, keywords = _LISTS.get(name, ()), _KEYWORDS.get(name, ())
    options = dict(options)
    args = [
        arg.item() if isinstance(arg, np.ndarray) and arg.dtype == object and arg.size == 1 and k not in lists else arg
        for k, arg in enumerate(args)
    ]
    args = [*args, *(options.pop(key) for key in keywords[len(args) :] if key in options)]
    nodes = [
        [number_of(item) for item in arg] if k in lists else None if arg is None else number_of(arg)
        for k, arg in enumerate(args)
    ]
    named = {
        key: None if value is None else number_of(value) for key, value in options.items() if key not in _OF_THE_ARRAY
    }
    node = apply(name, nodes, named)
    operands = [item for k, arg in enumerate(args) for item in (arg if k in lists else [arg])] + [*options.values()]
    if any(type(operand) is Expression for operand in operands):
        return Expression(node)
    function = np.ones_like if name == "empty_like" else function
    sample = function(
        *[[_sample(item) for item in arg] if k in lists else _sample(arg) for k, arg in enumerate(args)],
        **{key: _sample(value) for key, value in options.items()},
    )
    if sample is _sample(args[0]) and isinstance(args[0], Tracer):  # as np.real hands back the array itself
        return args[0]
    sample = cast(Any, np.asarray(sample)[()])
    if sample.dtype == np.float64:
        return Tracer(node, _DOUBLES if sample.shape == (1,) else _DOUBLE if type(sample) is np.float64 else sample)
    if sample.dtype == np.complex128:
        return Tracer(Complex.of(node), sample)
    return Tracer(_in_type(node, name, sample.dtype), sample)


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Tracer) else value


def _reshaped(sample: Any, is_array: bool) -> Any:
    if sample.dtype == np.float64:
        return _DOUBLES if is_array else _DOUBLE
    return np.reshape(sample, 1) if is_array else sample[0]


def _is_mask(key: Any) -> bool:
    return isinstance(key, Tracer) and key.sample.dtype == bool


def _is_whole(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


def _in_type(node: Node, name: str, dtype: np.dtype[Any]) -> Node:
    """A graph computes in doubles. This is what NumPy gets from the same operation in the type that it chose."""
    if dtype.kind == "b":
        return where(node, 1, 0) if name in ("add", "full_like") else node
    if dtype.kind not in "iu" or name in _NOT_FOR_INTEGERS:
        raise Untraceable(f"it calls {name} on numbers of the type {dtype}")
    return node


def _operator(function: Any, reflected: bool = False) -> Callable[..., Expression]:
    return lambda *args: _apply(function, args[::-1] if reflected else args)


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise Untraceable(reason)

    return refuse


class Expression:
    """A model under construction. Combine expressions with arithmetic and with NumPy's and SciPy's functions."""

    __slots__ = ("node",)

    def __init__(self, node: Any) -> None:
        self.node = node  # a Node, or a Complex pair of them

    def __repr__(self) -> str:
        node = self.node
        return (
            f"{formula_of(node.real)} + 1j*({formula_of(node.imag)})" if isinstance(node, Complex) else formula_of(node)
        )

    @property
    def real(self) -> Expression:
        return _apply_any(np.real, (self,), {})

    @property
    def imag(self) -> Expression:
        return _apply_any(np.imag, (self,), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Expression:
        if method == "__call__" and not options:
            return _apply(ufunc, args)
        [target] = options.pop("out", [None])[:1]
        if method == "reduce" and isinstance(self, Tracer) and target is None:
            return ufunc.reduce(self.on_grid(f"it calls {ufunc.__name__} on a whole array"), **options)  # type: ignore[no-any-return]
        if method != "__call__" or not isinstance(target, Tracer | None):
            raise Untraceable(f"it calls {ufunc.__name__} on a whole array")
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
    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __neg__, __pos__, __abs__ = _operator(np.negative), _operator(np.positive), _operator(np.absolute)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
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
    """Stands for an array or a number while a function is traced.

    NumPy does each operation on ``sample`` as well, unless all are doubles. So NumPy itself decides the type of
    the result, whether it can be changed in place, and whether the operation is allowed at all.
    """

    __slots__ = ("sample",)

    def __init__(self, node: Any, sample: Any) -> None:
        self.node, self.sample = node, sample

    @classmethod
    def of(cls, node: Node | Complex, is_array: bool) -> Tracer:
        if isinstance(node, Complex):
            return cls(node, np.ones(1, complex) if is_array else np.complex128(1))
        return cls(node, _DOUBLES if is_array else _DOUBLE)

    def __bool__(self) -> bool:  # type: ignore[override]
        return rehearsal("it branches on a variable or parameter").decide(node_of(self))

    @property
    def ndim(self) -> int:
        return int(np.ndim(self.sample))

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
        return (
            Tracer(self.node, self.sample)
            if self.ndim == is_array
            else Tracer(self.node, _reshaped(self.sample, is_array))
        )

    def is_on_grid(self) -> bool:
        return rehearsal("it looks at a whole array").values_of(self.node) is not None

    def on_grid(self, what: str) -> Any:
        """Its real values, for work that is the same for all parameters."""
        if not self.ndim or (values := rehearsal(what).values_of(self.node)) is None:
            raise Untraceable(what)
        return values.astype(self.dtype)

    def __getitem__(self, key: Any) -> Any:
        """Under a mask all points stay, and it is applied when the result is stored."""
        key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
        if self.ndim and (key is EACH_POINT or _is_mask(key) or _is_whole(key)):
            return self if _is_whole(key) else self.as_array(key is not EACH_POINT)
        if self.ndim and isinstance(key, tuple) and len(key) == 2 and _is_whole(key[0]) and key[1] is None:
            return boxed(self).reshape(1, 1)  # it is about to meet a row of terms
        if self.ndim and isinstance(key, tuple) and len(key) == 2 and key[0] is None and _is_whole(key[1]):
            return self
        return self.on_grid("it looks at the elements of an array")[key]

    def __iter__(self) -> Iterator[Tracer]:  # type: ignore[override]
        if not self.ndim:
            raise TypeError("A number has no elements.")
        rehearsal("it looks at the elements of an array")
        return iter([self.as_array(False)])

    def __getattr__(self, name: str) -> Any:
        """An array of objects looks for a method with the name of each ufunc."""
        if name in _OF_THE_GRID:
            return partial(getattr(np, name), self)
        if isinstance(function := vars(np).get(name), np.ufunc):
            return partial(function, self)
        raise (
            AttributeError(name)
            if name.startswith("_") or not hasattr(self.sample, name)
            else Untraceable(f"it calls the method {name}")
        )

    def astype(self, dtype: Any, *, copy: bool = True) -> Tracer:
        if not copy and self.dtype == dtype:
            return self
        sample = self.sample.astype(dtype)
        if sample.dtype == np.complex128:
            return Tracer(Complex.of(self.node), sample)
        if sample.dtype != np.float64 and not (self.dtype == bool and sample.dtype.kind in "biu"):
            raise Untraceable(f"it converts numbers to the type {sample.dtype}")
        return Tracer.of(node_of(self), bool(self.ndim)) if sample.dtype == np.float64 else Tracer(self.node, sample)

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
            return function(self.as_array(), *args[1:], **{key: one for key, one in options.items() if key != "shape"})
        if function.__name__ in NAMES and (function is not np.where or args[1:]):
            return _apply_any(function, args, options)
        from keenfit.engine.trace.arrays import array_function

        return array_function(function, args, options)

    def overwrite(self, result: Expression) -> Tracer:
        """Every name for this array sees the change."""
        if not isinstance(result, Tracer):
            raise Untraceable("it writes a shape into an array")
        np.copyto(self.sample.copy(), result.sample)  # it refuses another type
        self.node = result.node
        return self

    def __setitem__(self, mask: Expression, value: Any) -> None:
        key: Any = mask[0] if isinstance(mask, tuple) and len(mask) == 1 else mask
        if not (_is_mask(key) or key is EACH_POINT or _is_whole(key)):
            raise Untraceable("it sets elements of an array")
        np.copyto(self.sample.copy(), _sample(value))  # it refuses what would lose its fraction
        super().__setitem__(key if _is_mask(key) else Expression(const(1)), value)

    def copy(self) -> Tracer:
        return Tracer(self.node, self.sample)

    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ifloordiv__ = _in_place(np.divide), _in_place(np.floor_divide)
    __imod__, __ipow__ = _in_place(np.remainder), _in_place(np.power)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)


@np.errstate(all="ignore")
def traced_call(function: Callable[..., Any], arrays: Sequence[Node], scalars: Sequence[Node]) -> Node | Complex:
    """The graph of ``function(*arrays, *scalars)``."""
    return number_of(function(*[Tracer(x, _DOUBLES) for x in arrays], *[Tracer(x, _DOUBLE) for x in scalars]))
