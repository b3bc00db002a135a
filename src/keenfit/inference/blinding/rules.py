"""The rules by which answers pass the gate of a blind fit: one for each kind of answer.

A rule takes the gate and the true answer. It returns the answer with its values shifted, or without what would give a
value away; or it refuses. A rule that needs to know more about the fit asks the gate too.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keenfit.costs.experiment import Experiment, Prior
from keenfit.costs.yields import yield_fractions
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError, listed
from keenfit.inference.blinding.gate import Gate, Rule
from keenfit.inference.estimate import Intervals, Summary
from keenfit.inference.records.record import Record, Saved
from keenfit.inference.records.saved import SavedRecord
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.inference.ensembles.findings import Count
    from keenfit.inference.ensembles.studies import Study
    from keenfit.inference.posterior.draws import Draws
    from keenfit.inference.regions.minima import MinimaTable
    from keenfit.inference.uncertainty.impacts import Impact
    from keenfit.inference.uncertainty.profiles import ProfilePoints

T = TypeVar("T")

# Two numbers that agree to this share are the same. It is above a model's rounding, and too narrow to be met by chance.
_SAME_NUMBER = 1e-11
# A fraction that a parameter's error moves by less than this does not depend on it, but for rounding.
_NO_EFFECT = 1e-10
# The messages of these findings keep their numbers, which say nothing of any parameter. All others lose theirs.
_CODES_WITHOUT_VALUES = (
    "poor-fit",
    "too-good",
    "simulation-error",
    "whole-numbers",
    "per-category",
    "given-differs",
    "no-dof",
    "asymmetric",
)
# These findings say by their code alone where a value is, so they are reported as "asymmetric".
_CODES_THAT_TELL = ("at-limit", "vanished")
_COUNT_OF_EVENTS = r"(?<= on )(?:up to )?[\d,]+ (?=(?:weighted )?events)| with -?\d[\d,.e+-]* (?:weighted )?events"
_NAME = r"\w+(?:\[\d+\])?"


def unchanged(gate: Gate[Any], answer: T) -> T:
    """Pass an answer that says nothing of where a parameter lies, such as an error, a χ² or another gate."""
    return answer


# Values are shifted.


def shifted_estimate(gate: Gate[Any], estimate: Estimate) -> Estimate:
    """Shift the best values."""
    return estimate._replace(values=estimate.values + gate.blinding.offsets_of(estimate.names))


def shifted_intervals(gate: Gate[Any], intervals: Intervals) -> Intervals:
    """Shift the ends of each parameter's interval, and of its pieces."""
    offset_of = gate.blinding.offset_of
    return {name: interval.with_each_end(partial(add, offset_of(name))) for name, interval in intervals.items()}


def shifted_profile(gate: Gate[Any], profile: ProfilePoints) -> ProfilePoints:
    """Shift the points of a profile, and the other parameters' values along it."""
    offset = gate.blinding.offset_of(profile.name)
    values = profile.values + gate.blinding.offsets_of(profile.names)
    return profile._replace(points=profile.points + offset, best=profile.best + offset, values=values)


def shifted_draws(gate: Gate[Any], draws: Draws) -> Draws:
    """Shift the chains of a posterior."""
    return draws._replace(chains=draws.chains + gate.blinding.offsets_of(draws.names))


def shifted_loops(names: Sequence[str]) -> Rule[list[Array]]:
    """Return the rule that shifts the loops of a contour, which have a column for each of these parameters."""
    return lambda gate, loops: [loop + gate.blinding.offsets_of(names) for loop in loops]


def shifted_minima(names: Sequence[str]) -> Rule[MinimaTable]:
    """Return the rule that shifts the values at each minimum."""

    def rule(gate: Gate[Record], table: MinimaTable) -> MinimaTable:
        return table._replace(values=table.values + gate.blinding.offsets_of(names))

    return rule


def shifted_summary(gate: Gate[Record], summary: Summary) -> Summary:
    """Shift the values of a summary, and take out all else that would show one."""
    blind = gate.blinding.offsets
    return replace(
        summary,
        title=_without_count(summary.title),
        estimate=shifted_estimate(gate, summary.estimate),
        findings=(*censored_findings(gate, summary.findings), _notice(gate)),
        states=_shown_states(gate, summary),
        fractions=fractions_of_open_yields(gate, summary.fractions),
        intervals=shifted_intervals(gate, summary.intervals),
        # Where such an interval ends on a limit, it shows how far the true value is from that limit.
        skewed_intervals={name: ends for name, ends in summary.skewed_intervals.items() if name not in blind},
        priors={name: prior for name, prior in summary.priors.items() if name not in blind},
    )


def shifted_record(gate: Gate[Record], record: Record) -> Record:
    """Reduce a record to what may be written to a file.

    A model with a blind parameter is left out, since it needs the true value. So are the pulls, since the pull of a
    constraint would show one.
    """
    is_blind = gate.blinding.offsets_of(record.estimate.names) != 0
    curves = [None if curve is None or is_blind[curve.places].any() else curve for curve in record.curves]
    summary = shifted_summary(gate, record.summary)
    intervals = shifted_intervals(gate, record.intervals)
    return SavedRecord(Saved(summary, curves, record.labels, intervals, pulls=None, pulls_left_out=True))


