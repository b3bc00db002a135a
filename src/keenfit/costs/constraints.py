"""Gaussian constraints: what is known about parameters from elsewhere."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from keenfit.containers.labels import Labels, misplaced, permutation
from keenfit.containers.refusals import refuse_complex, refuse_masked, refuse_ragged, refuse_unit
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Measured, Prior
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.units.angles import formulas_in_radians
from keenfit.data.arrays import NOT_FINITE, Column, column_of, refuse
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.covariances import cholesky_of
from keenfit.data.cubes import Cube
from keenfit.data.own_errors import are_independent, own_covariance, own_errors, sources_of
from keenfit.data.pairing import by_label, taken, with_common_labels
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, parameter, substitute, sum_of, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import linear_parameters
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.engine.targets import twin
from keenfit.errors import InputError, listed
from keenfit.models.formula import parse
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace
from keenfit.solve.transform import Transform


class Constraint(Cost):
    """An earlier measurement of one parameter, or of several together. Add it to a cost.

    Parameters
    ----------
    name
        A parameter or a formula of parameters, such as ``"ns/nb"``; or a list of them.
    value
        The measured value, or one for each name. For ``fit_many`` it may have a leading axis.
    error
        Its standard deviation; for several names, their covariance matrix (or their independent errors). Leave it
        out if the value has an uncertainty of its own, as a number of the uncertainties package does.

    Examples
    --------
    >>> known = Constraint("sigma", 0.10, 0.01)
    """

    def __init__(self, name: Any, value: Any, error: Any = None) -> None:
        names = (name,) if isinstance(name, str) else tuple(name) if np.iterable(name) else ()
        if not names or not all(isinstance(one, str) for one in names) or len(set(names)) < len(names):
            raise InputError(f"A constraint needs a name or a list of different names, not {name!r}.")
        refuse_blind(f"The value of {listed(names)}", value)
        measured = unwrap(f"the value of {listed(names)}", value)
        refuse_ragged(measured)
        refuse_complex(measured)
        refuse_unit(measured)
        refuse_masked(measured, "Leave the constraint out instead.")
        if isinstance(name, str):
            labels = (*measured.labels, Labels()) if measured.labels else ()
            measured = measured.rearranged(lambda array: array[..., None])._replace(labels=labels)
        if measured.values.shape[-1:] != (len(names),) or measured.values.ndim > 2:
            raise InputError(
                f"The constraint has {len(names)} names, but its values have shape {measured.values.shape}."
            )
        refuse(measured, ~np.isfinite(measured.values), NOT_FINITE)
        cube = Cube((len(measured.values),), measured.labels[:1]) if len(measured.labels) == 2 else None
        if measured.uncertainty is not None:
            measured = _by_name(names, measured, -1)
            error = _own_error(measured, error)
        elif error is None:
            raise InputError(f"The constraint on {listed(names)} needs an error. To hold a parameter, use fixed=.")
        errors = column_of(f"the error of {listed(names)}", error, measured, difference=True)
        refuse_masked(errors, "Leave the constraint out instead.")
        if errors.values.ndim == 1 and errors.values.size != len(names):
            raise InputError(
                f"{errors.name} has {errors.values.size} values. Give one for each name: a constraint is symmetric, and"
                " the same in all rows."
            )
        measured, errors = _in_order(names, measured, errors)
        if errors.values.ndim < 2:
            refuse(
                errors,
                ~((errors.values > 0) & (errors.values < np.inf)),
                "; it must be above 0. To hold a parameter, use fixed=.",
            )
            errors = errors._replace(values=np.diag(np.atleast_1d(errors.values) ** 2))
        root = cholesky_of("the constraint's covariance", errors.values, measured)
        # A copy whatever its size, since nothing guards it.
        super().__init__(
            ConstraintTerm(
                texts=names, measured=measured.values.copy(), root=root, cube=cube, sources=sources_of([measured])
            )
        )


def _own_error(measured: Column, given: Any) -> Array:
    """Return the errors, or the covariance, that came with a constraint's values."""
    if given is not None:
        raise InputError(f"{measured.name} has an uncertainty of its own. Leave out the error.")
    if measured.values.ndim > 1:
        raise InputError(f"{measured.name} has uncertainties, but a constraint's error is the same in all rows.")
    return own_errors(measured, measured.name).values if are_independent(measured) else own_covariance(measured)


def _in_order(names: tuple[str, ...], measured: Column, errors: Column) -> tuple[Column, Column]:
    """Labels that are the names put the values in their order. Other labels pair the errors with the values."""
    measured = _by_name(names, with_common_labels(measured), -1)
    if errors.values.shape in ((len(names),), (len(names), len(names))):
        for axis in range(len(errors.labels)):
            errors = _by_name(names, errors, axis)
            if measured.labels:
                errors = by_label(errors, axis, measured.labels[-1]._replace(kind="headings"), measured.name)
        if len(errors.labels) == 2:
            errors = by_label(errors, 1, errors.labels[0], "its own rows")
    return measured, errors


