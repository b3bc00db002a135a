"""A model in any of its three forms is reduced to one graph, whose structure is all that a kernel depends on."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.ir.graph import Array, Node, const, make, parameter, scalar, substitute, symbol, transform, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.printing import formula_of
from keenfit.engine.ir.structure import spelt_out
from keenfit.engine.runtime.caches import MODELS, FrozenDict, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.formula import parse, real_part, refuse_name_of_a_model
from keenfit.models.functions.called import Called, arguments_of, name_of
from keenfit.models.functions.grids import DataGrid, OnGrid
from keenfit.models.functions.signatures import ForeignModel, as_function
from keenfit.models.functions.snapshots import Memory, ReadAsFormula, memory_of
from keenfit.models.functions.traces import trace_function
from keenfit.models.shape import THE_VARIABLE, is_convolution, shape_of
from keenfit.models.shapes.convolved import with_variables_found
from keenfit.models.shapes.custom import with_columns_passed
from keenfit.models.shapes.spectra import with_steps

_STRUCTURAL = {0.0, 0.5, 1.0, 2.0}  # numbers that stay in the graph, since the builders simplify with them
_NO_HINTS: Mapping[str, float] = FrozenDict()
Grid = Callable[[Sequence[str]], list[Array] | None]
# The last variable of a model of complex data: 0 for a point's real part, and 1 for its imaginary part.
PART = "is_imaginary_part"
MOST_PARAMETERS = 500  # the number of their second derivatives grows with the square


def variable(index: int) -> Node:
    """Return the symbol that a model's graph has for its variable of this number."""
    return symbol(f"x{index}")


def parameters(names: str) -> Any:
    """Return symbols to build an expression from, one for each name; the one called ``x`` is the variable.

    Examples
    --------
    >>> z, mu, s, tau = parameters("z mu s tau")
    """
    listed = names.replace(",", " ").split()
    if not listed or not all(name.isidentifier() for name in listed):
        raise InputError(f"parameters needs names separated by spaces, not {names!r}.")
    symbols = tuple(Expression(symbol(name)) for name in listed)
    return symbols if len(symbols) > 1 else symbols[0]


@dataclass(frozen=True)
class Model:
    """A model's graph, ``root``, refers to parameters, variables, constants and opaque functions by number alone.

    If the model has a user's functions in it, ``source`` is its graph with their calls, in the user's names; the
    variables are ``symbols`` there. With a ``grid`` the model is one function that is called on all of it.
    ``limits`` and ``fixed`` are those that came with the model, as an astropy model's do.
    """

    root: Node
    names: tuple[str, ...]
    variables: tuple[str, ...]
    constants: Mapping[str, float]
    functions: tuple[Called, ...]
    text: str
    hints: Mapping[str, float] = field(default_factory=dict)
    source: Node | None = None
    symbols: tuple[str, ...] = ()
    grid: DataGrid | None = None
    read_as_formula: ReadAsFormula | None = None
    settings: tuple[str, ...] = ()  # the arguments of its function that stay at their defaults
    converts_angles: bool = False  # its graph turns a variable into radians, which its function does not
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_complex(self) -> bool:
        return self.variables[-1] == PART

    def callers(self, limits: tuple[Array, Array] | None = None, rough: bool = False) -> list[Opaque]:
        """Return a fresh ``Opaque`` for each function that is called, to serve one fit."""
        if self.grid:
            return [Opaque(OnGrid(self.functions[0], self.grid), limits, rough)]
        return [Opaque(function, limits, rough) for function in self.functions] if self.functions else []

    def untraced(self, calls: Container[Node]) -> Model:
        """Return the model with the functions themselves in place of these calls' traces."""
        assert self.source is not None
        given = {node: node.payload.abandon(node.args[1:]) for node in walk([self.source]) if node in calls}
        model = _number(substitute(self.source, given), self.names, self.symbols, self.text, self.variables, self.hints)
        return replace(model, limits=self.limits, fixed=self.fixed)

    def read_from(self, origin: ReadAsFormula) -> Model:
        """Return the same model as that of this function."""
        same = object.__new__(Model)  # `replace` would take a twentieth of a small fit's time
        same.__dict__.update(self.__dict__, read_as_formula=origin)
        return same

    def written(self, node: Node | None = None, variables: bool = True) -> str:
        """Return a part of the model as a formula in the user's names. Without ``variables``, no shape has ``of=``."""
        leaves = {parameter(k): symbol(name) for k, name in enumerate(self.names)}
        leaves |= {variable(k): symbol(name) for k, name in enumerate(self.variables)}
        leaves |= {scalar(name): const(value) for name, value in self.constants.items()}

        def plain(part: Node) -> Node:
            if not variables and is_convolution(part):
                return make(part.op, (*part.args[:2], THE_VARIABLE), part.payload)
            implied = part.op is Op.SHAPE and not variables and part.args[0].op is Op.SYMBOL
            return make(Op.SHAPE, (THE_VARIABLE, *part.args[1:]), part.payload) if implied else spelt_out(part)

        return formula_of(transform([self.root if node is None else node], plain, leaves)[0])


