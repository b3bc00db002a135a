"""These functions judge whether templates cover the data, and whether enough simulated events stand behind them."""

from __future__ import annotations

import numpy as np

from keenfit.costs.templates.template_set import TemplateSet
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed

_SPARSE = 0.03  # above this sum of the templates' sparseness, the curvature understates the errors
_NEGLECTED = 0.25  # above this yield for each simulated event, taking a template as exact hides a real error


def named_bins(bins: Array) -> str:
    """Return "bin 3", or "bins 3 and 4"."""
    noun = "bins" if len(bins) > 1 else "bin"
    return f"{noun} {listed(bins.tolist())}"


def uncovered_data(templates: TemplateSet, counts: Array, kept: Array, *, is_shared: bool) -> list[Finding]:
    """Return the finding for data in bins where every template is empty. ``kept`` has the user's index of each bin."""
    places = np.flatnonzero(~templates.covered & (counts != 0))
    if not places.size:
        return []
    treatment = (
        "They are shared in proportion to the yields" if is_shared else "The simulation is taken to have missed them"
    )
    message = (
        f"Every template is empty in {named_bins(kept[places])}, where the data has {counts[places].sum():g} events."
        f" {treatment}. Add the missing process, simulate more events, or merge bins."
    )
    return [Finding("empty-templates", message, points=tuple(kept[places].tolist()))]


def are_sparse(templates: TemplateSet, totals: Array) -> Array:
    """Return for each row of the fitted totals whether the templates are too sparse for errors from the curvature."""
    return np.asarray(templates.sparseness(totals).sum(axis=1) > _SPARSE)


def sparse_templates(templates: TemplateSet, totals: Array, *, are_parameters: bool) -> list[Finding]:
    """Return the finding for templates whose errors are counted, but need a bootstrap. It names the main culprits."""
    if not are_sparse(templates, totals[None])[0]:
        return []
    [sparseness] = templates.sparseness(totals[None])
    is_culprit = sparseness >= min(_SPARSE / 2, sparseness.max())
    advice = (
        "The curvature understates the errors here, so they come from a bootstrap. Simulate more events, or merge bins."
    )
    return _few_events(templates, is_culprit, advice, are_parameters)


def neglected_templates(templates: TemplateSet, yields: Array) -> list[Finding]:
    """Return the finding for templates that are taken as exact, although their errors matter."""
    matters = abs(yields) / templates.effective_events > _NEGLECTED
    advice = "Its error is not in the result: use the default method, or bootstrap(resample='templates')."
    return _few_events(templates, matters, advice, True)


def _few_events(templates: TemplateSet, are_few: Array, advice: str, are_parameters: bool) -> list[Finding]:
    """Return the finding that names these templates, if there are any. Their names may be those of parameters too."""
    if not are_few.any():
        return []
    events = templates.effective_events
    sizes = {templates.names[k]: events[k] for k in np.flatnonzero(are_few)}
    described = listed(f"{name} has {size:.0f}" for name, size in sizes.items())
    message = f"Few effective events stand behind a template: {described}. {advice}"
    return [Finding("sparse-template", message, tuple(sizes) if are_parameters else ())]


def common_to_rows(templates: TemplateSet, totals: Array) -> list[str]:
    """Return the templates that all rows share, if their statistical errors matter beside all the rows' data."""
    # Each row counts the error of its own yield, but not how that goes together with the other rows' errors.
    shares = abs(totals) / templates.effective_events
    neglected = shares.sum(axis=0) - shares.max(axis=0)
    rows = zip(templates.names, templates.contents, neglected, strict=True)
    return [name for name, contents, share in rows if contents.ndim == 1 and share > _NEGLECTED]
