"""This is the objective of any cost that sums, over points, some loss of one value of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Literal, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.derivatives.expansion import expand_sums
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import DATA, ZERO, Array, Node, frozen, once, scalar, substitute, total, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import log, maximum
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Kernel, NativeCall, Run, compile_kernel
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Gradients, Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, ONLY_ROW, Objective
from keenfit.solve.objectives.barriers import barrier
from keenfit.solve.objectives.sums import Summed
from keenfit.solve.space import ParameterSpace
from keenfit.solve.transform import Transform

WIDEST_FUSED = 14  # with more parameters the p² products of first derivatives go to BLAS
_THREADED_PRODUCT = 1 << 18  # multiplications, from which BLAS calls on its threads
_CELLS_AT_ONCE = 1 << 21  # of a Jacobian, which is 16 MB
_SOFTNESS = "softness"


class Form(NamedTuple):
    """A form is a cost of ``data + extra``, where ``data`` sums a loss over the points and ``extra`` belongs to none.

    The loss depends on the parameters through ``model`` alone, and ``slope`` and ``curvature`` are its derivatives by
    the model. With ``gauss_newton`` the second derivatives of the model and of ``extra`` are left out.
    """

    model: Node
    data: Node
    slope: Node
    curvature: Node
    extra: Node = ZERO
    gauss_newton: bool = False

    def in_theta(self, transform: Transform) -> Form:
        """Return the same form as a function of the solver's parameters."""
        graphs = (self.model, self.data, self.slope, self.curvature, self.extra)
        model, data, slope, curvature, extra = transform.in_graphs(graphs)
        return Form(model, data, slope, curvature, extra, self.gauss_newton)


def outer_products(score: Node, weight: Node) -> Form:
    """Return the form whose Hessian is the weighted sum of ∇score ∇scoreᵀ."""
    return Form(score, ZERO, ZERO, weight, gauss_newton=True)


# A kernel returns the value; or the gradient too; or the Hessian too; or all three without the products of the model's
# first derivatives; or, for each point, the factors of those products.
Part = Literal["value", "gradient", "all", "without products", "points"]


@cached(MODELS)
def kernel_of(form: Form, size: int, transform: Transform, part: Part, careful: bool) -> Kernel:
    """Return the kernel for a part of a form in so many parameters. A ``careful`` one takes 0 × ∞ as 0."""
    form = form.in_theta(transform)
    value = form.data + once(form.extra)
    if part == "value":
        return compile_kernel((value,))
    derivatives = Derivatives(careful)
    if part == "points":
        return compile_kernel((form.slope, form.curvature, *derivatives.gradient(form.model, size)), per_point=True)
    form = form._replace(slope=_as_a_weight(form.slope), curvature=_as_a_weight(form.curvature))
    has_products = part != "without products"
    gradient = _gradient(form, size, derivatives, has_products)
    if part == "gradient":
        return compile_kernel((value, *gradient))
    outputs = [value, *gradient, *_hessian(form, size, derivatives, has_products)]
    if not careful:
        outputs = expand_sums(outputs, [value, form.model, form.slope, form.curvature])
    return compile_kernel(tuple(outputs))


def _as_a_weight(node: Node) -> Node:
    """Return the node without a derivative. A product stays one, so that a constant factor can leave the loop."""
    if node.op is Op.MUL:
        return frozen(node.args[0]) * frozen(node.args[1])
    return frozen(node)


def _gradient(form: Form, size: int, derivatives: Derivatives, has_products: bool) -> list[Node]:
    """Return the form's gradient by the chain rule. Without products, only that of ``extra`` is left."""
    entries = []
    for k in range(size):
        of_model = derivatives.of(form.model, k)
        of_data = derivatives.total(derivatives.times(form.slope, of_model), DATA) if has_products else ZERO
        entries.append(of_data + once(derivatives.of(form.extra, k)))
    return entries


def _hessian(form: Form, size: int, derivatives: Derivatives, has_products: bool) -> list[Node]:
    """Return the form's Hessian by the chain rule, row after row."""
    of_model = derivatives.gradient(form.model, size)
    of_extra = derivatives.gradient(form.extra, size)
    lower = {}
    for i in range(size):
        weighted = derivatives.times(form.curvature, of_model[i]) if has_products else ZERO
        for j in range(i + 1):
            product = derivatives.times(weighted, of_model[j])
            if form.gauss_newton:
                lower[i, j] = derivatives.total(product, DATA)
            else:
                second = derivatives.times(form.slope, derivatives.of(of_model[i], j))
                lower[i, j] = derivatives.total(product + second, DATA) + once(derivatives.of(of_extra[i], j))
    return [lower[max(i, j), min(i, j)] for i in range(size) for j in range(size)]