def model_of(
    source: Any,
    columns: Sequence[str] | None,
    points: Callable[[str], Array] | None = None,
    grid: Grid | None = None,
    fitted: tuple[str, ...] = (),
) -> Model:
    """Return the model of a formula, an expression or a function.

    ``columns`` names the data, or is None for a single array; ``points`` gives a few values of a column.
    ``grid`` gives all of them, if the model will be evaluated at no others and may take constants from them.
    ``fitted`` are the columns that a shape may be of, if not all are.
    """
    keys = None if columns is None else tuple(columns)
    if isinstance(source, str):
        return _from_formula(source, keys, fitted)
    if isinstance(source, Expression):
        root = real_part(source.node, "The expression")
        return from_symbols(root, names_in(root), keys, repr(source), fitted)
    if not callable(source):
        raise InputError(f"The model must be a function, a formula or an expression, not {type(source).__name__}.")
    memory = memory_of(source)
    if memory is None:  # as for any model of another library
        function = as_function(source)
        model = _from_function(function, None, keys, points, grid)
        return _with_own_settings(model, function) if isinstance(function, ForeignModel) else model
    formula = _as_formula(source, memory, keys) if memory.is_formula else None
    return formula or _from_function(source, memory, keys, points, grid)


def _with_own_settings(model: Model, function: ForeignModel) -> Model:
    """Return the model with the limits and the fixed values that its function brings from another library."""
    if len(model.variables) != len(function.inputs):
        inputs = ", ".join(function.inputs)
        raise InputError(f"{name_of(function)} has the variables {inputs}. Give them as a tuple, or by these names.")
    return replace(model, limits=function.limits, fixed=function.fixed)


def _as_formula(function: Callable[..., Any], memory: Memory, keys: tuple[str, ...] | None) -> Model | None:
    """Return the model of a function that is a formula, which needs no check against a call; or None if it fails."""
    model = memory.models.get(keys)
    if model is None:
        traced = _from_function(function, memory, keys)
        if traced.functions:
            return None
        model = memory.models[keys] = replace(traced, source=None, hints=FrozenDict(traced.hints))
    return model.read_from(ReadAsFormula(function, memory.snapshot))


def _from_function(
    source: Any,
    memory: Memory | None,
    keys: tuple[str, ...] | None,
    points: Callable[[str], Array] | None = None,
    grid: Grid | None = None,
) -> Model:
    """Return the model of a function. Its variables are the arguments with the names of columns, or else its first."""
    arguments = arguments_of(source)
    named_after_columns = tuple([name for name in arguments.names if name in keys]) if keys else ()
    if not named_after_columns and keys is not None and len(keys) > 1:
        raise InputError(
            f"No argument of {name_of(source)} is named after a column. The columns are: {', '.join(keys)}."
        )
    columns = named_after_columns or keys or ("x",)
    called = Called(source, arguments, named_after_columns or arguments.names[:1])
    called.grid = grid(columns) if grid else None
    root = trace_function(called, memory, points, columns)
    names = called.parameters
    if root.op is not Op.CALL:  # an expression of shapes may bring names of its own
        names += tuple(name for name in names_in(root) if name not in arguments.names)
    text = f"{name_of(source)}({', '.join(arguments.names)})"
    model = _number(root, names, called.variables, text, columns, called.hints)
    return replace(model, settings=arguments.setting_names) if arguments.settings else model


def names_in(root: Node) -> list[str]:
    """Return the names of the symbols in a graph, from the left."""
    return [node.payload for node in walk([root]) if node.op is Op.SYMBOL and node is not THE_VARIABLE]


@cached(MODELS)
def _from_formula(text: str, columns: tuple[str, ...] | None, fitted: tuple[str, ...]) -> Model:
    root, names = parse(text)
    if root.op is Op.SYMBOL and root.payload not in (columns or ()):
        refuse_name_of_a_model(root.payload)
    return from_symbols(root, names, columns, " ".join(text.split()), fitted)


