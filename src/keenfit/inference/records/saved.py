"""A saved record has the numbers and the models of a fit, but no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Curve, Quality
from keenfit.inference.records.record import Record, Saved


class SavedRecord(Record):
    """This is the record of a result that was saved or pickled."""

    has_data = False

    def __init__(self, saved: Saved) -> None:
        summary = saved.summary
        self._saved = saved
        self.summary = summary
        self.estimate = summary.estimate
        self.valid = summary.valid
        self.fmin = summary.fmin
        self.intervals = dict(saved.intervals)
        self.blind_names = frozenset(name for name, state in summary.states.items() if state == "blind")

    @property
    def goodness(self) -> Quality:
        return self.summary.quality

    @property
    def pvalue(self) -> float | None:
        return self.summary.quality.pvalue

    @property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        return self.summary.fractions

    @property
    def curves(self) -> Sequence[Curve | None]:
        return self._saved.curves

    @property
    def labels(self) -> Sequence[str]:
        return self._saved.labels

    def pulls(self) -> Array | None:
        if not self._saved.pulls_left_out:
            return self._saved.pulls
        if self.blind_names:
            raise InputError("A blind result is saved without its pulls. Fit again.")
        raise _needs_data("pulls")

    def saved(self) -> Saved:
        return self._saved._replace(summary=self.summary)

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        raise _needs_data(what)


def _needs_data(what: str) -> InputError:
    return InputError(
        f"{what} needs the data, which a saved result does not hold. Fit again, with start=result.values."
    )
