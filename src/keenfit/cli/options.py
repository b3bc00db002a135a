"""The options that several commands share, and their parsing."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

from typer import Argument, Option

from keenfit.data.arrays import number_of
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
    return Option(metavar="COL", help=purpose, rich_help_panel="Columns, by name or by position from 1")


def _of(panel: str) -> Callable[..., Any]:
    return lambda metavar, purpose, *flags, **more: Option(
        *flags, metavar=metavar, help=purpose, rich_help_panel=panel, **more
    )


_errors, _fitting, _output, _reading = _of("Errors"), _of("Fitting"), _of("Output"), _of("Reading the file")


@dataclasses.dataclass(frozen=True)
class Shared:
    start: Annotated[list[str] | None, _fitting("NAME=1", "A start value. None is needed.")] = None
    limit: Annotated[list[str] | None, _fitting("NAME=0:5", "Limits. Either end may be left out.")] = None
    fix: Annotated[list[str] | None, _fitting("NAME=2", "Hold a parameter.")] = None
    search: Annotated[
        bool, _fitting("", "Whether to look for a better minimum than the start's.", "--search/--no-search")
    ] = True
    derive: Annotated[list[str] | None, _fitting("NAME=FORMULA", "A function of the parameters, with its error.")] = (
        None
    )
    intervals: Annotated[bool, _fitting("", "Add profile-likelihood intervals.", "--intervals")] = False
    bootstrap: Annotated[int | None, _fitting("N", "Refit N replicas.", min=2, max=10_000_000)] = None
    seed: Annotated[int, _fitting("N", "Of the bootstrap, or of toys.", min=0)] = 0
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

    def choices(self) -> dict[str, Any]:
        """The arguments of ``fit``."""
        return {
            "start": _assigned("--start", self.start, "1", number_of),
            "limits": _assigned("--limit", self.limit, "0:5", _ends),
            "fixed": _assigned("--fix", self.fix, "2", number_of),
        } | ({} if self.search else {"search": False})

    def quantities(self) -> dict[str, str]:
        pairs = [[part.strip() for part in word.partition("=")] for word in self.derive or ()]
        named = {name: formula for name, sign, formula in pairs if sign and name.isidentifier()}
        if len(named) < len(pairs):
            raise InputError("--derive takes NAME=FORMULA, such as 'half=tau*log(2)', with a new name each time.")
        for formula in named.values():
            parse(formula)
        return named


@dataclasses.dataclass(frozen=True)
class Points:
    x: Annotated[str | None, column("The variable. Each column may be a formula of several, such as 'T^2'.")] = None
    y: Annotated[str | None, column("The measurements. A cell like 189+-13 gives its error too.")] = None
    yerr: Annotated[str | None, column("The errors of y. Without any, they are estimated from the scatter.")] = None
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
    """Offer as options the fields of each argument that is a dataclass; of ``Shared``, ``only`` some if they are
    named."""
    arguments = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: one.annotation for name, one in arguments.items() if one.annotation in (Shared, Points)
    }
    own = [one for name, one in arguments.items() if name not in groups]
    fields = {
        group: [one for one in inspect.signature(kind).parameters.values() if one.name in only or not only]
        for group, kind in groups.items()
    }

    @functools.wraps(command)
    def merged(**given: Any) -> None:
        made = {
            group: kind(**{one.name: given.pop(one.name) for one in fields[group]}) for group, kind in groups.items()
        }
        command(**made, **given)

    parameters = [one.replace(kind=one.KEYWORD_ONLY) for part in (own, *reversed(fields.values())) for one in part]
    merged.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    merged.__annotations__ = {one.name: one.annotation for one in parameters}
    return merged


def pairs_of(option: str, words: list[str] | None, example: str) -> dict[str, str]:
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
    if text.count(":") != 1:
        raise InputError(f"{what} takes LOW:HIGH, such as 0:5 or 0: for an open end, not {text!r}.")
    return tuple(number_of(what, end) if end.strip() else None for end in text.split(":"))