def _by_name(names: tuple[str, ...], data: Column, axis: int) -> Column:
    own = data.labels[axis].texts if data.labels else []
    if order := permutation(own, names):
        labels = list(data.labels)
        labels[axis] = Labels("", names, "headings")
        return taken(data, axis, order)._replace(labels=tuple(labels))
    if stray := misplaced(own, names):
        raise InputError(
            f"The index of {data.name} has {stray} in another place than the constraint's names. Select the names"
            " with .loc; to pair them by position, pass .to_numpy()."
        )
    return data


@cached(MODELS)
def _quantities(texts: tuple[str, ...], literal: frozenset[str]) -> tuple[tuple[str, ...], tuple[Node, ...]]:
    """The parameters, and each measured quantity as a graph of them. A text that is no formula of any is a name."""
    roots, names = [], dict[str, None]()
    for text in texts:
        try:
            root, used = (symbol(text), ()) if text in literal or text.isidentifier() else parse(text)
        except InputError:
            root, used = symbol(text), ()
        is_formula = used and not any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root]))
        roots.append(root if is_formula else symbol(text))
        names |= dict.fromkeys(used if is_formula else [text])
    places = {symbol(name): parameter(k) for k, name in enumerate(names)}
    return tuple(names), tuple(substitute(root, places) for root in roots)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConstraintTerm(Prior):
    """``literal`` are the texts that name a parameter although they read as a formula, as a template "Z+jets" does.

    Among sums of ``squares`` a formula's second derivatives are left out, as those of the models are. ``in_radians``
    are the quantities with their phases converted, if the models beside it make a parameter an angle.
    """

    texts: tuple[str, ...]
    measured: Array
    root: Array
    literal: frozenset[str] = frozenset()
    squares: bool = True
    in_radians: tuple[Node, ...] = ()

    @property
    def graphs(self) -> tuple[Node, ...]:
        return self.in_radians or _quantities(self.texts, self.literal)[1]

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        names, graphs = _quantities(self.texts, self.literal)
        return replace(self, in_radians=formulas_in_radians(graphs, names, sizes))

    @property
    def parameters(self) -> Parameters:
        hints = {name: value for name, (value, _) in self.measurements().items()}
        return Parameters(_quantities(self.texts, self.literal)[0], hints=hints)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.SQUARES, quadratic=True)

    @property
    def extent(self) -> Extent:
        return Extent(len(self.texts), len(self.measured) if self.measured.ndim == 2 else None)

    @property
    def _errors(self) -> Array:
        return np.asarray(np.sqrt((self.root**2).sum(axis=1)))

    def among(self, names: Collection[str], squares: bool) -> Self:
        if all(text.isidentifier() for text in self.texts):
            return self
        return replace(self, literal=frozenset(text for text in self.texts if text in names), squares=squares)

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        names, pairs = (
            _quantities(self.texts, self.literal)[0],
            zip(np.atleast_2d(self.measured)[0].tolist(), self._errors.tolist(), strict=True),
        )
        return {
            names[graph.payload]: pair
            for graph, pair in zip(self.graphs, pairs, strict=True)
            if graph.op is Op.PARAMETER
        }

    def formulas(self, values: Array) -> list[Measured]:
        found, d = [], Derivatives(careful=True)
        for text, graph, value, error in zip(self.texts, self.graphs, self.measured, self._errors, strict=True):
            if graph.op is not Op.PARAMETER:
                own, *gradient = map(float, twin.evaluate([graph, *d.gradient(graph, len(values))], values))
                found.append(Measured(text, (float(value), float(error)), own, np.array(gradient)))
        return found

    def pushed(self, text: str, forces: Array) -> Self:
        return replace(self, measured=self.measured + np.outer(forces, self.root @ self.root[self.texts.index(text)]))

    def title(self) -> str:
        if self.measured.ndim == 2:
            return f"Constraint on {listed(self.texts)}"
        rows = zip(self.texts, self.measured, self._errors, strict=True)
        return "Constraint: " + ", ".join(f"{text} = {value:.10g} ± {error:.3g}" for text, value, error in rows)

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        jets = _jets(self.graphs, len(space.lower), space.transform, self.squares)
        return _Gaussian(jets, self.measured, np.linalg.inv(self.root))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return linear_parameters(sum_of(self.graphs), free)

    def rows(self, which: slice | int) -> Self:
        return replace(self, measured=self.measured[which])

    def _at(self, values: Array) -> Array:
        return np.array(twin.evaluate(self.graphs, values))

    def _scattered(self, centre: Array, count: int, rng: np.random.Generator) -> Self:
        return replace(self, measured=centre + rng.standard_normal((count, len(self.texts))) @ self.root.T)

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self._at(values), count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self.measured, count, rng)

    def expect(self, values: Array) -> Self:
        return replace(self, measured=self._at(values))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        return Agreement(fmin, len(self.texts), len(self.texts), 2 * len(self.texts))

    def pulls(self, values: Array) -> Array:
        return np.asarray((self.measured - self._at(values)) / self._errors)


