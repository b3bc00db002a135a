"""A workspace is drawn as a panel for each region, or as one panel with all its regions side by side."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.panels.counts import ShownBins
from keenfit.costs.panels.records import Line, Panel
from keenfit.costs.workspace.term import Region, WorkspaceTerm
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_MOST_APART = 6  # more panels than this would each be too small to read
_MOST_SAMPLES = 10  # a legend has no room for more
_TINY = 1e-300  # it keeps a sample's share of an empty bin finite
# The axis is logarithmic if the highest bin is so many times the bin at this quantile, which would else be invisible.
_WIDE_RANGE = 50
_LOW_QUANTILE = 0.2


class _Fitted(NamedTuple):
    """These arrays run over the bins of all regions."""

    means: Array
    band: Array
    samples: dict[str, Array]  # in the order in which they deserve a place in the legend


def workspace_panels(term: WorkspaceTerm, estimate: Estimate) -> list[Panel]:
    """Return the panels of all regions, or of the one that the term shows."""
    fitted = _fitted(term, estimate)
    regions = [term.shown] if term.shown else term.regions
    if len(regions) <= _MOST_APART and all(region.bins > 1 for region in regions):
        return [_panel(term, fitted, [region]) for region in regions]
    return [_panel(term, fitted, regions)]


def _fitted(term: WorkspaceTerm, estimate: Estimate) -> _Fitted:
    """Return the prediction after the fit. Signals come first, and then the samples that matter most in some bin."""
    [cells], [means], [slopes] = term.tables.slopes(estimate.values[None], term.nominal)
    samples: dict[str, Array] = {}
    for (region, name), own in zip(term.samples, np.split(cells, term.tables.first_cells[1:-1]), strict=True):
        samples.setdefault(name, np.zeros(len(means)))[region.span] = own
    largest_shares = {name: (own / np.maximum(means, _TINY)).max() for name, own in samples.items()}
    names = sorted(samples, key=lambda name: (name not in term.signals, -largest_shares[name]))
    band = estimate.error_of(term.tables.spread(slopes).T)
    return _Fitted(means, band, {name: samples[name] for name in names})


def _stack(samples: dict[str, Array], span: slice, signals: Collection[str]) -> dict[str, Array]:
    """Return the samples in some bins, in the order of their layers. Those that the legend cannot hold are summed."""
    present = [name for name, own in samples.items() if own[span].any()]
    count = len(present) if len(present) <= _MOST_SAMPLES else _MOST_SAMPLES - 1

    def layer(name: str) -> float:
        return -np.inf if name in signals else abs(samples[name]).sum()  # signals first, and then rising in size

    stack = {name: samples[name][span] for name in sorted(present[:count], key=layer)}
    if present[count:]:
        stack["others"] = np.sum([samples[name][span] for name in present[count:]], axis=0)
    return stack


def _panel(term: WorkspaceTerm, fitted: _Fitted, regions: Sequence[Region]) -> Panel:
    """Return the panel of one region, or of several that follow each other."""
    span = slice(regions[0].first, regions[-1].span.stop)
    means = fitted.means[span]
    lows = np.arange(len(means)) - 0.5
    shown = ShownBins(lows, lows + 1, term.counts[span], None, np.maximum(means, 0))
    stack = {name: shown.stairs(own) for name, own in _stack(fitted.samples, span, term.signals).items()}
    is_single = len(regions) == 1
    sections = tuple((region.name, region.first - 0.5, region.span.stop - 0.5) for region in regions)
    return Panel(
        "bin" if is_single else "",
        "Events",
        (term.poi,) if term.poi else (),
        shown.dots(),
        Line(shown.outline(), shown.stairs(means), shown.stairs(fitted.band[span]), stack),
        shown.pulls(),
        title=regions[0].name if is_single else "",
        counts=True,
        stacked=True,
        sections=() if is_single else sections,
        logy=bool(means.max() > _WIDE_RANGE * max(np.quantile(means, _LOW_QUANTILE), 1)),
    )
