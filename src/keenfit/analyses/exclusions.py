"""An exclusion scan: every signal of a patch set, tested on its workspace."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.analyses.fitting import fit
from keenfit.analyses.workspace import chosen_patch
from keenfit.costs.cost import Cost
from keenfit.costs.workspace.modifiers import term_of
from keenfit.costs.workspace.schema import Patch
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, FitWarning, InputError, listed, optional_module
from keenfit.files.workspaces import parsed_json, patch_set_of, patched, specification_of
from keenfit.inference.ensembles.batches import run_chunks, seeds_of
from keenfit.inference.estimate import ByName
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.shown import Shown
from keenfit.results.result import Result, record_of

if TYPE_CHECKING:
    from keenfit.report.document import Document


@dataclass(frozen=True, repr=False)
class Exclusion(Shown):
    """The tests of many signals. ``scan[name]`` is one: its ``name``, its ``coordinates`` along the ``labels``, the
    ``best`` value and error of the parameter of interest, its ``cls`` and ``limit``, and a ``note`` if it failed."""

    labels: tuple[str, ...]
    rows: tuple[SignalTest, ...]

    def __iter__(self) -> Iterator[SignalTest]:
        return iter(self.rows)

    def __getitem__(self, name: str) -> SignalTest:
        found: SignalTest = ByName({row.name: row for row in self.rows})[name]
        return found

    def __len__(self) -> int:
        return len(self.rows)

    def _document(self) -> Document:
        from keenfit.report.exclusions import exclusion_document

        return exclusion_document(self.labels, self.rows)

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each signal."""
        from keenfit.report.exclusions import exclusion_table

        header, rows = exclusion_table(self.labels, self.rows)
        return optional_module("pandas", "to_frame", "pandas").DataFrame(rows, columns=header)

    def plot(self, ax: Any = None) -> Any:
        """Draw the observed and expected contours at 95%, or curves if the signals lie along one line; return the
        Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.exclusions import draw_exclusion

        return draw_exclusion(Canvas(ax), self.labels, self.rows)


def tested(result: Result, poi: str, wanted: tuple[bool, bool], **options: Any) -> SignalTest:
    """``wanted`` says whether CLs is, and whether an upper limit is."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        test = result.cls(poi, **options) if wanted[0] else None
        limit = result.upper_limit(poi, **options) if wanted[1] else None
    notes = [one.message for one in record_of(result).warnings()] + [
        str(one.message) for one in caught if one.category is FitWarning
    ]
    return SignalTest("", (), (result.values[poi], result.errors[poi]), test, limit, " ".join(notes))


def _test(
    whole: Any, patch: Patch, measurement: str | None, wanted: tuple[bool, bool], choices: Any, options: Any
) -> tuple[Array]:
    name, rows = patch.metadata.name, np.empty(1, dtype=object)
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            term = term_of(
                specification_of(patched(whole, patch.patch, "The patch"), "The patched workspace"), measurement
            )
            if term.poi is None:
                raise InputError("The measurement's parameter of interest is in no sample.")
            row = tested(fit(Cost(term), **choices), term.poi, wanted, **options)
    except (InputError, FitError) as error:
        row = SignalTest("", (), None, None, None, str(error))
    rows[0] = row._replace(name=name, coordinates=tuple(patch.metadata.values))
    return (rows,)


def exclusion(
    source: Any,
    patches: Any,
    *,
    signals: Sequence[str] | None = None,
    measurement: str | None = None,
    cls: bool = True,
    upper_limit: bool = False,
    toys: int | None = None,
    rng: Any = None,
    executor: Any = None,
    **choices: Any,
) -> Exclusion:
    """Fit and test each signal of a patch set. One that fails gets a note, and does not stop the others.

    Parameters
    ----------
    source, patches, measurement
        The workspace and its patch set, as for ``Workspace``.
    signals
        The names of the signals to test; by default all.
    cls, upper_limit
        Whether to find CLs at a strength of 1, and the upper limit on the strength at 95%.
    toys, rng
        As for ``Result.cls``. Published results mostly use ``toys=0``, the asymptotic formulas, which are far quicker.
    executor
        A ``concurrent.futures`` executor or a Dask client to spread the signals over.
    **choices
        ``start``, ``limits`` and ``fixed``, for each fit.
    """
    (whole, _), (parsed, name) = parsed_json(source, "The workspace"), parsed_json(patches, "The patch set")
    if (found := patch_set_of(parsed, name, whole)) is None:
        raise InputError(f"{name} is one patch, and no patch set. Use Workspace(source, patch=...).")
    if unknown := set(choices) - {"start", "limits", "fixed"}:
        raise InputError(f"exclusion takes no {listed(sorted(unknown))}.")
    names = (
        [patch.metadata.name for patch in found.patches]
        if signals is None
        else [signals]
        if isinstance(signals, str)
        else signals
    )
    if not (chosen := [chosen_patch(found, one) for one in names]):
        raise InputError("signals is empty.")
    options = {
        "toys": toys if toys is None else count_of("toys", toys, TOYS, 0),
        "rng": seeds_of(0 if rng is None else rng, 1)[0],
    }
    spans, wanted = [(k, k + 1) for k in range(len(chosen))], (cls, upper_limit)
    [rows] = run_chunks(
        _test, spans, lambda k: (whole, chosen[k], measurement, wanted, choices, options), "Signals", executor, False
    )
    if failed := [row for row in rows if row.best is None]:
        message = f"{len(failed)} of {len(rows)} signals could not be tested. {failed[0].name}: {failed[0].note}"
        if len(failed) == len(rows):
            raise InputError(message)
        warnings.warn(message, FitWarning, stacklevel=2)
    return Exclusion(tuple(found.metadata.labels), tuple(rows))