def shifted_study(gate: Gate[Study], study: Study) -> Study:
    """Shift the values of many fits, and leave out the rows from which the true fits could be made again."""
    codes = study.outcomes.codes.copy()
    for row, own in enumerate(codes.tolist()):
        codes[row] = tuple(dict.fromkeys(map(_shown_code, own)))
    values = study.outcomes.values + gate.blinding.offsets_of(study.names)
    return replace(
        study,
        title=f"{_without_count(study.title)}, with {listed(gate.blinding.sizes)} blind",
        outcomes=study.outcomes._replace(values=values, codes=codes),
        origin=study.origin and shifted_estimate(gate, study.origin),
        rows=None,
        blind_names=tuple(gate.blinding.offsets),
    )


def gate_for_study(gate: Gate[Record], study: Study, revealed: Collection[str]) -> Gate[Study]:
    """Return the gate for a fit's toys or replicas.

    The ``revealed`` parameters have a truth that the user chose. Beside it a shifted value would show the offset.
    """
    if not gate.blinding.offsets:
        return Gate(study)
    study = replace(study, title=_without_count(study.title))
    blinding = gate.blinding.without(revealed)
    if blinding.offsets.keys().isdisjoint(study.names):
        return Gate(study)
    return Gate(study, blinding)


# What would give a value away is taken out.


def censored_findings(gate: Gate[Record], findings: Sequence[Finding]) -> Sequence[Finding]:
    """Take out of each finding what could show a blind value."""
    return [_censored_finding(gate, finding) for finding in findings]


def _censored_finding(gate: Gate[Record], finding: Finding) -> Finding:
    if finding.code in ("at-limit", "asymmetric") and _names_a_blind_one(gate, finding):
        # An interval that ends on a limit reaches down by the true distance from that limit.
        return _only_asymmetric(finding.parameters)
    if finding.code == "vanished" and _has_blind_yield(gate):
        return _only_asymmetric(finding.parameters)
    if finding.code in _CODES_WITHOUT_VALUES or (finding.code == "dropped" and not _has_blind_yield(gate)):
        return finding
    return finding._replace(message=gate.blinding.censor.text(finding.message))


def _names_a_blind_one(gate: Gate[Record], finding: Finding) -> bool:
    return any(name in gate.blind_names for name in finding.parameters)


def _shown_states(gate: Gate[Record], summary: Summary) -> dict[str, str]:
    """Return the parameters' states. On a limit that it shares with a blind one, such as of a - b, b would show a."""
    on_limits = [finding for finding in summary.findings if finding.code == "at-limit"]
    tied = {name for finding in on_limits if _names_a_blind_one(gate, finding) for name in finding.parameters}
    states = {name: state for name, state in summary.states.items() if name not in tied}
    return states | dict.fromkeys(gate.blind_names, "blind")


def _only_asymmetric(names: tuple[str, ...]) -> Finding:
    """Return a finding that warns of these parameters' errors, and does not say why."""
    return Finding("asymmetric", f"The symmetric error of {listed(names)} misleads. Quote interval() instead.", names)


def _notice(gate: Gate[Any]) -> Finding:
    """Return the finding that says which parameters are blind."""
    sizes = gate.blinding.sizes
    shifted = listed(f"{name} (by up to ±{size:g})" for name, size in sizes.items())
    message = f"A hidden offset shifts {shifted}. Fits with the same phrase and size have the same offset."
    return Finding("blind", message, tuple(sizes))


def _shown_code(code: str) -> str:
    return "asymmetric" if code in _CODES_THAT_TELL else code


def censored_counts(gate: Gate[Study], counts: list[Count]) -> list[Count]:
    """Count the findings of many fits under the codes that may be shown."""
    merged: dict[str, Count] = {}
    # Counts among all the rows come first, and are not mixed with those among a few.
    for count in sorted(counts, key=lambda count: -count.among):
        code = _shown_code(count.code)
        known = merged.setdefault(code, count._replace(code=code))
        if known.among == count.among:
            merged[code] = known._replace(rows=sorted({*known.rows, *count.rows}))
    return sorted(merged.values(), key=lambda count: -len(count.rows) / count.among)


def _without_count(title: str) -> str:
    """Return a title without its number of events. Less the other yields, that number is the blind one."""
    return re.sub(_COUNT_OF_EVENTS, "", title)


def fractions_of_open_yields(gate: Gate[Record], fractions: Mapping[str, T]) -> Mapping[str, T]:
    """Leave out the yields' fractions if they depend on a blind parameter."""
    return {} if _has_blind_yield(gate) else fractions


