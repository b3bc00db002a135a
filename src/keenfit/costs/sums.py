"""Simultaneous fits: sums of costs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.costs.base import Agreement, Cost, Resample
from keenfit.costs.constraints import Constraint
from keenfit.costs.modelled import ModelCost
from keenfit.costs.units.dimensions import refuse_mixed_units
from keenfit.engine.ir.graph import Array, Node
from keenfit.errors import Finding, InputError, suggest
from keenfit.models.functions.calls import code_of, traces_in
from keenfit.objective.base import Objective, ParameterSpace, triangle_of, unpack


class Sum(Cost):
    """Several costs fitted at once. Equal names are one parameter."""

    def __init__(self, costs: Iterable[Cost]) -> None:
        self.costs = [part for cost in costs for part, _ in cost.parts]
        self.names = tuple(dict.fromkeys(name for cost in self.costs for name in cost.names))
        place = {name: k for k, name in enumerate(self.names)}
        self.places = [np.array([place[name] for name in cost.names], dtype=np.int64) for cost in self.costs]
        batches = {cost.batch for cost in self.costs} - {None}
        self.batch, self._batches = max(batches, default=None), batches  # type: ignore[type-var]
        self.size = sum(cost.size for cost in self.costs)
        self.weighted = any(cost.weighted for cost in self.costs)
        self.is_squares, self.has_model = (
            all(cost.is_squares for cost in self.costs),
            any(cost.has_model for cost in self.costs),
        )
        self.traced, self.smooth = all(cost.traced for cost in self.costs), all(cost.smooth for cost in self.costs)
        if len(batches) == 1 and (bad := [cost.bad_rows for cost in self.costs if cost.bad_rows is not None]):
            self.bad_rows = np.logical_or.reduce(bad)

    @property
    def parts(self) -> list[tuple[Cost, Array]]:
        return list(zip(self.costs, self.places, strict=True))

    def _each(self, change: Callable[[Cost, Array], Cost]) -> Cost:
        costs = [change(cost, places) for cost, places in self.parts]
        return self if all(new is old for new, old in zip(costs, self.costs, strict=True)) else Sum(costs)

    def title(self) -> str:
        return "\n".join(cost.title() for cost in self.costs)

    def completed(self) -> Cost:
        if len(self._batches) > 1 and not any(getattr(cost, "image", False) for cost in self.costs):
            raise InputError(f"The costs in the sum have different numbers of rows: {sorted(self._batches)}.")  # type: ignore[type-var]
        modelled = [name for cost in self.costs if not isinstance(cost, Constraint) for name in cost.names]
        for cost in self.costs:
            if modelled and isinstance(cost, Constraint) and set(modelled).isdisjoint(cost.names):
                raise InputError(
                    f"A constraint names {cost.names[0]!r}, which is in no model."
                    f" {suggest(cost.names[0], dict.fromkeys(modelled))}"
                )
        for cost in self.costs:
            if isinstance(cost, ModelCost):
                cost.completed()
        refuse_mixed_units([cost for cost in self.costs if not isinstance(cost, Constraint)])
        nuisances = dict.fromkeys(name for cost in self.costs for name in cost.nuisances)
        return Sum([*self.costs, *(Constraint(name, 0, 1) for name in nuisances)]) if nuisances else self

    def single(self) -> Cost:
        return self._each(lambda cost, _: cost.single())

    def verify(self) -> None:
        for cost in self.costs:
            cost.verify()

    def checked(self, values: Array, errors: Array, row: int = 0) -> Cost:
        # One definition with several traces was changed between the costs, as in a loop. Each keeps its own.
        roots: dict[Any, set[Node]] = {}
        for trace in (t for cost in self.costs if isinstance(cost, ModelCost) for t in traces_in(cost.model)):
            roots.setdefault(code_of(trace), set()).add(trace.root)
        remembered = {code for code, found in roots.items() if len(found) > 1}
        return self._each(
            lambda cost, at: (
                cost.checked(values[at], errors[at], row, remembered) if isinstance(cost, ModelCost) else cost
            )
        )

    def fingerprint(self, values: Array) -> Array:
        return np.concatenate([cost.fingerprint(values[places]) for cost, places in self.parts])

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        objectives = [cost.objective(space.of(places), rough) for cost, places in self.parts]
        profiled = [
            _ProfiledScale(o, cost) if cost.has_free_scale else o
            for o, cost in zip(objectives, self.costs, strict=True)
        ]
        return _Summed(profiled, self.places)

    def natural_limits(self) -> dict[str, tuple[float, float]]:
        limits: dict[str, tuple[float, float]] = {}
        for name, (low, high) in (item for cost in self.costs for item in cost.natural_limits().items()):
            before = limits.get(name, (low, high))
            limits[name] = max(before[0], low), min(before[1], high)
        return limits

    def reciprocals(self) -> frozenset[str]:
        return frozenset(self.names).difference(*(set(cost.names) - cost.reciprocals() for cost in self.costs))

    def widths(self) -> frozenset[str]:
        return frozenset().union(*(cost.widths() for cost in self.costs))

    def sided(self) -> frozenset[str]:
        return frozenset().union(*(cost.sided() for cost in self.costs))

    def hints(self) -> Mapping[str, float]:
        return {name: value for cost in self.costs for name, value in cost.hints().items()}

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        chosen = set(free)
        for cost, places in self.parts:
            own = tuple(k for k, place in enumerate(places) if place in chosen)
            chosen -= {int(places[k]) for k in set(own) - set(cost.linear(own))}
        return tuple(sorted(chosen))

    def adapted(self, values: Array) -> Cost:
        return self._each(lambda cost, places: cost.adapted(values[places]))

    def stricter(self) -> Cost | None:
        stricter = self._each(lambda cost, _: cost.stricter() or cost)
        return None if stricter is self else stricter

    def for_search(self, example: Callable[[], Array]) -> Cost:
        return self._each(lambda cost, places: cost.for_search(lambda: example()[places]))

    def with_other_nodes(self) -> Cost | None:
        other = self._each(lambda cost, _: cost.with_other_nodes() or cost)
        return None if other is self else other

    def objections(self, values: Array, free: Array) -> list[Finding]:
        return [finding for cost, places in self.parts for finding in cost.objections(values[places], free[places])]

    def thinned(self, size: int) -> Cost:
        return self._each(lambda cost, _: cost.thinned(max(size * cost.size // self.size, size // 4)))

    def rows(self, begin: int, end: int) -> Cost:
        return self._each(lambda cost, _: cost.rows(begin, end))

    def row(self, index: int) -> Cost:
        return self._each(lambda cost, _: cost.row(index))

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        return self._each(lambda cost, places: cost.simulated(values[places], count, rng))

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        return self._each(lambda cost, places: cost.resampled(values[places], count, rng, what))

    def expected(self, values: Array) -> Cost:
        return self._each(lambda cost, places: cost.expected(values[places]))

    def is_parabola(self, free: tuple[int, ...]) -> bool:
        return all(
            not cost.scatter and cost.is_parabola(tuple(k for k, place in enumerate(places) if place in free))
            for cost, places in self.parts
        )

    def fault(self, values: Array) -> str:
        return next(filter(None, (cost.fault(values[places]) for cost, places in self.parts)), "")

    def negative_at(self, values: Array) -> str:
        return next(filter(None, (cost.negative_at(values[places]) for cost, places in self.parts)), "")

    def chi2(self, values: Array, fmin: Array) -> Array | None:
        parts = [
            cost.chi2(values[:, places], own)
            for (cost, places), own in zip(self.parts, self.part_values(values, fmin), strict=True)
        ]
        known = [part for part, cost in zip(parts, self.costs, strict=True) if part is not None and not cost.scatter]
        return np.sum(known, axis=0) if len(known) == len(parts) else None

    def part_values(self, values: Array, fmin: Array) -> list[Array]:
        rows = np.arange(len(values))
        spaces = [ParameterSpace(np.full(len(places), -np.inf), np.full(len(places), np.inf)) for places in self.places]
        return [
            cost.objective(space).values(np.ascontiguousarray(values[:, places]), rows)
            for (cost, places), space in zip(self.parts, spaces, strict=True)
        ]

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        parts = [
            cost.agreement(values[:, places], own, None if free is None else free[places])
            for (cost, places), own in zip(self.parts, self.part_values(values, fmin), strict=True)
        ]
        known: list[Any] = [part.completed() for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        chi2, *moments = (
            None if any(entry is None for entry in entries) else sum(entries) for entries in zip(*known, strict=True)
        )
        # Sums of squares in different, unknown units do not add.
        return Agreement(None if any(cost.scatter for cost in self.costs) else chi2, *moments)

    def misfit(self, values: Array, fmin: Array, fitted: int) -> Array:
        scores = [
            cost.misfit(values[:, places], own, 0)
            for (cost, places), own in zip(self.parts, self.part_values(values, fmin), strict=True)
        ]
        return np.asarray(np.fmax(np.fmax.reduce(scores) - np.log10(len(scores)), super().misfit(values, fmin, fitted)))

    def needs_bootstrap(self, values: Array) -> Array:
        return np.asarray(
            np.logical_or.reduce([cost.needs_bootstrap(values[:, places]) for cost, places in self.parts])
        )

    def findings(self, values: Array) -> list[Finding]:
        parts = data_parts(self)
        return [
            finding.in_part(k) if len(parts) > 1 else finding
            for k, (cost, places) in enumerate(parts)
            for finding in cost.findings(values[places])
        ]

    def shares(self, values: Array) -> dict[str, Array]:
        shares: dict[str, list[Array]] = {}
        for cost, places in self.parts:
            for name, share in cost.shares(values[places]).items():
                whole = np.zeros(1 + len(self.names))
                whole[0], whole[1 + places] = share[0], share[1:]
                shares.setdefault(name, []).append(whole)
        return {name: found[0] for name, found in shares.items() if len(found) == 1}  # a shared yield has no one total

    def pulls(self, values: Array) -> Array | None:
        pulls = [cost.pulls(values[places]) for cost, places in self.parts]
        known = [part for part in pulls if part is not None]
        return np.concatenate(known) if len(known) == len(pulls) else None


def data_parts(cost: Cost) -> list[tuple[Cost, Array]]:
    """The parts of any cost that are not constraints."""
    return [(part, places) for part, places in cost.parts if not isinstance(part, Constraint)]


class _Summed(Objective):
    def __init__(self, objectives: Sequence[Objective], places: Sequence[Array]) -> None:
        self._parts = list(zip(objectives, places, strict=True))
        self.newton = all(objective.newton for objective in objectives)
        self.precision = max(objective.precision for objective in objectives)

    @property
    def has_information(self) -> bool:
        return all(objective.has_information for objective, _ in self._parts)

    def evaluate(self, theta: Array, rows: Array) -> Array:
        count = theta.shape[1]
        answers = np.zeros((len(theta), 1 + count + count * count))
        with np.errstate(all="ignore"):
            for objective, places in self._parts:
                cells = np.concatenate([[0], 1 + places, 1 + count + (count * places[:, None] + places).ravel()])
                answers[:, cells] += objective.evaluate(theta.take(places, axis=1), rows)
        return answers

    def values(self, theta: Array, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(
                np.sum(
                    [objective.values(theta.take(places, axis=1), rows) for objective, places in self._parts], axis=0
                )
            )

    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        variance = np.zeros((len(theta), theta.shape[1], theta.shape[1]))
        for objective, places in self._parts:
            variance[:, places[:, None], places] += objective.gradient_variance(theta.take(places, axis=1), rows)
        return variance

    def triangle(self, theta: Array, rows: Array) -> Array | None:
        blocks = []
        for objective, places in self._parts:
            if (triangle := objective.triangle(theta.take(places, axis=1), rows)) is None:
                return None
            blocks.append(np.zeros((len(theta), len(places) + 1, theta.shape[1] + 1)))
            blocks[-1][..., np.append(places, -1)] = triangle
        return triangle_of(np.concatenate(blocks, axis=1))


class _ProfiledScale(Objective):
    """Points whose common error is unknown, with that error profiled: n log(sum of squares)."""

    newton = False

    def __init__(self, inner: Objective, cost: Any) -> None:
        self._inner, self._floor, self.precision = inner, cost.rounding, inner.precision
        self._count = np.asarray(cost.count * cost.inputs.scalars["gain"], dtype=np.float64)

    def _variance(self, squares: Array, rows: Array) -> tuple[Array, Array]:
        count = self._count[rows] if self._count.ndim else self._count
        return squares / count + self._floor, count

    def evaluate(self, theta: Array, rows: Array) -> Array:
        answers = self._inner.evaluate(theta, rows)
        variance, count = self._variance(answers[:, 0], rows)
        answers /= variance[:, None]
        unpack(answers, theta.shape[1])[0][:] = count * np.log(variance)
        return answers

    def triangle(self, theta: Array, rows: Array) -> Array | None:
        triangle = self._inner.triangle(theta, rows)
        return (
            None
            if triangle is None
            else triangle / np.sqrt(self._variance(self._inner.values(theta, rows), rows)[0])[:, None, None]
        )
