"""A cost as the user wrote it is checked as a whole and completed, before it is minimised."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior, Stacked
from keenfit.costs.fidelity import refuse_rebound_functions
from keenfit.costs.points.making import as_one_image
from keenfit.costs.reading import has_shapes
from keenfit.costs.term import Term
from keenfit.data.arrays import FLATTEN, Column
from keenfit.data.pairing import require_paired
from keenfit.errors import InputError, listed, suggest
from keenfit.models.shapes.spectra import baseline_parameters

_SAME = 1e-9  # relative; measurements that were copied from file to file differ by their last digits
_MOST_NAMED = 3  # parameters in a message


def prepare(cost: Any, batch: bool | None, shared: Collection[str] = ()) -> Cost:
    """Return the cost, checked and with the constraints that it implies. ``batch`` says whether it must have rows.

    The constraints of parameters that the rows have ``shared`` are kept apart, since they count once.
    """
    if not isinstance(cost, Cost):
        raise InputError(
            f"The first argument must be a cost, such as LeastSquares(model, x, y, yerr), not {type(cost).__name__}. "
            "To minimise a function of your own, use minimize."
        )
    cost.verify()
    if not cost.likelihood.compiled:
        refuse_rebound_functions(cost)
    if not batch and cost.extent.batch is not None:
        cost = cost.map(Term, lambda term, _: as_one_image(term))
    if len(cost.terms) > 1:
        cost = _as_a_sum(cost)
    elif batch is not None and cost.terms[0].why_empty and not cost.extent.size:
        raise InputError(cost.terms[0].why_empty)
    if batch is False and cost.extent.batch is not None:
        raise _spare_axis(cost)
    if batch and cost.extent.batch is None:
        raise InputError(
            "The data has no leading axis of rows. For one data set use fit; for many, stack them (rows × points)."
        )
    nuisances = cost.parameters.nuisances
    if len(cost.terms) > 1:
        cost, nuisances = _each_source_once(cost)
    return _with_unit_constraints(cost, nuisances, shared) if nuisances else cost


def _as_a_sum(cost: Cost) -> Cost:
    """Return a sum whose terms go together, each as it is meant beside the others."""
    from keenfit.costs.units.dimensions import refuse_mixed_units
    from keenfit.costs.units.phases import with_common_phases

    _require_paired_rows(cost)
    _require_independent_parts(cost)
    _require_different_names(cost)
    _refuse_stray_constraints(cost)
    refuse_mixed_units([term for term, _ in cost.data_terms])
    _refuse_mixed_spectra(cost)
    cost = with_common_phases(cost)
    if not any(term.why_empty for term in cost.terms):
        return cost
    from keenfit.costs.unbinned.empty import with_weights_like_the_rest

    return with_weights_like_the_rest(cost)


def _with_unit_constraints(cost: Cost, nuisances: tuple[str, ...], shared: Collection[str]) -> Cost:
    from keenfit.costs.constraints.nuisances import UnitConstraints

    common = tuple(name for name in nuisances if name in shared)
    of_each_row = tuple(name for name in nuisances if name not in shared)
    constraints = [UnitConstraints(names=own, measured=np.zeros(len(own))) for own in (common, of_each_row) if own]
    return Cost(*cost.terms, *constraints)


def _spare_axis(cost: Cost) -> InputError:
    """Return the error for a batch that is to be fitted as one data set."""
    rows = cost.extent.batch
    if rows != 1 and any(term.extent.batch and term.extent.size == 1 for term, _ in cost.data_terms):
        return InputError(
            f"The data has a spare axis: its shape is ({rows}, 1). {FLATTEN} To fit each row by itself, use fit_many."
        )
    return InputError(
        f"The data has a spare axis, of length {rows}. To fit each row by itself use fit_many, and with parameters in"
        " common, shared=. To fit it as a whole, flatten it or give the edges of each axis; several variables go in a"
        " tuple."
    )


def _each_source_once(cost: Cost) -> tuple[Cost, tuple[str, ...]]:
    """Return the sum with one measurement of each nuisance that workspaces share; and the unmeasured nuisances."""
    known: dict[str, tuple[float, float]] = {}

    def once(term: Stacked, _: Any) -> Any:
        own = term.measurements() or {}
        shared = {name for name in own if name in known}
        differing = [name for name in own if not np.allclose(own[name], known.get(name, own[name]), _SAME, 0)]
        if differing:
            raise InputError(
                f"Two workspaces have {listed(differing, _MOST_NAMED)} with different measurements. Rename it in one,"
                " as pyhf's rename does."
            )
        known.update(own)
        return term.without_measurements(shared) if shared else term

    return cost.map(Stacked, once), tuple(name for name in cost.parameters.nuisances if name not in known)


def _require_different_names(cost: Cost) -> None:
    uses = Counter(term.label for term, _ in cost.data_terms if term.label)
    twice = [name for name in uses if uses[name] > 1]
    if twice:
        raise InputError(f"Two parts of the sum are named {listed(map(repr, twice))}.")


def _refuse_stray_constraints(cost: Cost) -> None:
    """Refuse a constraint on a name that is in no model, which is most likely misspelt.

    Such a name may be measured together with one that is in a model, or be a part of another constraint's formula.
    """
    modelled = dict.fromkeys(name for term, _ in cost.data_terms for name in term.parameters.names)
    if not modelled:
        return
    priors = [term for term, _ in cost.having(Prior)]
    uses = Counter(name for term in cost.terms for name in term.parameters.names)
    in_formulas = {name for term in priors for name in set(term.parameters.names).difference(term.measurements())}
    tied = modelled.keys() | {name for name in in_formulas if uses[name] > 1}
    for term in priors:
        names = term.parameters.names
        stray = names if tied.isdisjoint(names) else [name for name in names if name in in_formulas and uses[name] == 1]
        if stray:
            raise InputError(f"A constraint names {stray[0]!r}, which is in no model. {suggest(stray[0], modelled)}")


def _require_paired_rows(cost: Cost) -> None:
    """Refuse a sum of batches whose rows differ in their number, in their labels or in the order of those.

    Row k of each batch goes into the same fit. Labels such as a data frame's index show when that is a mistake.
    """
    batches = {term.extent.batch for term in cost.terms if term.extent.batch is not None}
    if len(batches) > 1:
        raise InputError(f"The costs in the sum have different numbers of rows: {sorted(batches)}.")
    labelled = []
    for number, term in enumerate(cost.terms):
        is_batch = term.extent.batch is not None
        if is_batch and term.cube and term.cube.labels:
            # The check compares the labels of columns, so the rows' labels are given to it as a column without values.
            labelled.append(Column(f"the rows of part {number}", np.empty(0), labels=term.cube.labels))
    for first, second in itertools.pairwise(labelled):
        require_paired([first, second])


def _require_independent_parts(cost: Cost) -> None:
    """Refuse parts whose data came with a common error, since a sum takes its parts to be independent."""
    owners: dict[Any, int] = {}
    for k, term in enumerate(cost.terms):
        for source in term.sources:
            if owners.setdefault(source, k) != k:
                raise InputError(
                    f"The uncertainties of parts {owners[source]} and {k} are correlated, but a sum takes its parts to"
                    " be independent. Make what they share a parameter, with a Constraint; or give plain values and"
                    " their errors."
                )


def _refuse_mixed_spectra(cost: Cost) -> None:
    """Refuse parameters that two spectra share by their default names, but cannot have in common."""
    meanings: dict[str, Any] = {}
    for predictor, _ in cost.predictors:
        model = predictor.model
        baselines = baseline_parameters(model.root) if has_shapes(model.root) else {}
        for k, part in baselines.items():
            name = model.names[k]
            meaning = part, predictor.prediction.intervals
            if meanings.setdefault(name, meaning) != meaning:
                raise InputError(
                    f"{name} is in two baselines that differ in their kind or their span of x. Give each its own, with"
                    " prefix=; or write the one that they share as a formula."
                )
    for name, (low, high) in cost.parameters.limits.items():
        if low > high:
            raise InputError(f"{name} is in two costs that allow it no value in common. Give peaks a prefix= in one.")
