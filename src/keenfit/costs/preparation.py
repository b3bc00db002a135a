"""From a cost as the user wrote it to the one that is minimised."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Prior, Stacked
from keenfit.costs.fidelity import refuse_rebound_functions
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.reading import has_shapes
from keenfit.data.arrays import FLATTEN, Column
from keenfit.data.pairing import require_paired
from keenfit.errors import InputError, listed, suggest
from keenfit.models.shapes.spectra import baseline_parameters


def prepare(cost: Any, batch: bool | None, shared: Collection[str] = ()) -> Cost:
    """Checked as a whole, and with the constraints that it implies. ``batch`` says whether it must have rows.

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
        cost = cost.map(SquaresTerm, lambda term, _: term.as_one())
    if len(cost.terms) > 1:
        from keenfit.costs.units.phases import with_common_phases

        _check_sum(cost)
        cost = with_common_phases(cost)
        if any(term.why_empty for term in cost.terms):
            from keenfit.costs.unbinned.empty import with_weights_like_the_rest

            cost = with_weights_like_the_rest(cost)
    elif batch is not None and cost.terms[0].why_empty and not cost.extent.size:
        raise InputError(cost.terms[0].why_empty)
    if batch is False and cost.extent.batch is not None:
        raise _spare_axis(cost)
    if batch and cost.extent.batch is None:
        raise InputError(
            "The data has no leading axis of rows. For one data set use fit; for many, stack them (rows × points)."
        )
    prepared, nuisances = (cost, cost.parameters.nuisances) if len(cost.terms) == 1 else _each_source_once(cost)
    if not nuisances:
        return prepared
    from keenfit.costs.constraints.nuisances import UnitConstraints

    groups = [name for name in nuisances if name in shared], [name for name in nuisances if name not in shared]
    return Cost(
        *prepared.terms,
        *(UnitConstraints(names=tuple(group), measured=np.zeros(len(group))) for group in groups if group),
    )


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
    """A nuisance that several workspaces share was measured once. Also the nuisances that none of them measures."""
    known: dict[str, tuple[float, float]] = {}

    def once(term: Stacked, _: Any) -> Any:
        own = term.measurements() or {}
        shared = {name for name in own if name in known}
        if differing := [name for name in own if not np.allclose(own[name], known.get(name, own[name]), 1e-9, 0)]:
            raise InputError(
                f"Two workspaces have {listed(differing, 3)} with different measurements. Rename it in one, as"
                " pyhf's rename does."
            )
        known.update(own)
        return term.without_measurements(shared) if shared else term

    return cost.map(Stacked, once), tuple(name for name in cost.parameters.nuisances if name not in known)


def _check_sum(cost: Cost) -> None:
    from keenfit.costs.units.dimensions import refuse_mixed_units

    if len(batches := {term.extent.batch for term in cost.terms if term.extent.batch is not None}) > 1:
        raise InputError(f"The costs in the sum have different numbers of rows: {sorted(batches)}.")
    _require_paired_rows(cost)
    _require_independent_parts(cost)
    if twice := [
        name for name, uses in Counter(term.label for term, _ in cost.data_terms).items() if name and uses > 1
    ]:
        raise InputError(f"Two parts of the sum are named {listed(map(repr, twice))}.")
    modelled = dict.fromkeys(name for term, _ in cost.data_terms for name in term.parameters.names)
    priors = [term for term in cost.terms if isinstance(term, Prior)] if modelled else []
    uses = Counter(name for term in cost.terms for name in term.parameters.names)
    for term in priors:
        # A name in no model may be measured together with one that is, or be a part of another constraint's formula.
        names, direct = term.parameters.names, term.measurements()
        tied = any(name in modelled or (uses[name] > 1 and _in_formula(name, priors)) for name in names)
        if unknown := [name for name in names if not tied or (name not in direct and uses[name] == 1)]:
            raise InputError(
                f"A constraint names {unknown[0]!r}, which is in no model. {suggest(unknown[0], modelled)}"
            )
    refuse_mixed_units([term for term, _ in cost.data_terms])
    _refuse_mixed_spectra(cost)


def _require_paired_rows(cost: Cost) -> None:
    """Refuse a sum of batches whose rows carry labels that differ, or that stand in another order.

    Row k of each batch goes into the same fit. Labels such as a data frame's index show when that is a mistake.
    """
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
    meanings: dict[str, Any] = {}
    for term, _ in cost.having(ModelTerm):
        for k, part in baseline_parameters(term.model.root).items() if has_shapes(term.model.root) else ():
            if meanings.setdefault(name := term.model.names[k], own := (part, term.prediction.intervals)) != own:
                raise InputError(
                    f"{name} is in two baselines that differ in their kind or their span of x. Give each its own, with"
                    " prefix=; or write the one that they share as a formula."
                )
    for name, (low, high) in cost.parameters.limits.items():
        if low > high:
            raise InputError(f"{name} is in two costs that allow it no value in common. Give peaks a prefix= in one.")


def _in_formula(name: str, priors: list[Any]) -> bool:
    return any(name in term.parameters.names and name not in term.measurements() for term in priors)
