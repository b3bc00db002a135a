"""Blind parameters. The fit itself is the ordinary one; all that leaves it is shifted by a hidden offset."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from keenfit.costs.experiment import Experiment, Prior
from keenfit.costs.term import Term
from keenfit.costs.yields import yield_fractions
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding, InputError, listed, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.censorship import Censor
from keenfit.inference.estimate import Curve, Quality, Summary
from keenfit.inference.records import Record, Saved, Untrusted
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.profiles import ProfilePoints

T = TypeVar("T")
Request = dict[str, tuple[str, float | None]]  # the phrase, and the size if it was given
_USUAL_ERRORS = 1e-7, 0.5  # for which the size is 1; so wide that the variants of one analysis share their offset
_SAME_NUMBER = 1e-11  # relative; above the rounding of a model, and too narrow to be met by chance
_TELLING = ("significance", "upper_limit", "cls")  # they say how far a parameter is from 0
_WITHOUT_VALUES = frozenset(
    [
        "poor-fit",
        "too-good",
        "simulation-error",
        "whole-numbers",
        "per-category",
        "given-differs",
        "no-dof",
    ]
)
# Less the other yields, the number of events is the blind one.
_COUNT = re.compile(r"(?<= on )(?:up to )?[\d,]+ (?=(?:weighted )?events)| with -?\d[\d,.e+-]* (?:weighted )?events")


def request_of(blind: Any, names: Sequence[str], fixed: Any) -> Request:
    if not isinstance(blind, Mapping):
        raise InputError("blind maps each parameter to a phrase, such as {'A': 'any words that you keep to yourself'}.")
    request: Request = {}
    for name, value in blind.items():
        if name not in names:
            raise InputError(f"blind names {name!r}, which is not a parameter. {suggest(name, names)}")
        if isinstance(fixed, Mapping) and fixed.get(name) is not None:
            raise InputError(f"{name} is fixed, so its blind value would give the offset away. Leave it out of blind.")
        phrase, size = value if isinstance(value, tuple | list) and len(value) == 2 else (value, None)
        if not (
            isinstance(phrase, str)
            and phrase
            and (size is None or (isinstance(size, int | float) and 0 < size < math.inf))
        ):
            raise InputError(
                f"blind needs a phrase for {name}, or (phrase, size) with the greatest size of the offset."
            )
        request[name] = phrase, size
    return request


def _size_for(error: float) -> float:
    """A power of 1,000 that is at least twice the error."""
    low, high = _USUAL_ERRORS
    if not 0 < error < math.inf or low <= error <= high:
        return 1.0
    return float(1000.0 ** math.ceil(math.log(error / high, 1000)))


class Blinding(NamedTuple):
    offsets: Mapping[str, float]
    sizes: Mapping[str, float]  # which are no secret

    @classmethod
    def of(cls, request: Request, names: Sequence[str], errors: Array) -> Blinding:
        """``errors`` may have a row for each of many fits. The parameters of a global fit's sets share one offset."""
        offsets, sizes = dict[str, float](), dict[str, float]()
        families = np.array([name if name in request else name.rpartition("[")[0] for name in names])
        for name, (phrase, size) in request.items():
            own = errors[..., families == name]
            own = own[np.isfinite(own)]
            sizes[name] = size or _size_for(float(np.median(own)) if own.size else math.nan)
            # An offset far larger than its parameter can be read off, so it must say nothing of those of other sizes.
            seed = phrase if sizes[name] == 1 else f"{phrase}, up to {sizes[name]:g}"
            share = int.from_bytes(hashlib.sha256(seed.encode(errors="surrogatepass")).digest()[:8]) / 2**63 - 1
            offsets |= {names[k]: share * sizes[name] for k in np.flatnonzero(families == name).tolist()}
        return cls(offsets, sizes)

    def __repr__(self) -> str:
        return f"<blinding of {listed(self.sizes)}>"

    def shifts(self, names: Sequence[str]) -> Array:
        return np.array([self.offsets.get(name, 0.0) for name in names])

    def estimate(self, estimate: Estimate) -> Estimate:
        return estimate._replace(values=estimate.values + self.shifts(estimate.names))

    def without(self, names: Sequence[str]) -> Blinding:
        offsets, sizes = ({name: value for name, value in own.items() if name not in names} for own in self)
        return Blinding(offsets, sizes)

    @staticmethod
    def title(title: str) -> str:
        return _COUNT.sub("", title)

    def notice(self) -> Finding:
        shifted = listed(f"{name} (by up to ±{size:g})" for name, size in self.sizes.items())
        return Finding(
            "blind",
            f"A hidden offset shifts {shifted}. Fits with the same phrase and size have the same offset.",
            tuple(self.sizes),
        )


