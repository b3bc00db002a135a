"""The commands, with their help."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import keenfit
from keenfit.analyses.fitting import LINE
from keenfit.cli import costs
from keenfit.cli.bins import BinColumns
from keenfit.cli.options import Extended, Files, Formula, Points, Shared, column, pairs_of, with_shared
from keenfit.cli.parsing import StrictCommand, refuse_idle
from keenfit.cli.points import points_cost
from keenfit.cli.running import run
from keenfit.cli.sources import Source
from keenfit.cli.status import status_of
from keenfit.cli.streams import complain, discard, print_out
from keenfit.cli.wording import in_options
from keenfit.costs.cost import Cost
from keenfit.data.sizes import BINS, TOYS
from keenfit.errors import FitError, InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = partial(app.command, cls=StrictCommand)

X = Annotated[str | None, column("The variable.")]
Weights = Annotated[str | None, column("A weight for each event.")]
Low = Annotated[str | None, column("Each bin's low edge.")]
High = Annotated[str | None, column("Each bin's high edge.")]
Gap = Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="Leave this out, and fit the sidebands.")]
_RANGE = Option("--range", metavar="LOW HIGH", help="Where the sample was cut. Events outside are left out.")


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(f"keenfit {line}" for line in lines)])


def _version(wanted: bool) -> None:
    if wanted:
        print_out(f"keenfit {keenfit.__version__}\n")
        raise typer.Exit


@app.callback(
    epilog=_examples("line ohm.csv --plot ohm.png", "curve decay.xlsx 'a*exp(-x/tau) + c' --x time --y volts")
)
def keenfit_command(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_version, is_eager=True)] = False,
) -> None:
    """Fit models to measurements.

    The exit status is 0 for a valid fit, 1 for an invalid one, and 2 for bad input or an output that cannot be written.
    """


@command(epilog=_examples("line ohm.csv", "line ohm.csv --x current --y 3 --sigma 0.05 --fix intercept=0"))
@with_shared
def line(shared: Shared, points: Points, files: Files) -> None:
    """Fit the straight line intercept + slope*x."""
    run(files, shared, lambda source: points_cost(source, LINE, points), is_line=True)


@command(
    epilog=_examples(
        "curve decay.csv 'a*exp(-x/tau) + c' --x time --y volts --yerr error --plot decay.png",
        "curve runs/*.txt 'a*exp(-x/tau)' --range 0 10 --derive 'half=tau*log(2)' --table decays.csv",
        "curve gamma.Spe 'peaks(2, normal) + baseline(linear)' --poisson --range 1100 1400",
    )
)
@with_shared
def curve(shared: Shared, points: Points, files: Files, formula: Formula) -> None:
    """Fit a curve to points."""
    run(files, shared, lambda source: points_cost(source, formula, points), formula)


def _ranges(ends: tuple[float, float], gap: tuple[float, float] | None) -> list[tuple[float, float]]:
    """Return the range, or its two sidebands if it has a gap."""
    if gap is None:
        return [ends]
    low, high = ends
    gap_low, gap_high = gap
    if not low < gap_low < gap_high < high:
        raise InputError("--gap must lie inside --range, with its low end first.")
    return [(low, gap_low), (gap_high, high)]


@command(epilog=_examples("unbinned events.csv 'ns*normal(mu, sigma) + nb*exponential(tau)' --x mass --range 3.5 3.9"))
@with_shared
def unbinned(
    shared: Shared,
    files: Files,
    formula: Formula,
    ends: Annotated[tuple[float, float], _RANGE],
    gap: Gap = None,
    x: X = None,
    weights: Weights = None,
    extended: Extended = None,
) -> None:
    """Fit a density to events, one in each row."""
    run(
        files,
        shared,
        lambda source: costs.events_cost(source, formula, _ranges(ends, gap), x, weights, extended),
        formula,
    )


@command(
    epilog=_examples(
        "binned events.csv 'n*normal(mu, sigma)' --x mass --bins 40 --range 80 100",
        "binned spectrum.csv 'n*normal(mu, sigma) + b*uniform()' --low from --high to --counts counts",
        "binned run.root:mass 'n*voigt(mu, sigma, gamma)'",
    )
)
@with_shared
def binned(
    shared: Shared,
    files: Files,
    formula: Formula,
    ends: Annotated[tuple[float, float] | None, _RANGE] = None,
    gap: Gap = None,
    bins: Annotated[int | None, Option(metavar="N", min=1, max=BINS.most, help="Sort events into N bins.")] = None,
    x: Annotated[str | None, column("The events; or, with --counts, the centres of equal bins.")] = None,
    weights: Weights = None,
    low: Low = None,
    high: High = None,
    counts: Annotated[str | None, column("Each bin's content.")] = None,
    variances: Annotated[str | None, column("Each bin's sum of squared weights.")] = None,
    extended: Extended = None,
) -> None:
    """Fit a density to a histogram: a table of bins, a ROOT histogram, or events that are sorted into bins."""
    columns = BinColumns(x, low, high, counts, variances)

    def build(source: Source) -> Cost:
        if gap is not None and ends is None:
            raise InputError("--gap needs --range.")
        ranges = None if ends is None else _ranges(ends, gap)
        return costs.binned_cost(source, formula, columns, bins, weights, ranges, extended)

    run(files, shared, build, formula)


@command(
    epilog=_examples(
        "templates bins.csv --counts data --template signal --template background --plot stack.png",
        "templates run.root --counts data --template signal --template background",
    )
)
@with_shared
def templates(
    shared: Shared,
    files: Files,
    counts: Annotated[str, column("The data. In a ROOT file, the name of its histogram.")],
    template: Annotated[list[str], column("A template. Repeat this for each.")],
    variance: Annotated[
        list[str] | None, Option(metavar="COL=COL", help="A weighted column, and its sums of squared weights.")
    ] = None,
    x: Annotated[str | None, column("The centres of equal bins, for the plot.")] = None,
    low: Low = None,
    high: High = None,
    method: Annotated[
        Literal["barlow-beeston", "fixed"], Option(help="The first carries the templates' own statistical error.")
    ] = "barlow-beeston",
    resample: Annotated[Literal["data", "templates", "both"] | None, Option(help="What --bootstrap redraws.")] = None,
) -> None:
    """Fit the yield of each template in a histogram."""
    if shared.bootstrap is None:
        refuse_idle({"--resample": resample}, "without --bootstrap")
    variances = pairs_of("--variance", variance, "COL")
    edges = BinColumns(x, low, high)
    run(
        [f"{file}:{counts}" if file.lower().endswith(".root") else file for file in files],
        shared,
        lambda source: costs.templates_cost(source, counts, template, variances, edges, method),
        resample=resample,
    )


@command(
    epilog=_examples(
        "workspace model.json --cls --upper-limit",
        "workspace background.json --patch patchset.json --toys 0 --table scan.csv --plot contour.png",
    )
)
@partial(with_shared, only=("start", "limit", "fix", "seed", "scheduler", "plot", "logy", "report", "save", "table"))
def workspace(
    shared: Shared,
    file: Annotated[str, Argument(metavar="FILE", help="A HistFactory workspace in JSON, which may be gzipped.")],
    patch: Annotated[str | None, Option(metavar="FILE", help="A JSON Patch, or a patch set.")] = None,
    signal: Annotated[
        str | None, Option(metavar="NAME", help="One signal of the set. Without it all are tested.")
    ] = None,
    measurement: Annotated[str | None, Option(metavar="NAME", help="By default the first.")] = None,
    cls: Annotated[bool, Option("--cls", help="Find CLs for a signal strength of 1.")] = False,
    upper_limit: Annotated[bool, Option("--upper-limit", help="Find the limit on the strength, at 95%.")] = False,
    toys: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=TOYS.most,
            help="0 for the asymptotic formulas. By default toys are used where events are few.",
        ),
    ] = None,
) -> None:
    """Fit a HistFactory workspace, or test all the signals of a patch set."""
    from keenfit.cli.workspaces import Request, run_workspace

    request = Request(file, patch, signal, measurement, cls, upper_limit, toys)
    raise typer.Exit(run_workspace(request, shared))


def _shielded(word: str) -> str:
    """Return a word with a space before its minus sign, so that a formula or a number is not taken for an option."""
    is_option = word.startswith("--") or word in ("-", "-h")
    return f" {word}" if word.startswith("-") and not is_option else word


def main(arguments: Sequence[str] | None = None) -> Any:
    """Run the command with these arguments, or with those of the process, and exit with its status."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        return app([_shielded(word) for word in words], "keenfit")
    except (InputError, FitError) as error:
        complain(in_options(str(error)))
        sys.exit(status_of(error))
    except OSError as error:  # as when the help is printed to a full disk, or a library cannot write its cache
        file = f" {error.filename}" if error.filename else ""
        complain(f"Reading or writing{file} failed: {error.strerror or error}.")
        discard(sys.stdout)
        sys.exit(status_of(error))
