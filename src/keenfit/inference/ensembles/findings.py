"""The findings of an ensemble, counted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.errors import InputError
from keenfit.inference.assessment.chances import ALARM
from keenfit.inference.assessment.summary import findings_of
from keenfit.inference.ensembles.studies import Study

# Residuals and profiles take another pass over each row, so only this many rows get them: fewer if they are slow.
_MOST_LOOKED_AT, _MOST_CALLED, _POINTS_LOOKED_AT = 200, 12, 1_000_000


class Count(NamedTuple):
    """The rows that have a finding, ``among`` so many that were looked at."""

    code: str
    rows: list[int]
    among: int


def count_findings(study: Study) -> list[Count]:
    """The commonest first."""
    total, quick, slow = len(study.outcomes.codes), dict[str, list[int]](), dict[str, list[int]]()
    for k, codes in enumerate(study.outcomes.codes.tolist()):
        for code in codes:
            quick.setdefault(code, []).append(k)
    looked_at = rows_to_look_at(study)
    for k in looked_at:
        try:
            codes = {finding.code for finding in findings_of(study.rows.fit(k))}  # type: ignore[union-attr]
        except InputError:  # the user's arrays or functions have changed since
            break
        for code in sorted(codes - set(quick)):
            slow.setdefault(code, []).append(k)
    counts = [Count(code, rows, total) for code, rows in quick.items()]
    counts += [Count(code, rows, len(looked_at)) for code, rows in slow.items()]
    return sorted(counts, key=lambda count: -len(count.rows) / count.among)


def rows_to_look_at(study: Study) -> list[int]:
    if study.kind != "fits" or study.rows is None:
        return []
    cost, total = study.rows.cost, len(study.outcomes.valid)
    most = min(
        _MOST_LOOKED_AT if cost.likelihood.compiled else _MOST_CALLED, _POINTS_LOOKED_AT // (cost.extent.size + 1)
    )
    return list(np.linspace(0, total - 1, min(max(most, 1), total)).round().astype(int).tolist())


def poor_rows(study: Study) -> list[int]:
    """The rows that fit badly, if they are more than chance would give."""
    rows = [k for k, codes in enumerate(study.outcomes.codes.tolist()) if "poor-fit" in codes]
    if not rows:
        return rows
    from scipy.special import gammainc

    return rows if gammainc(len(rows), ALARM * len(study.outcomes.codes)) < ALARM else []
