"""The unbinned likelihood of a density, as graphs."""

from __future__ import annotations

from keenfit.engine.ir.graph import DATA, ONE, ZERO, Node, column, scalar, total, total_log
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.normalisation.lowering import Lowering
from keenfit.solve.objectives.compiled import Form, outer_products


@cached(MODELS)
def log_density(graph: Node) -> Node:
    return split_exponent(graph).log()


@cached(MODELS)
def likelihood_forms(
    lowering: Lowering, extended: bool, weighted: bool, smooth: bool, on_grid: bool
) -> tuple[Form, Form]:
    """−2 ln L, and the variance of its gradient."""
    density, whole = (lowering.integrated(*lowering.everywhere(how)) for how in ("point", "range"))
    weight, gain = column("weights") if weighted else ONE, scalar("gain")
    score = log_density(density if extended else density / whole)
    scores = outer_products(score, (4 * gain * gain) * (weight if on_grid else weight * weight))
    if DATA in whole.axes:  # it depends on the given columns, so each event has its own
        model = score - whole * (scalar("share") / scalar("events")) if extended else score
        return Form(model, -2 * gain * total(weight * model), (-2 * gain) * weight, ZERO), scores
    if not smooth:
        # A kink's curvature lies between the events. The scatter of their scores measures it all the same.
        expected = 2 * gain * scalar("share") * whole if extended else ZERO
        return (
            Form(
                score,
                -2 * gain * total(weight * score),
                (-2 * gain) * weight,
                (2 * gain) * weight,
                expected,
                gauss_newton=True,
            ),
            scores,
        )
    extra = 2 * gain * (scalar("share") * whole if extended else scalar("events") * log_density(whole))
    factor, exponent = split_exponent(density)
    if not factor.axes:
        model = log_density(density)
        return Form(model, -2 * gain * total(weight * model), (-2 * gain) * weight, ZERO, extra), scores
    model, exponent = split_exponent(density).steady()
    logs = total(weight * log_density(density)) if weighted else total_log(model) + total(exponent)
    inverse = 1 / model
    return (
        Form(
            model, -2 * gain * logs, (-2 * gain) * (weight * inverse), (2 * gain) * (weight * inverse * inverse), extra
        ),
        scores,
    )
