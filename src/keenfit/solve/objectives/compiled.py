"""The objective of any cost that is a sum over points of some loss of one model value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Literal, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.derivatives.expansion import expand_sums
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import DATA, ZERO, Array, Node, frozen, once
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Kernel, NativeCall, Run, compile_kernel
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Gradients, Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, ONLY_ROW, Objective
from keenfit.solve.space import ParameterSpace
from keenfit.solve.transform import Transform

WIDEST_FUSED = 14  # with more parameters the p² products of first derivatives go to BLAS
_THREADED_PRODUCT = 1 << 18  # multiplications, from which BLAS calls on its threads
_CELLS_AT_ONCE = 1 << 21


class Form(NamedTuple):
    """A cost of ``data + extra``. ``data`` sums a loss over the points, which depends on the parameters through
    ``model`` alone; ``slope`` and ``curvature`` are its derivatives by the model. ``extra`` belongs to no point.

    With ``gauss_newton`` the second derivatives of the model and of ``extra``, which would cancel, are left out.
    """

    model: Node
    data: Node
    slope: Node
    curvature: Node
    extra: Node = ZERO
    gauss_newton: bool = False


def outer_products(score: Node, weight: Node) -> Form:
    """The form whose Hessian is the weighted sum of ∇score ∇scoreᵀ."""
    return Form(score, ZERO, ZERO, weight, gauss_newton=True)


Part = Literal["value", "gradient", "all", "without products", "points"]


@cached(MODELS)
def kernel_of(form: Form, count: int, transform: Transform, part: Part, careful: bool) -> Kernel:
    model, data, slope, curvature, extra = transform.in_graphs(form[:5])
    value = data + once(extra)
    if part == "value":
        return compile_kernel((value,))
    d = Derivatives(careful)
    first, extra_first = d.gradient(model, count), d.gradient(extra, count)
    if part == "points":
        return compile_kernel((slope, curvature, *first), per_point=True)
    slope, curvature = (
        frozen(node) if node.op is not Op.MUL else frozen(node.args[0]) * frozen(node.args[1])
        for node in (slope, curvature)
    )
    fused = part != "without products"
    gradient = [
        (d.total(d.times(slope, first[i]), DATA) if fused else ZERO) + once(extra_first[i]) for i in range(count)
    ]
    if part == "gradient":
        return compile_kernel((value, *gradient))
    hessian = {}
    for i in range(count):
        weighted = d.times(curvature, first[i]) if fused else ZERO
        for j in range(i + 1):
            second = ZERO if form.gauss_newton else d.times(slope, d.of(first[i], j))
            rest = ZERO if form.gauss_newton else once(d.of(extra_first[i], j))
            hessian[i, j] = hessian[j, i] = d.total(d.times(weighted, first[j]) + second, DATA) + rest
    outputs = [value, *gradient, *(hessian[i, j] for i in range(count) for j in range(count))]
    return compile_kernel(tuple(outputs if careful else expand_sums(outputs, [value, model, slope, curvature])))


class CompiledObjective(Objective):
    """``scores`` is the form that gives the variance of the gradient; without it the cost is a sum of squares."""

    def __init__(
        self,
        form: Form,
        inputs: Inputs,
        space: ParameterSpace,
        functions: Sequence[Opaque] = (),
        scores: Form | None = None,
    ) -> None:
        self._form, self._inputs, self._space, self._functions, self._scores = form, inputs, space, functions, scores
        self._count = space.lower.shape[-1]
        self._runs: dict[tuple[Part, bool], Run] = {}
        self.newton = not form.gauss_newton and not (functions and any(function.rough for function in functions))
        self.precision = DIFFERENCED_MODEL if functions else EXACT

    def with_scalars(self, scalars: Mapping[str, float]) -> CompiledObjective:
        inputs = self._inputs._replace(scalars={**self._inputs.scalars, **scalars})
        return CompiledObjective(self._form, inputs, self._space, self._functions, self._scores)

    def _kernel(self, part: Part, careful: bool) -> Kernel:
        return kernel_of(self._form, self._count, self._space.transform, part, careful)

    def _bound(self, part: Part, careful: bool) -> Run:
        if (run := self._runs.get((part, careful))) is None:
            run = self._runs[part, careful] = Run(
                self._kernel(part, careful), self._inputs, self._count, self._functions
            )
        return run

    def for_native_loop(self) -> NativeCall | None:
        return self._bound("all", False).for_native_loop() if self._count <= WIDEST_FUSED else None

    def _run(self, part: Part, theta: Array, rows: Array, careful: bool = False) -> Array:
        answers, doubtful = self._bound(part, careful)(theta, rows)
        if doubtful and not careful:
            again = np.isfinite(answers[:, 0]) & ~np.isfinite(answers).all(axis=1)
            answers[again] = self._run(part, theta[again], rows[again], careful=True)
        return answers

    def values(self, theta: Array, rows: Array) -> Array:
        return self._run("value", theta, rows)[:, 0]

    def gradients(self, theta: Array, rows: Array) -> Gradients:
        answers = self._run("gradient", theta, rows)
        return Gradients(answers[:, 0], answers[:, 1:])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        count = self._count
        if count <= WIDEST_FUSED:
            return Quadratics(self._run("all", theta, rows), count)
        if self._form.gauss_newton and self._form.extra is ZERO:
            whole = Quadratics.zeros(len(theta), count)
            whole.value[:] = self.values(theta, rows)
        else:
            whole = Quadratics(self._run("without products", theta, rows), count)
        is_threaded = count * count * self._inputs.length > _THREADED_PRODUCT
        with np.errstate(all="ignore"), serial_algebra(with_scipy=False) if is_threaded else nullcontext():
            for which, slope, curvature, jacobian in self.points(theta, rows):
                whole.gradient[which] += (jacobian @ slope[..., None])[..., 0]
                whole.hessian[which] += (jacobian * curvature[:, None]) @ jacobian.swapaxes(1, 2)
        return whole

    def points(self, theta: Array, rows: Array, whole: bool = False) -> Iterator[tuple[slice, Array, Array, Array]]:
        """In bounded pieces: which problems, the slope and curvature at each point, and the model's gradient."""
        inputs, length = self._inputs, self._inputs.length
        step = _CELLS_AT_ONCE // (self._count + 2)
        if inputs.offsets is None and (length <= step or whole or self._functions):
            many = max(1, step // length)
            pieces = ((slice(k, k + many), inputs, rows[k : k + many]) for k in range(0, len(theta), many))
        else:
            singles = ((k, inputs.row(row)) for k, row in enumerate(rows))
            pieces = (
                (slice(k, k + 1), single.points(slice(begin, begin + step)), ONLY_ROW)
                for k, single in singles
                for begin in range(0, single.length, step)
            )
        for which, piece, piece_rows in pieces:
            for careful in (False, True):
                out = Run(self._kernel("points", careful), piece, self._count, self._functions)(
                    theta[which], piece_rows
                )[0]
                sound = np.asarray(np.isfinite(out).all(axis=2))
                if not (sound[:, 0] & ~sound.all(axis=1)).any():
                    break
            yield which, out[:, 0], out[:, 1], out[:, 2:]

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        if self._scores is None:
            return super().gradient_variance(theta, rows)
        return (
            CompiledObjective(self._scores, self._inputs, self._space, self._functions).quadratics(theta, rows).hessian
        )

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        if self._scores is not None:
            return None
        triangles, free = np.zeros((len(theta), self._count + 1, self._count + 1)), self._space.free
        for which, slope, curvature, jacobian in self.points(theta, rows):
            with np.errstate(all="ignore"):
                weight = np.sqrt(curvature / 2)[:, None]
                residuals = np.where(weight == 0, 0, slope[:, None] / (2 * weight))
                matrices = np.concatenate([np.where(free[:, None], jacobian * weight, 0), residuals], axis=1).swapaxes(
                    1, 2
                )
            triangles[which] = triangle_of(np.concatenate([matrices, triangles[which]], axis=1))
        return triangles