def from_symbols(
    root: Node, names: Sequence[str], columns: tuple[str, ...] | None, text: str, fitted: tuple[str, ...] = ()
) -> Model:
    """Return the model of a graph in the user's ``names``. Those of columns are variables, and the rest parameters."""
    keys = columns or ("x",)
    root, names = _with_variables_of_shapes(root, names, keys, fitted)
    variables = _variables_among(root, names, keys)
    has_one_column = len(keys) == 1
    if not variables and has_one_column and "x" in names:  # one named column serves as x
        return replace(from_symbols(root, names, None, text), variables=keys)
    if not variables and root.op is not Op.SYMBOL:
        subject = "variable is" if has_one_column else "variables are"
        raise InputError(
            f"The model {text} has no variable in it, so all of its names would be parameters. "
            f"The data's {subject} called {', '.join(keys)}."
        )
    if has_one_column and "x" in names and keys != ("x",) and THE_VARIABLE in walk([root]):
        root = substitute(root, {symbol("x"): symbol(keys[0])})
        names = [name for name in names if name != "x"]
    return _number(root, tuple(name for name in names if name not in variables), tuple(variables or keys[:1]), text)


def _with_variables_of_shapes(
    root: Node, names: Sequence[str], keys: tuple[str, ...], fitted: tuple[str, ...]
) -> tuple[Node, Sequence[str]]:
    """Return the graph with each shape tied to its columns where these are plain, and the names that it then has."""
    passed = with_columns_passed(root, keys) if len(keys) > 1 else root
    if passed is not root:
        names = list(dict.fromkeys([*names, *names_in(passed)]))
    root = with_variables_found(with_steps(passed), fitted or keys)
    if len(fitted) == 1 < len(keys) and "x" not in keys and THE_VARIABLE in walk([root]):
        return substitute(root, {THE_VARIABLE: symbol(fitted[0])}), [*names, *fitted]
    return root, names


def _variables_among(root: Node, names: Sequence[str], keys: tuple[str, ...]) -> list[str]:
    """Return the columns that the graph names, and the one that is meant by a shape that names none."""
    if THE_VARIABLE not in walk([root]):
        return [key for key in keys if key in names]
    if len(keys) > 1 and "x" not in keys:
        raise InputError(
            f"A shape in the model does not say which variable it is of. Add of=, with one of: {', '.join(keys)}."
        )
    implied = "x" if "x" in keys else keys[0]
    return [key for key in keys if key in names or key == implied]


@cached(MODELS)
def _number_leaves(root: Node, names: tuple[str, ...], variables: tuple[str, ...]) -> tuple[Node, Mapping[str, float]]:
    """Return the graph with numbered parameters, variables and constants, and the value of each constant."""
    leaves = {symbol(name): parameter(k) for k, name in enumerate(names)}
    leaves |= {symbol(name): variable(k) for k, name in enumerate(variables)}
    leaves[THE_VARIABLE] = variable(variables.index("x") if "x" in variables else 0)
    constants: dict[str, float] = {}
    for node in walk([root]):
        # Other numbers are given at run time, so that models that differ only in them share a kernel.
        if node.op is Op.CONST and abs(node.payload) not in _STRUCTURAL:
            leaves[node] = scalar(f"constant{len(constants)}")
            constants[leaves[node].payload] = node.payload
    return substitute(root, leaves), FrozenDict(constants)


def _number(
    root: Node,
    names: tuple[str, ...],
    symbols: tuple[str, ...],
    text: str,
    variables: tuple[str, ...] = (),
    hints: Mapping[str, float] = _NO_HINTS,
) -> Model:
    """Return the model of a graph whose variables are ``symbols``. ``variables`` are the data's names for them."""
    if len(names) > MOST_PARAMETERS:
        raise InputError(f"The model has {len(names):,} parameters; the most is {MOST_PARAMETERS}.")
    plain, functions = _strip_calls(root)
    numbered, constants = _number_leaves(plain, names, symbols)
    source = None if plain is root else root
    return Model(numbered, names, variables or symbols, constants, functions, text, hints, source, symbols)


def _strip_calls(root: Node) -> tuple[Node, tuple[Called, ...]]:
    """Return a graph that holds nothing of the user's, so that it can be cached; and the function for each slot."""
    if root.op is Op.CALL:
        return root.args[0], ()
    calls = [node for node in walk([root]) if node.op in (Op.OPAQUE, Op.CALL)]
    functions = tuple(dict.fromkeys(node.payload.function for node in calls if node.op is Op.OPAQUE))

    def by_slot(node: Node) -> Node:
        if node.op is Op.OPAQUE:
            return make(Op.OPAQUE, node.args, node.payload._replace(function=functions.index(node.payload.function)))
        return node.args[0] if node.op is Op.CALL else node

    return transform([root], by_slot)[0] if calls else root, functions


def columns_as_parameters(model: Model) -> list[tuple[str, str]]:
    """Return each (column, shape) where a column stands for an argument of a shape in another variable."""
    variables = {variable(k): name for k, name in enumerate(model.variables)}
    shapes = [node for node in walk([model.root]) if node.op is Op.SHAPE] if len(variables) > 1 else []
    return [
        (variables[arg], shape_of(node).name)
        for node in shapes
        for arg in node.args[1:]
        if arg in variables and arg is not node.args[0]
    ]