class _Jets(NamedTuple):
    """The quantities in the solver's parameters, then their first derivatives, then their second ones if those count.

    There are no nodes if the quantities are those parameters themselves.
    """

    nodes: tuple[Node, ...]
    newton: bool


@cached(MODELS)
def _jets(graphs: tuple[Node, ...], count: int, transform: Transform, squares: bool) -> _Jets:
    if not transform.places and graphs == tuple(map(parameter, range(count))):
        return _Jets((), True)
    roots = transform.in_graphs(graphs)
    d = Derivatives(True)
    first = [slope for root in roots for slope in d.gradient(root, count)]
    second = [] if squares else [bend for slope in first for bend in d.gradient(slope, count)]
    return _Jets((*roots, *first, *second), not squares)


class _Gaussian(Objective):
    def __init__(self, jets: _Jets, measured: Array, whitening: Array) -> None:
        self._nodes, self.newton, self._measured, self._whitening = *jets, measured, whitening

    @np.errstate(all="ignore")
    def _whitened(self, theta: Array, rows: Array) -> tuple[Array, Array, Array | None]:
        """The residuals (problems, k), with their first and second derivatives."""
        (problems, count), size = theta.shape, len(self._whitening)
        if not self._nodes:
            values, slopes, bends = theta, np.broadcast_to(self._whitening, (problems, size, size)), None
        else:
            table = np.array(np.broadcast_arrays(theta[:, 0], *twin.evaluate(self._nodes, list(theta.T)))[1:]).T
            values, first, second = np.split(table, [size, size + size * count], axis=1)
            slopes = self._whitening @ first.reshape(problems, size, count)
            bends = self._whitening @ second.reshape(problems, size, -1) if second.size else None
        measured = self._measured[rows] if self._measured.ndim == 2 else self._measured
        return (values - measured) @ self._whitening.T, slopes, bends

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        residuals, slopes, bends = self._whitened(theta, rows)
        hessian = slopes.swapaxes(1, 2) @ slopes
        if bends is not None:
            hessian += (residuals[:, None] @ bends).reshape(hessian.shape)
        return Quadratics.of((residuals**2).sum(axis=1), 2 * (residuals[:, None] @ slopes)[:, 0], 2 * hessian)

    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        slopes = self._whitened(theta, rows)[1]
        return np.asarray(4 * slopes.swapaxes(1, 2) @ slopes)

    def triangles(self, theta: Array, rows: Array) -> Array:
        residuals, slopes, _ = self._whitened(theta, rows)
        return triangle_of(np.concatenate([slopes, residuals[..., None]], axis=2))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnitConstraints(Prior):
    """Independent measurements with an error of 1, for any number of systematics."""

    names: tuple[str, ...]
    measured: Array

    @lazy
    def parameters(self) -> Parameters:
        return Parameters(self.names)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.SQUARES, quadratic=True)

    @property
    def extent(self) -> Extent:
        return Extent(len(self.names), len(self.measured) if self.measured.ndim == 2 else None)

    def title(self) -> str:
        return f"Constraint{'s' * (len(self.names) > 1)}: {listed(self.names, 5)} = 0 ± 1"

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        return {
            name: (value, 1.0) for name, value in zip(self.names, np.atleast_2d(self.measured)[0].tolist(), strict=True)
        }

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return _UnitGaussian(self.measured)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def rows(self, which: slice | int) -> Self:
        return replace(self, measured=self.measured[which])

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return replace(self, measured=values + rng.standard_normal((len(values), count)).T)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self.simulate(self.measured, count, rng)

    def expect(self, values: Array) -> Self:
        return replace(self, measured=values)

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        return Agreement(fmin, len(self.names), len(self.names), 2 * len(self.names))

    def pulls(self, values: Array) -> Array:
        return np.asarray(self.measured - values)


class _UnitGaussian(Objective):
    def __init__(self, measured: Array) -> None:
        self._measured = measured

    def _pulls(self, theta: Array, rows: Array) -> Array:
        return np.asarray(theta - (self._measured[rows] if self._measured.ndim == 2 else self._measured))

    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray((self._pulls(theta, rows) ** 2).sum(axis=1))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:], whole.gradient[:] = self.values(theta, rows), 2 * self._pulls(theta, rows)
        np.einsum("rii->ri", whole.hessian)[...] = 2
        return whole
