"""The options that several commands share, and their parsing."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

from typer import Argument, Option

from keenfit.data.arrays import number_of
from keenfit.errors import InputError
from keenfit.models.formula import DEEPEST, LONGEST

File = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="Text, a spreadsheet, Parquet, npy or file.root:name; - for standard input; or a quoted pattern of Parquet"
        " files.",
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


_fitting, _output, _reading = _of("Fitting"), _of("Output"), _of("Reading the file")


@dataclasses.dataclass(frozen=True)
class Shared:
    start: Annotated[list[str] | None, _fitting("NAME=1", "A start value. None is needed.")] = None
    limit: Annotated[list[str] | None, _fitting("NAME=0:5", "Limits. Either end may be left out.")] = None
    fix: Annotated[list[str] | None, _fitting("NAME=2", "Hold a parameter.")] = None
    intervals: Annotated[bool, _fitting("", "Add profile-likelihood intervals.", "--intervals")] = False
    bootstrap: Annotated[int | None, _fitting("N", "Refit N replicas.", min=2, max=10_000_000)] = None
    seed: Annotated[int, _fitting("N", "Of the bootstrap, or of toys.", min=0)] = 0
    scheduler: Annotated[
        str | None, _fitting("ADDRESS", "A Dask scheduler, for Parquet files or a workspace's tests.")
    ] = None
    plot: Annotated[str | None, _output("PATH", "Write the figure: png, pdf or svg.")] = None
    logx: Annotated[bool, _output("", "A logarithmic x axis.", "--logx")] = False
    logy: Annotated[bool, _output("", "A logarithmic y axis.", "--logy")] = False
    report: Annotated[str | None, _output("PATH", "Write one HTML page with the figure and the tables.")] = None
    save: Annotated[str | None, _output("PATH", "Write the result, for keenfit.load.")] = None
    json: Annotated[bool, _output("", "Print one JSON object in place of the summary.", "--json")] = False
    sheet: Annotated[str | None, _reading("NAME", "A spreadsheet's sheet, by name or position.")] = None
    decimal: Annotated[Literal[".", ","] | None, _reading("MARK", "The decimal mark: . or ,")] = None
    separator: Annotated[str | None, _reading("CHAR", "What stands between cells; or tab, or space.")] = None
    dayfirst: Annotated[bool | None, _reading("", "How to read 01/02/2024.", "--dayfirst/--monthfirst")] = None

    def choices(self) -> dict[str, Any]:
        """The arguments of ``fit``."""
        return {
            "start": _assigned("--start", self.start, "1", number_of),
            "limits": _assigned("--limit", self.limit, "0:5", _ends),
            "fixed": _assigned("--fix", self.fix, "2", number_of),
        }


def with_shared(command: Callable[..., None], only: Collection[str] = ()) -> Callable[..., None]:
    """Offer the fields of ``Shared``, or ``only`` some, as options, and pass them to the command as its first
    argument."""
    own = list(inspect.signature(command).parameters.values())[1:]
    shared = {name: one for name, one in inspect.signature(Shared).parameters.items() if name in only or not only}

    @functools.wraps(command)
    def merged(**given: Any) -> None:
        command(Shared(**{name: given.pop(name) for name in shared}), **given)

    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared.values())]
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