@cached(MODELS)
def _softened_forms(form: Form, walls: Node) -> tuple[Form, Form]:
    """Return the form without the points that lie behind their walls, and the form of a barrier before those walls."""

    def if_inside(node: Node) -> Node:
        return where(walls < 0, 0, node)

    sums = [node for node in walk([form.data]) if node.op is Op.SUM and node.payload == DATA]
    data = substitute(form.data, {node: total(if_inside(node.args[0])) for node in sums})
    inside = form._replace(data=data, slope=if_inside(form.slope), curvature=if_inside(form.curvature))
    before = barrier(walls, scalar(_SOFTNESS), log, maximum)
    return inside, Form(walls, total(before.value), before.slope, before.curvature, gauss_newton=form.gauss_newton)


class PointDerivatives(NamedTuple):
    """For the vectors in ``which``, these are the loss's derivatives by the model at some points, and the model's own.

    The first two have the shape (vectors, points), and ``jacobian`` has (vectors, parameters, points).
    """

    which: slice
    slope: Array
    curvature: Array
    jacobian: Array


class CompiledObjective(Objective):
    """This objective is a form on some data, in machine code.

    ``scores`` is the form that gives the variance of the gradient; without it the cost is a sum of squares. ``walls``
    is, for each point, the distance in counts to where the loss ends; or any constant, if the point has no wall.
    """

    def __init__(
        self,
        form: Form,
        inputs: Inputs,
        space: ParameterSpace,
        functions: Sequence[Opaque] = (),
        scores: Form | None = None,
        walls: Node | None = None,
    ) -> None:
        self._form = form
        self._inputs = inputs
        self._space = space
        self._functions = functions
        self._scores = scores
        self._walls = walls
        self._size = space.lower.shape[-1]
        self._runs: dict[tuple[Part, bool], Run] = {}
        is_rough = bool(functions) and any(function.rough for function in functions)
        self.newton = not (form.gauss_newton or is_rough)
        self.precision = DIFFERENCED_MODEL if functions else EXACT
        self.has_walls = walls is not None

    def with_scalars(self, scalars: Mapping[str, float]) -> CompiledObjective:
        """Return the same objective with other values for some of its numbers."""
        inputs = self._inputs.updated(None, **scalars)
        return CompiledObjective(self._form, inputs, self._space, self._functions, self._scores, self._walls)

    def with_walls(self, walls: Node) -> CompiledObjective:
        """Return the same objective, knowing where its walls are."""
        return CompiledObjective(self._form, self._inputs, self._space, self._functions, self._scores, walls)

    def softened(self, softness: float) -> Objective:
        if self._walls is None:
            return self
        inputs = self._inputs.updated(None, **{_SOFTNESS: softness})
        forms = _softened_forms(self._form, self._walls)
        parts = [CompiledObjective(form, inputs, self._space, self._functions, self._scores) for form in forms]
        return Summed(parts, [np.arange(self._size)] * len(parts), self._size)

    def _kernel(self, part: Part, careful: bool) -> Kernel:
        return kernel_of(self._form, self._size, self._space.transform, part, careful)

    def _bound(self, part: Part, careful: bool) -> Run:
        """Return a kernel with this objective's data. It is kept, since native code holds only its address."""
        run = self._runs.get((part, careful))
        if run is None:
            run = Run(self._kernel(part, careful), self._inputs, self._size, self._functions)
            self._runs[part, careful] = run
        return run

    def for_native_loop(self) -> NativeCall | None:
        return self._bound("all", False).for_native_loop() if self._size <= WIDEST_FUSED else None

    def careful_for_native_loop(self) -> NativeCall | None:
        return self._bound("all", True).for_native_loop() if self._size <= WIDEST_FUSED else None

    def _answers(self, part: Part, theta: Array, rows: Array) -> Array:
        """Return a kernel's answers. Where a value is finite and a derivative is not, they are the careful kernel's."""
        answers, is_doubtful = self._bound(part, False)(theta, rows)
        if is_doubtful:
            again = np.isfinite(answers[:, 0]) & ~np.isfinite(answers).all(axis=1)
            answers[again], _ = self._bound(part, True)(theta[again], rows[again])
        return answers

    def values(self, theta: Array, rows: Array) -> Array:
        return self._answers("value", theta, rows)[:, 0]

    def gradients(self, theta: Array, rows: Array) -> Gradients:
        answers = self._answers("gradient", theta, rows)
        return Gradients(answers[:, 0], answers[:, 1:])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        size = self._size
        if size <= WIDEST_FUSED:
            return Quadratics(self._answers("all", theta, rows), size)
        if self._form.gauss_newton and self._form.extra is ZERO:
            whole = Quadratics.zeros(len(theta), size)
            whole.value[:] = self.values(theta, rows)
        else:
            whole = Quadratics(self._answers("without products", theta, rows), size)
        is_threaded = size * size * self._inputs.length > _THREADED_PRODUCT
        with np.errstate(all="ignore"), serial_algebra(with_scipy=False) if is_threaded else nullcontext():
            for which, slope, curvature, jacobian in self.points(theta, rows):
                whole.gradient[which] += (jacobian @ slope[..., None])[..., 0]
                whole.hessian[which] += (jacobian * curvature[:, None]) @ jacobian.swapaxes(1, 2)
        return whole

    def points(self, theta: Array, rows: Array, whole: bool = False) -> Iterator[PointDerivatives]:
        """Yield the derivatives at the points, in pieces of bounded memory. A ``whole`` piece has all of its rows."""
        for which, inputs, own_rows in self._pieces(rows, whole):
            answers = self._at_points(inputs, theta[which], own_rows, careful=False)
            is_finite = np.asarray(np.isfinite(answers).all(axis=2))
            if (is_finite[:, 0] & ~is_finite.all(axis=1)).any():
                answers = self._at_points(inputs, theta[which], own_rows, careful=True)
            yield PointDerivatives(which, answers[:, 0], answers[:, 1], answers[:, 2:])

    def _at_points(self, inputs: Inputs, theta: Array, rows: Array, careful: bool) -> Array:
        if inputs is self._inputs:
            run = self._bound("points", careful)
        else:
            run = Run(self._kernel("points", careful), inputs, self._size, self._functions)
        answers, _ = run(theta, rows)
        return answers

    def _pieces(self, rows: Array, whole: bool) -> Iterator[tuple[slice, Inputs, Array]]:
        """Yield which vectors each piece serves, its data, and their rows in that: many rows, or a part of one."""
        inputs = self._inputs
        most_points = _CELLS_AT_ONCE // (self._size + 2)
        # A function that is called may look along x, and so needs the whole of it.
        if inputs.offsets is None and (inputs.length <= most_points or whole or self._functions):
            step = max(most_points // inputs.length, 1)
            for first in range(0, len(rows), step):
                yield slice(first, first + step), inputs, rows[first : first + step]
            return
        for k, row in enumerate(rows):
            single = inputs.row(row)
            for first in range(0, single.length, most_points):
                yield slice(k, k + 1), single.points(slice(first, first + most_points)), ONLY_ROW

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        if self._scores is None:
            return super().gradient_variance(theta, rows)
        scores = CompiledObjective(self._scores, self._inputs, self._space, self._functions)
        return scores.quadratics(theta, rows).hessian

    def is_sum_of_squares(self, theta: Array, rows: Array) -> bool:
        return self._scores is None

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        if self._scores is not None:
            return None
        triangles = np.zeros((len(theta), self._size + 1, self._size + 1))
        for piece in self.points(theta, rows):
            stacked = np.concatenate([self._jacobian_and_residuals(piece), triangles[piece.which]], axis=1)
            triangles[piece.which] = triangle_of(stacked)
        return triangles

    @np.errstate(all="ignore")
    def _jacobian_and_residuals(self, piece: PointDerivatives) -> Array:
        """Return, for a sum of squares, a row for each point with its residual's gradient and then the residual."""
        weights = np.sqrt(piece.curvature / 2)[:, None]
        residuals = np.where(weights == 0, 0, piece.slope[:, None] / (2 * weights))
        gradients = np.where(self._space.free[:, None], piece.jacobian * weights, 0)
        return np.concatenate([gradients, residuals], axis=1).swapaxes(1, 2)
