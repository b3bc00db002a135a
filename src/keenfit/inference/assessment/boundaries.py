"""These findings say which parameters rest on a boundary, where a symmetric error says little."""

from __future__ import annotations

from itertools import compress

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed
from keenfit.inference.assessment.fit import Fit
from keenfit.solve.errors.suspects import on_limits

_MOST_NAMED = 3  # parameters on limits that each get a finding


def boundary_findings(fit: Fit) -> list[Finding]:
    """Return a finding for each boundary on which the minimum lies."""
    solution = fit.solution
    if not solution.converged:
        return []
    limited = on_limits(fit.space, solution.theta, solution.root) & ~solution.unbounded
    found = _on_own_limits(fit, limited | solution.unbounded)
    on_combinations = _on_linear_limits(fit)
    explained = np.isin(fit.cost.names, [name for finding in on_combinations for name in finding.parameters])
    found += on_combinations
    on_wall = _names(fit, solution.pressed & ~limited & ~explained)
    if on_wall:
        message = (
            f"The minimum lies on a boundary of the model, which holds {listed(on_wall)}: an expected count is 0, or an"
            " edge of the model rests on the data. The errors come from the profiles, and are only a rough guide."
            " Quote interval()."
        )
        found.append(Finding("at-limit", message, on_wall))
    profiled = _names(fit, solution.profiled & ~limited)
    if profiled:
        message = (
            f"The fit is no parabola in {listed(profiled)}, as happens where a parameter that enters as a square is 0."
            " The errors come from the profiles, and are only a rough guide. Quote interval()."
        )
        found.append(Finding("at-limit", message, profiled))
    return found


def several_on_limits(names: tuple[str, ...]) -> Finding:
    """Return one finding for parameters on their limits, where there are too many for one each."""
    state = "are on their limits" if len(names) > 1 else "is on its limit"
    message = f"{listed(names, 4)} {state}, where a symmetric error is only a rough guide. Quote interval()."
    return Finding("at-limit", message, names)


def on_linear_limit(statement: str, names: tuple[str, ...]) -> Finding:
    """Return the finding that the combination of these parameters is on a limit, as the statement says."""
    advice = f"The symmetric errors of {listed(names)} are only a rough guide. Quote interval()."
    return Finding("at-limit", f"{statement} {advice}", names)


def _names(fit: Fit, mask: Array) -> tuple[str, ...]:
    return tuple(compress(fit.cost.names, mask))


def _on_own_limits(fit: Fit, limited: Array) -> list[Finding]:
    """Return a finding for each of these parameters. Of many, those that are nuisances share one."""
    found = []
    nuisances = limited & np.isin(fit.cost.names, list(fit.priors)) if limited.sum() > _MOST_NAMED else limited & False
    if nuisances.any():
        found.append(several_on_limits(_names(fit, nuisances)))
    for k in np.flatnonzero(limited & ~nuisances).tolist():
        name = fit.cost.names[k]
        found.append(Finding("at-limit", f"{_why_limited(fit, k)} Quote interval({name!r}), or fix it.", (name,)))
    return found


def _why_limited(fit: Fit, k: int) -> str:
    """Return the sentences that say on which limit parameter k is, and where that limit comes from."""
    name = fit.cost.names[k]
    value = fit.values[k]
    if fit.solution.unbounded[k] or np.isinf(value):
        return (
            f"{name} runs to infinity, where the model has a proper limit: the data bounds it on one side only. The"
            " rest of the fit stands."
        )
    limit = min(fit.space.user_limits()[:, k], key=lambda end: abs(end - value))
    message = f"{name} is on its limit, {limit:.6g}, so its symmetric error is only a rough guide."
    if k not in fit.space.inferred:
        return message
    if fit.cost.likelihood.constants:
        return f"{message} That limit is the workspace's; limits= replaces it."
    return (
        f"{message} That limit was inferred from the model, as it is for a width, a yield or a fraction;"
        f" limits={{{name!r}: (None, None)}} lifts it."
    )


def _on_linear_limits(fit: Fit) -> list[Finding]:
    limits = fit.space.linear_limits
    if limits is None:
        return []
    is_reached = limits.reached(fit.solution.theta, fit.solution.root)
    found = []
    for k in np.flatnonzero(is_reached).tolist():
        names = _names(fit, (limits.weights[k] != 0) & fit.space.free)
        found.append(on_linear_limit(limits.statements[k], names))
    return found