class BlindRecord(Record):
    has_data = True

    def __init__(self, inner: Record, blinding: Blinding) -> None:
        self._inner, self.blinding, self.intervals = inner, blinding, {}
        self.estimate, self.valid, self.fmin = blinding.estimate(inner.estimate), inner.valid, inner.fmin
        self.censor = Censor(inner.estimate.names, blinding.offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is a saved file too."""
        return Record, (self.saved(),)

    def __deepcopy__(self, memo: Any) -> BlindRecord:
        return self

    def described(self, **changes: Any) -> BlindRecord:
        twin = BlindRecord(self._inner, self.blinding)
        twin.summary, twin.intervals = replace(self.summary, **changes), self.intervals
        return twin

    @property
    def true_estimate(self) -> Estimate:
        return self._inner.estimate

    def _findings(self, findings: Sequence[Finding]) -> list[Finding]:
        return [self._censored(one) for one in findings]

    def _censored(self, finding: Finding) -> Finding:
        """Return the finding without what could show a blind value."""
        own = tuple(name for name in finding.parameters if name in self.blinding.offsets)
        # An interval that ends on a limit reaches down by the true distance from that limit.
        if own and finding.code in ("at-limit", "asymmetric"):
            names = finding.parameters if finding.code == "asymmetric" else own
            message = f"The symmetric error of {listed(names)} misleads. Quote interval() instead."
            return Finding("asymmetric", message, names)
        if finding.code == "vanished" and self._moves_yields:  # it would say that a yield is 0
            message = f"The symmetric error of {listed(finding.parameters)} misleads. Quote interval() instead."
            return Finding("asymmetric", message, finding.parameters)
        counts_no_yield = finding.code == "dropped" and not self._moves_yields
        if finding.code in (*_WITHOUT_VALUES, "asymmetric") or counts_no_yield:
            return finding
        return finding._replace(message=self.censor.text(finding.message))

    @lazy
    def summary(self) -> Summary:
        own, hidden = self._inner.summary, self.blinding.offsets
        return replace(
            own,
            estimate=self.estimate,
            title=self.blinding.title(own.title),
            findings=(*self._findings(own.findings), self.blinding.notice()),
            states={**own.states, **dict.fromkeys(hidden, "blind")},
            fractions=self.fractions,
            priors={name: prior for name, prior in own.priors.items() if name not in hidden},
        )

    @property
    def blind_names(self) -> Collection[str]:
        names: Collection[str] = self.blinding.offsets.keys()
        return names

    @lazy
    def _moves_yields(self) -> bool:
        fit = self._inner.fit("fractions", reads=False, calls=False)
        known = fit.cost.structure
        if not self.blinding.offsets.keys().isdisjoint([*known.yields, *(fit.cost.names[k] for k in known.amplitudes)]):
            return True
        jets = yield_fractions(fit.cost, fit.values) if fit.solution.started else {}
        is_blind = self.blinding.shifts(fit.cost.names) != 0
        scales = np.nan_to_num(fit.estimate.errors, nan=1, posinf=1)
        return any((abs(jet[1:] * scales)[is_blind] > 1e-10).any() for jet in jets.values())

    @property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        return {} if self._moves_yields else self._inner.fractions

    @property
    def goodness(self) -> Fit | Quality:
        return self._inner.goodness

    @property
    def pvalue(self) -> float | None:
        return self._inner.pvalue

    @property
    def curves(self) -> Sequence[Curve | None]:
        return self._inner.curves

    @property
    def labels(self) -> Sequence[str]:
        return self._inner.labels

    @property
    def main_names(self) -> Sequence[str]:
        return self._inner.main_names

    def pulls(self) -> Array | None:
        """That of a constraint on a blind parameter would show it."""
        if (pulls := self._inner.pulls()) is None or self.estimate.blocks is not None:
            return pulls
        fit = self._inner.fit("pulls")
        moved, hidden = fit.values + self.blinding.shifts(fit.cost.names), []
        for term, places in fit.cost.having(Experiment):
            own = np.asarray(term.pulls(fit.values[places]))
            hidden.append(term.pulls(moved[places]) != own if isinstance(term, Prior) else np.zeros(len(own), bool))
        return np.where(np.concatenate(hidden), np.nan, pulls)

    def part(self, number: int) -> tuple[Term, Array]:
        return self._inner.part(number)

    def plotted(self) -> Sequence[int]:
        return self._inner.plotted()

    def title_of(self, number: int) -> str:
        return self._inner.title_of(number)

    def warnings(self) -> list[Finding]:
        return self._findings(self._inner.warnings())

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        return self._inner.fit(what, reads=reads, calls=calls)

    def saved(self) -> Saved:
        """A model would need the true values, and the pull of a constraint would show one."""
        is_blind = self.blinding.shifts(self.estimate.names) != 0
        curves = [None if one is None or is_blind[one.places].any() else one for one in self.curves]
        return Saved(self.summary, curves, self.labels, self.intervals, None, True)

    def _guarded(self, job: Callable[[], T]) -> T:
        try:
            return job()
        except Untrusted as failure:
            raise Untrusted(failure.message, BlindRecord(failure.record, self.blinding)) from None

    def build_on(self, what: str, job: Callable[[Fit], T], names: Sequence[str] = ()) -> T:
        if what in _TELLING and (own := [name for name in names if name in self.blinding.offsets]):
            raise InputError(f"{what} would show the true value of {own[0]}, which is blind.")
        if what in ("sweights", "integral") and self._moves_yields:
            raise InputError(f"{what} would show a yield that is blind.")
        return self._guarded(lambda: self._inner.build_on(what, job, names))

    def screened(self, what: str, numbers: Any) -> None:
        places = np.flatnonzero([name in self.blind_names for name in self.estimate.names])
        truths = self.true_estimate.values[places]
        found = np.sort(np.ravel(getattr(numbers, "magnitude", np.asarray(numbers))))
        room = _SAME_NUMBER * abs(truths)
        # A value of 0 is passed over, since a curve may vanish for any reason.
        is_shown = np.searchsorted(found, truths - room, "right") < np.searchsorted(found, truths + room, "left")
        if is_shown.any():
            name = self.estimate.names[places[is_shown.argmax()]]
            raise InputError(f"{what} would show the true value of {name}, which is blind. To see the fit, use plot().")

    def offset(self, name: str) -> float:
        return float(self.blinding.offsets.get(name, 0.0))

    def profile(self, name: str, points: Array | int, sigmas: float) -> ProfilePoints:
        offset = self.offset(name)
        scan = self._guarded(
            lambda: self._inner.profile(name, points if isinstance(points, int) else points - offset, sigmas)
        )
        return scan._replace(
            points=scan.points + offset, best=scan.best + offset, values=scan.values + self.blinding.shifts(scan.names)
        )

    def intervals_of(self, names: Sequence[str], cl: float | None) -> dict[str, tuple[float, float]]:
        found = self._guarded(lambda: self._inner.intervals_of(names, cl))
        shifted = {name: (low + self.offset(name), high + self.offset(name)) for name, (low, high) in found.items()}
        self.intervals.update(shifted if cl is None else {})
        return shifted
