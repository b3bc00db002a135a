"""The options that several commands share, and their parsing."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

from typer import Argument, Option

from keenfit.cli.parsing import refuse_idle
from keenfit.data.arrays import number_of
from keenfit.data.sizes import FITS
from keenfit.engine.ir.graph import Node, substitute, symbol
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.formula import DEEPEST, LONGEST, parse

Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="Text, a spreadsheet, an instrument's file, Parquet, npy or file.root:name; or - for standard input."
        " Each is fitted by itself. A folder or a pattern of Parquet files is one data set.",
    ),
]
Formula = Annotated[
    str,
    Argument(
        metavar="FORMULA",
        help=f"The model, in quotes. Its variable is x. Up to {LONGEST:,} characters and {DEEPEST} levels of nesting.",
    ),
]
Extended = Annotated[
    bool | None,
    Option("--extended/--not-extended", help="Whether the model counts events. By default its form decides."),
]


def column(purpose: str) -> Any:
    """Return an option that names a column."""
    return Option(metavar="COL", help=purpose, rich_help_panel="Columns, by name or by position from 1")


def _option(panel: str, metavar: str | None, purpose: str, *flags: str, **more: Any) -> Any:
    """Return an option that is listed in this panel of the help."""
    return Option(*flags, metavar=metavar, help=purpose, rich_help_panel=panel, **more)


_errors = functools.partial(_option, "Errors")
_fitting = functools.partial(_option, "Fitting")
_output = functools.partial(_option, "Output")
_reading = functools.partial(_option, "Reading the file")


@dataclasses.dataclass(frozen=True)
class Shared:
    """The options of fitting, output and reading, which the commands have in common."""

    start: Annotated[list[str] | None, _fitting("NAME=1", "A start value. None is needed.")] = None
    limit: Annotated[
        list[str] | None, _fitting("NAME=0:5", "Limits, also of a combination: 'a - b=0:'. Either end may be left out.")
    ] = None
    fix: Annotated[list[str] | None, _fitting("NAME=2", "Hold a parameter.")] = None
    search: Annotated[
        bool | None,
        _fitting("", "Always or never look for a better minimum. By default, when in doubt.", "--search/--no-search"),
    ] = None
    derive: Annotated[list[str] | None, _fitting("NAME=FORMULA", "A function of parameters or earlier ones.")] = None
    intervals: Annotated[bool, _fitting("", "Add profile-likelihood intervals.", "--intervals")] = False
    bootstrap: Annotated[int | None, _fitting("N", "Refit N replicas.", min=2, max=FITS.most)] = None
    seed: Annotated[int | None, _fitting("N", "Of the bootstrap, or of toys. By default 0.", min=0)] = None
    scheduler: Annotated[
        str | None, _fitting("ADDRESS", "A Dask scheduler, for Parquet files or a workspace's tests.")
    ] = None
    plot: Annotated[
        str | None, _output("PATH", "Write the figure: png, pdf or svg. {} in a path is the file's name.")
    ] = None
    logx: Annotated[bool, _output("", "A logarithmic x axis.", "--logx")] = False
    logy: Annotated[bool, _output("", "A logarithmic y axis.", "--logy")] = False
    report: Annotated[str | None, _output("PATH", "Write one HTML page with the figure and the tables.")] = None
    save: Annotated[str | None, _output("PATH", "Write the result, for keenfit.load.")] = None
    table: Annotated[str | None, _output("PATH", "Write a CSV file with a row for each file, or each signal.")] = None
    json: Annotated[bool, _output("", "Print one JSON object in place of the summary.", "--json")] = False
    sheet: Annotated[str | None, _reading("NAME", "A sheet, or one of several tables, by name or position.")] = None
    decimal: Annotated[Literal[".", ","] | None, _reading("MARK", "The decimal mark: . or ,")] = None
    separator: Annotated[str | None, _reading("CHAR", "What stands between cells; or tab, or space.")] = None
    dayfirst: Annotated[bool | None, _reading("", "How to read 01/02/2024.", "--dayfirst/--monthfirst")] = None
    missing: Annotated[list[str] | None, _reading("WORD", "A word or number for no reading, such as -99.99.")] = None

    def choices(self) -> dict[str, Any]:
        """Return the arguments of ``fit``."""
        start = _assigned("--start", self.start, "1", number_of)
        limits = _assigned("--limit", self.limit, "0:5", _ends)
        fixed = _assigned("--fix", self.fix, "2", number_of)
        for name in fixed:
            idle = {f"--start {name}": start.get(name), f"--limit {name}": limits.get(name)}
            refuse_idle(idle, f"beside --fix {name}")
        search = {} if self.search is None else {"search": self.search}
        return {"start": start, "limits": limits, "fixed": fixed, **search}

    def quantities(self) -> dict[str, Expression]:
        """Return each --derive as an expression of the parameters, with the earlier ones that it uses written out."""
        graphs: dict[str, Node] = {}
        for word in self.derive or ():
            name, sign, formula = (part.strip() for part in word.partition("="))
            if not sign or not name.isidentifier() or name in graphs:
                raise InputError("--derive takes NAME=FORMULA, such as 'half=tau*log(2)', with a new name each time.")
            if parse(name)[0] is not symbol(name):
                raise InputError(f"--derive {name} would hide the constant of that name. Choose another.")
            earlier = {symbol(known): graph for known, graph in graphs.items()}
            graphs[name] = substitute(parse(formula)[0], earlier)
        return {name: Expression(graph) for name, graph in graphs.items()}

    def check_figure_options(self) -> None:
        """Refuse the options of a figure if none is drawn."""
        if self.plot is None and self.report is None:
            refuse_idle({"--logx": self.logx, "--logy": self.logy}, "without --plot or --report")


@dataclasses.dataclass(frozen=True)
class Points:
    """The options of the commands that fit a curve to points."""

    x: Annotated[str | None, column("The variable. Each column may be a formula of several, such as 'T^2'.")] = None
    y: Annotated[
        list[str] | None,
        column("The measurements, which may be like 189+-13. Repeat it to pool replicates."),
    ] = None
    yerr: Annotated[
        list[str] | None,
        column("The errors of y, by default from the scatter. A second is the upper error."),
    ] = None
    xerr: Annotated[str | None, column("The errors of x; or one for all, such as 0.1, 2.0 or 1%.")] = None
    sigma: Annotated[
        list[str] | None, _errors("NUMBER", "One error for every y; or a share of the model, such as 2%.")
    ] = None
    scatter: Annotated[str | None, _errors("NAME", "Fit an intrinsic scatter by this name.")] = None
    poisson: Annotated[bool, _errors("", "y is counts, with Poisson errors.", "--poisson")] = False
    loss: Annotated[
        Literal["linear", "soft_l1", "huber", "cauchy"], _errors(None, "All but the first resist outliers.")
    ] = "linear"
    ends: Annotated[
        tuple[float, float] | None, _fitting("LOW HIGH", "Fit only the points with x in here.", "--range")
    ] = None


def with_shared(command: Callable[..., None], only: Collection[str] = ()) -> Callable[..., None]:
    """Return the command with an option for each field of its ``Shared`` and ``Points`` arguments.

    If ``only`` names some of those fields, the others keep their defaults and get no option.
    """
    arguments = inspect.signature(command).parameters.values()
    groups = {argument.name: argument.annotation for argument in arguments if argument.annotation in (Shared, Points)}
    fields = {name: _fields_of(group, only) for name, group in groups.items()}

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields[name]})
        command(**given)

    # Typer reads the options from the signature. The help lists the command's own first, and the most common last.
    options = [argument for argument in arguments if argument.name not in groups]
    for group_fields in reversed(fields.values()):
        options += group_fields
    options = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
    with_options.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    with_options.__annotations__ = {option.name: option.annotation for option in options}
    return with_options


def _fields_of(group: type, only: Collection[str]) -> list[inspect.Parameter]:
    fields = inspect.signature(group).parameters.values()
    return [field for field in fields if field.name in only or not only]


def pairs_of(option: str, words: list[str] | None, example: str) -> dict[str, str]:
    """Return the NAME=VALUE words of a repeated option as a dictionary. A name may be a formula, such as a - b."""
    pairs: dict[str, str] = {}
    for word in words or ():
        name, _, value = (part.strip() for part in word.rpartition("="))
        if not name or not value:
            raise InputError(f"{option} takes NAME={example}, not {word.strip()!r}.")
        if "=" in name and not set(name).isdisjoint(",; "):
            raise InputError(f"{option} takes one name, not {word!r}. Repeat the option for each.")
        if name in pairs:
            raise InputError(f"{option} names {name} twice.")
        pairs[name] = value
    return pairs


def _assigned(option: str, words: list[str] | None, example: str, convert: Callable[[str, str], Any]) -> dict[str, Any]:
    return {name: convert(f"{option} {name}", value) for name, value in pairs_of(option, words, example).items()}


def _ends(what: str, text: str) -> tuple[float | None, ...]:
    """Return the two ends in LOW:HIGH, with None for one that is left out."""
    if text.count(":") != 1:
        raise InputError(f"{what} takes LOW:HIGH, such as 0:5 or 0: for an open end, not {text!r}.")
    return tuple(number_of(what, end) if end.strip() else None for end in text.split(":"))
