"""The panels of a workspace: one for each region, or all its regions side by side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.costs.panels.counts import ShownBins
from keenfit.costs.panels.records import Line, Panel
from keenfit.costs.workspace.term import Region, WorkspaceTerm
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_MOST_APART = 6  # regions
_MOST_SAMPLES = 10  # in a legend


def workspace_panels(term: WorkspaceTerm, estimate: Estimate) -> list[Panel]:
    cells, means, slopes = term.with_gradient(estimate.values)
    band, samples = estimate.error_of(slopes), dict[str, Array]()
    owners = [(region, name) for region in term.regions for name in region.samples]
    for (region, name), own in zip(owners, np.split(cells, term.tables.first_cells[1:-1]), strict=True):
        samples.setdefault(name, np.zeros(len(means)))[region.span] = own
    # The signal lies on top, and the largest background at the bottom.
    shares = {name: float((own / np.maximum(means, 1e-300)).max()) for name, own in samples.items()}
    rank = {name: np.inf if name in term.signals else -abs(own).sum() for name, own in samples.items()}
    kept = sorted(samples, key=lambda name: (name not in term.signals, -shares[name]))

    def panel(regions: Sequence[Region]) -> Panel:
        span = slice(regions[0].first, regions[-1].span.stop)
        lows = np.arange(span.stop - span.start) - 0.5
        shown = ShownBins(lows, lows + 1, term.counts[span], None, np.maximum(means[span], 0))
        names = [name for name in kept if samples[name][span].any()]
        count = len(names) if len(names) <= _MOST_SAMPLES else _MOST_SAMPLES - 1
        stack = {
            name: shown.stairs(samples[name][span]) for name in sorted(names[:count], key=lambda name: -rank[name])
        }
        if names[count:]:
            stack["others"] = shown.stairs(sum(samples[name][span] for name in names[count:]))  # type: ignore[arg-type]
        return Panel(
            "" if regions[1:] else "bin",
            "Events",
            (term.poi,) if term.poi else (),
            shown.dots(),
            Line(shown.outline(), shown.stairs(means[span]), shown.stairs(band[span]), stack),
            shown.pulls(),
            title="" if regions[1:] else regions[0].name,
            counts=True,
            stacked=True,
            sections=tuple((one.name, one.first - 0.5, one.span.stop - 0.5) for one in regions if regions[1:]),
            logy=bool(means[span].max() > 50 * max(np.quantile(means[span], 0.2), 1)),
        )

    regions = [term.shown] if term.shown else term.regions
    is_apart = len(regions) <= _MOST_APART and min(region.bins for region in regions) > 1
    return [panel([region]) for region in regions] if is_apart else [panel(regions)]
