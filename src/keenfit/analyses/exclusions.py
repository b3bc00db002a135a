"""The function that tests every signal of a patch set on its workspace."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.analyses.fitting import fit
from keenfit.analyses.workspace import chosen_patch
from keenfit.costs.cost import Cost
from keenfit.costs.workspace.modifiers import term_of
from keenfit.costs.workspace.schema import Patch
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, FitWarning, InputError, listed, warn
from keenfit.files.workspaces import parsed_json, patch_set_of, patched, specification_of
from keenfit.inference.ensembles.batches import run_chunks, seeds_of
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.results.exclusion import Exclusion
from keenfit.results.result import Result, chosen_names, record_of


class Tests(NamedTuple):
    """The tests that are wanted of a signal, with the arguments that both take."""

    cls: bool
    upper_limit: bool
    options: Mapping[str, Any]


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
    workspace, _ = parsed_json(source, "The workspace")
    parsed, name = parsed_json(patches, "The patch set")
    patch_set = patch_set_of(parsed, name, workspace)
    if patch_set is None:
        raise InputError(f"{name} is one patch, and no patch set. Use Workspace(source, patch=...).")
    unknown = set(choices) - {"start", "limits", "fixed"}
    if unknown:
        raise InputError(f"exclusion takes no {listed(sorted(unknown))}.")
    names = chosen_names(signals, [patch.metadata.name for patch in patch_set.patches])
    chosen = [chosen_patch(patch_set, signal) for signal in names]
    if not chosen:
        raise InputError("signals is empty.")
    toys = None if toys is None else count_of("toys", toys, TOYS, 0)
    [seed] = seeds_of(0 if rng is None else rng, 1)
    tests = Tests(cls, upper_limit, {"toys": toys, "rng": seed})

    def arguments(number: int) -> tuple[Any, ...]:
        return workspace, chosen[number], measurement, choices, tests

    spans = [(number, number + 1) for number in range(len(chosen))]
    [rows] = run_chunks(_test_patch, spans, arguments, "Signals", executor, threaded=False)
    _report_failures(rows)
    return Exclusion(tuple(patch_set.metadata.labels), tuple(rows))


def tested(result: Result, poi: str, tests: Tests) -> SignalTest:
    """Return the tests of a fit's parameter of interest, with the warnings of the fit and the tests as their note."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        cls = result.cls(poi, **tests.options) if tests.cls else None
        limit = result.upper_limit(poi, **tests.options) if tests.upper_limit else None
    notes = [finding.message for finding in record_of(result).warnings()]
    notes += [str(warning.message) for warning in caught if warning.category is FitWarning]
    return SignalTest("", (), (result.values[poi], result.errors[poi]), cls, limit, " ".join(notes))


def _test_patch(workspace: Any, patch: Patch, measurement: str | None, choices: Any, tests: Tests) -> tuple[Array]:
    """Return the tests of one signal, or the reason why it has none, as a chunk of one row."""
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            specification = specification_of(patched(workspace, patch.patch, "The patch"), "The patched workspace")
            term = term_of(specification, measurement)
            if term.poi is None:
                raise InputError("The measurement's parameter of interest is in no sample.")
            row = tested(fit(Cost(term), **choices), term.poi, tests)
    except (InputError, FitError) as error:
        row = SignalTest("", (), None, None, None, str(error))
    chunk = np.empty(1, dtype=object)
    chunk[0] = row._replace(name=patch.metadata.name, coordinates=tuple(patch.metadata.values))
    return (chunk,)


def _report_failures(rows: Sequence[SignalTest]) -> None:
    """Warn if some signals could not be tested, and raise if none could."""
    failed = [row for row in rows if row.best is None]
    if not failed:
        return
    message = f"{len(failed)} of {len(rows)} signals could not be tested. {failed[0].name}: {failed[0].note}"
    if len(failed) == len(rows):
        raise InputError(message)
    warn(message)
