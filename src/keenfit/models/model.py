"""A model in any of its three forms, reduced to one graph whose structure is all that a kernel depends on."""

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
from keenfit.models.functions.closed import Closed, ReadAsFormula, close, is_formula
from keenfit.models.functions.grids import DataGrid, OnGrid
from keenfit.models.functions.signatures import ForeignModel, as_function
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
MOST_PARAMETERS = 500  # their second derivatives grow with the square


def variable(index: int) -> Node:
    return symbol(f"x{index}")


def parameters(names: str) -> Any:
    """Symbols to build an expression from, one for each name; the one called ``x`` is the variable.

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
    """``root`` refers to parameters, variables, constants and opaque functions by number alone.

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
        if self.grid:
            return [Opaque(OnGrid(self.functions[0], self.grid), limits, rough)]
        return [Opaque(function, limits, rough) for function in self.functions] if self.functions else []

    def untraced(self, calls: Container[Node]) -> Model:
        """With the functions themselves in place of these calls' traces."""
        assert self.source is not None
        given = {node: node.payload.abandon(node.args[1:]) for node in walk([self.source]) if node in calls}
        model = _number(substitute(self.source, given), self.names, self.symbols, self.text, self.variables, self.hints)
        return replace(model, limits=self.limits, fixed=self.fixed)

    def read_from(self, origin: ReadAsFormula) -> Model:
        """Return the same model as that of this function."""
        twin = object.__new__(Model)  # `replace` would take a twentieth of a small fit's time
        vars(twin).update(vars(self), read_as_formula=origin)
        return twin

    def written(self, node: Node | None = None, variables: bool = True) -> str:
        """A part of the model as a formula in the user's names. Without ``variables``, shapes leave out ``of=``."""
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
    """``columns`` names the data, or is None for a single array; ``points`` gives a few values of a column.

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
    if (closed := close(source)) and (model := _as_formula(closed, keys)):
        return model.read_from(ReadAsFormula(source, closed))
    function = as_function(source)
    model = _from_function(function, keys, points, grid)
    return _with_own_settings(model, function) if isinstance(function, ForeignModel) else model


def _with_own_settings(model: Model, function: ForeignModel) -> Model:
    """Return the model with the limits and the fixed values that its function brings from another library."""
    if len(model.variables) != len(function.inputs):
        inputs = ", ".join(function.inputs)
        raise InputError(f"{name_of(function)} has the variables {inputs}. Give them as a tuple, or by these names.")
    return replace(model, limits=function.limits, fixed=function.fixed)


@cached(MODELS)
def _as_formula(closed: Closed, keys: tuple[str, ...] | None) -> Model | None:
    """Return the model of a function that is a formula. It is read once, and needs no check against a call."""
    if not is_formula(closed) or (model := _from_function(closed.function(), keys, None)).functions:
        return None
    return replace(model, source=None, hints=FrozenDict(model.hints))


def _from_function(
    source: Any, keys: tuple[str, ...] | None, points: Callable[[str], Array] | None, grid: Grid | None = None
) -> Model:
    arguments = arguments_of(source)
    own = tuple([name for name in arguments.names if name in keys]) if keys else ()
    if not own and keys is not None and len(keys) > 1:
        raise InputError(
            f"No argument of {name_of(source)} is named after a column. The columns are: {', '.join(keys)}."
        )
    called, used = Called(source, arguments, own or arguments.names[:1]), own or keys or ("x",)
    called.grid = grid(used) if grid else None
    root, names = trace_function(called, points, used), called.parameters
    if root.op is not Op.CALL:  # an expression of shapes may bring names of its own
        names += tuple(name for name in names_in(root) if name not in arguments.names)
    text = f"{name_of(source)}({', '.join(arguments.names)})"
    model = _number(root, names, called.variables, text, used, called.hints)
    return replace(model, settings=arguments.setting_names) if arguments.settings else model


def names_in(root: Node) -> list[str]:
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
    keys = columns or ("x",)
    if len(keys) > 1 and (passed := with_columns_passed(root, keys)) is not root:
        root, names = passed, [*dict.fromkeys([*names, *names_in(passed)])]
    root = with_variables_found(with_steps(root), fitted or keys)
    if len(fitted) == 1 < len(keys) and "x" not in keys and THE_VARIABLE in walk([root]):
        root, names = substitute(root, {THE_VARIABLE: symbol(fitted[0])}), [*names, *fitted]
    has_default = THE_VARIABLE in walk([root])
    if has_default and len(keys) > 1 and "x" not in keys:
        raise InputError(
            f"A shape in the model does not say which variable it is of. Add of=, with one of: {', '.join(keys)}."
        )
    variables = [key for key in keys if key in names or (has_default and key == ("x" if "x" in keys else keys[0]))]
    if not variables and len(keys) == 1 and "x" in names:  # one named column serves as x
        return replace(from_symbols(root, names, None, text), variables=keys)
    if not variables and root.op is not Op.SYMBOL:
        raise InputError(
            f"The model {text} has no variable in it, so all of its names would be parameters. "
            f"The data's variable{'s are' if len(keys) > 1 else ' is'} called {', '.join(keys)}."
        )
    if has_default and len(keys) == 1 and "x" in names and keys != ("x",):
        root = transform([root], lambda node: node, {symbol("x"): symbol(keys[0])})[0]
        names = [name for name in names if name != "x"]
    return _number(root, tuple(name for name in names if name not in variables), tuple(variables or keys[:1]), text)


@cached(MODELS)
def _number_leaves(root: Node, names: tuple[str, ...], variables: tuple[str, ...]) -> tuple[Node, Mapping[str, float]]:
    leaves = {symbol(name): parameter(k) for k, name in enumerate(names)}
    leaves |= {symbol(name): variable(k) for k, name in enumerate(variables)}
    leaves[THE_VARIABLE] = variable(variables.index("x") if "x" in variables else 0)
    constants: dict[str, float] = {}
    for node in walk([root]):
        # Other numbers are given at run time, so that models that differ only in them share a kernel.
        if node.op is Op.CONST and abs(node.payload) not in _STRUCTURAL:
            leaves[node] = scalar(f"constant{len(constants)}")
            constants[leaves[node].payload] = node.payload
    return transform([root], lambda node: node, leaves)[0], FrozenDict(constants)


def _number(
    root: Node,
    names: tuple[str, ...],
    symbols: tuple[str, ...],
    text: str,
    variables: tuple[str, ...] = (),
    hints: Mapping[str, float] = _NO_HINTS,
) -> Model:
    """``variables`` are the data's names for the ``symbols``, if they differ."""
    if len(names) > MOST_PARAMETERS:
        raise InputError(f"The model has {len(names):,} parameters; the most is {MOST_PARAMETERS}.")
    plain, functions = (root.args[0], ()) if root.op is Op.CALL else _strip_calls(root)
    numbered, constants = _number_leaves(plain, names, symbols)
    source = None if plain is root else root
    return Model(numbered, names, variables or symbols, constants, functions, text, hints, source, symbols)


def _strip_calls(root: Node) -> tuple[Node, tuple[Called, ...]]:
    """A graph that holds nothing of the user's, so that it can be cached; and the function for each slot in it."""
    calls = [node for node in walk([root]) if node.op in (Op.OPAQUE, Op.CALL)]
    functions = tuple(dict.fromkeys(node.payload.function for node in calls if node.op is Op.OPAQUE))

    def by_slot(node: Node) -> Node:
        if node.op is Op.OPAQUE:
            return make(Op.OPAQUE, node.args, node.payload._replace(function=functions.index(node.payload.function)))
        return node.args[0] if node.op is Op.CALL else node

    return transform([root], by_slot)[0] if calls else root, functions


def columns_as_parameters(model: Model) -> list[tuple[str, str]]:
    """Each (column, shape) where a column of the data stands for an argument of a shape in another variable."""
    variables = {variable(k): name for k, name in enumerate(model.variables)}
    shapes = [node for node in walk([model.root]) if node.op is Op.SHAPE] if len(variables) > 1 else []
    return [
        (variables[arg], shape_of(node).name)
        for node in shapes
        for arg in node.args[1:]
        if arg in variables and arg is not node.args[0]
    ]
