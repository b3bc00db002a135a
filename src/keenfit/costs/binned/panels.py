"""The panels of a binned fit."""

from __future__ import annotations

from keenfit.costs.binned.term import BinsTerm
from keenfit.costs.panels.counts import density_panel, sum_over_others
from keenfit.costs.panels.records import Panel
from keenfit.solve.estimate import Estimate


def bin_panels(term: BinsTerm, estimate: Estimate, logx: bool) -> list[Panel]:
    columns = term.inputs.columns
    contents = columns["counts"], columns.get("variances"), term.bin_means(estimate.values[None])[0]
    return [
        density_panel(term, estimate, k, sum_over_others(columns[f"low{k}"], columns[f"high{k}"], *contents)[0], logx)
        for k in range(len(term.axes))
    ]