def pulls_of_open_terms(gate: Gate[Record], pulls: Array | None) -> Array | None:
    """Put NaN for the pull of each constraint on a blind parameter."""

    def which_would_show(record: Record) -> Array | bool:
        if record.estimate.blocks is not None:
            return False  # a global fit gives the pulls of its data sets alone
        fit = record.fit("pulls")
        shifted = fit.values + gate.blinding.offsets_of(fit.cost.names)
        masks = []
        for term, places in fit.cost.having(Experiment):
            own = np.asarray(term.pulls(fit.values[places]))
            masks.append(term.pulls(shifted[places]) != own if isinstance(term, Prior) else np.zeros(len(own), bool))
        return np.concatenate(masks)

    if pulls is None:
        return None
    return np.where(gate.ask("pulls", which_would_show, unchanged), np.nan, pulls)


def impacts_without_blind_pulls(gate: Gate[Record], impacts: list[Impact]) -> list[Impact]:
    """Put NaN for the pull of each source that names a blind parameter."""

    def shown(impact: Impact) -> Impact:
        is_blind = any(name in gate.blind_names for name in re.findall(_NAME, impact.source))
        return impact._replace(pull=math.nan) if is_blind else impact

    return [shown(impact) for impact in impacts]


# What cannot be shown at all is refused.


def unless_true_value(what: str) -> Rule[Any]:
    """Return the rule for numbers from the model, which refuses them if a true value is among them.

    The answer may be numbers, or a mapping to them.
    """

    def rule(gate: Gate[Record], answer: T) -> T:
        for numbers in answer.values() if isinstance(answer, Mapping) else [answer]:
            refuse_true_values(gate, what, numbers)
        return answer

    return rule


def refuse_true_values(gate: Gate[Record], what: str, numbers: Any) -> None:
    """Refuse numbers among which is the true value of a blind parameter."""
    estimate = gate.ask(what, lambda record: record.estimate, unchanged)
    places = np.flatnonzero([name in gate.blind_names for name in estimate.names])
    truths = estimate.values[places]
    ordered = np.sort(np.ravel(getattr(numbers, "magnitude", np.asarray(numbers))))
    # This leaves no room around a value of 0, which is passed over since a curve may vanish for any reason.
    room = _SAME_NUMBER * abs(truths)
    is_shown = np.searchsorted(ordered, truths - room, "right") < np.searchsorted(ordered, truths + room, "left")
    if is_shown.any():
        name = estimate.names[places[is_shown.argmax()]]
        raise InputError(f"{what} would show the true value of {name}, which is blind. To see the fit, use plot().")


def unless_counts_show(gate: Gate[Record], counts: Array) -> Array:
    """Refuse expected counts if one of them, or their sum, is a true value."""
    refuse_true_values(gate, "expected", np.append(counts, counts.sum()))
    return counts


def unless_categories_show(gate: Gate[Record], panels: list[Panel | Image]) -> list[Panel | Image]:
    """Refuse the panels of a slice if they count its categories, from which an asymmetry can be read."""
    if any(getattr(panel, "is_category", False) for panel in panels):
        raise InputError("The counts in each category would show what is blind. Draw them once it no longer is.")
    return panels


def about_open_parameter(gate: Gate[Record], what: str, name: str) -> Rule[Any]:
    """Return the rule for an answer that says how far a parameter is from 0; or refuse at once, if it is blind."""
    if name in gate.blinding.offsets:
        raise InputError(f"{what} would show the true value of {name}, which is blind.")
    return unchanged


def about_open_formula(gate: Gate[Record], formula: str) -> Rule[Any]:
    """Return the rule for the interval of a formula; or refuse at once, if a parameter in it is blind."""
    for name in re.findall(_NAME, formula):
        about_open_parameter(gate, "The interval of a formula", name)
    return unchanged


def about_open_yields(gate: Gate[Record], what: str) -> Rule[Any]:
    """Return the rule for an answer from which the yields follow; or refuse at once, if one of them is blind."""
    if gate.blinding.offsets and _has_blind_yield(gate):
        raise InputError(f"{what} would show a yield that is blind.")
    return unchanged


def _has_blind_yield(gate: Gate[Record]) -> bool:
    """Return whether a yield or an amplitude is blind, or a yield's fraction depends on what is."""

    def depends_on_blind(record: Record) -> bool:
        fit = record.fit("fractions", reads=False, calls=False)
        structure = fit.cost.structure
        amplitudes = [fit.cost.names[place] for place in structure.amplitudes]
        if any(name in gate.blind_names for name in (*structure.yields, *amplitudes)):
            return True
        if not fit.solution.started:
            return False
        is_blind = gate.blinding.offsets_of(fit.cost.names) != 0
        errors = np.nan_to_num(fit.estimate.errors, nan=1, posinf=1)
        gradients = [jet[1:] for jet in yield_fractions(fit.cost, fit.values).values()]
        return any((abs(gradient * errors)[is_blind] > _NO_EFFECT).any() for gradient in gradients)

    return gate.ask("fractions", depends_on_blind, unchanged)
