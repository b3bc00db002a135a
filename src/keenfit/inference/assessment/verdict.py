"""These findings follow from the minimum itself. They say whether it can be trusted, and how well it fits."""

from __future__ import annotations

from itertools import compress

import numpy as np

from keenfit.costs.corrections import gradient_noise
from keenfit.costs.curves import share_in_pattern
from keenfit.costs.term import Term
from keenfit.errors import Finding, listed, stated
from keenfit.inference.assessment.boundaries import boundary_findings
from keenfit.inference.assessment.chances import ALARM, SUSPICIOUS, event_misfits
from keenfit.inference.assessment.fit import Fit
from keenfit.minima.origins import LOST, FarOrigin, far_origin
from keenfit.minima.solution import OtherMinimum
from keenfit.solve.objective import ONLY_ROW

_GROSS = 0.15  # of the data's variance: a pattern in the residuals that holds more is no detail
_EXTREME = 1e100  # the square of such a value, times that of the data, is near the end of the floats
# This is a singular value of the correlations' root, whose least is roughly that of the Jacobian.
_CLEARLY_APART = 100 * LOST
_NOTICEABLE = 0.02  # of an error; a smaller change seldom shows in its two digits
_AS_GOOD = 0.005  # in χ²: a minimum that is higher by less was left for another reason than its height


def _named(fit: Fit, mask: np.ndarray) -> tuple[str, ...]:
    return tuple(compress(fit.cost.names, mask))


def _stated(fit: Fit, values: np.ndarray) -> str:
    return stated(fit.cost.names, values)


def failures(fit: Fit) -> list[Finding]:
    """Return the findings that make a fit invalid."""
    if fit.solution.bad_data:
        message = (
            "This row's data cannot be fitted: it is empty, or has a value that is not allowed, such as NaN or an error"
            " of 0. Make a cost of this row alone to see which."
        )
        return [Finding("bad-data", message)]
    if not fit.solution.started:
        return [_no_start(fit)]
    found = _faults_of_the_minimum(fit)
    if not fit.has_errors:
        found.append(_no_scatter_left(fit))
    return found + fit.objections


def _no_start(fit: Fit) -> Finding:
    faults = (term.fault(fit.values[places]) for term, places in fit.cost.having(Term))
    first_fault = next(filter(None, faults), "")
    message = (
        f"The cost has no finite value at {_stated(fit, fit.values)}{first_fault}. Give a start, or limits, where the"
        " model exists."
    )
    return Finding("not-converged", message, _named(fit, fit.space.free))


def _faults_of_the_minimum(fit: Fit) -> list[Finding]:
    """Return the findings that say why the fit has not converged, or leaves parameters undetermined."""
    solution = fit.solution
    if solution.collapse:
        return [solution.collapse]
    free = _named(fit, fit.space.free)
    undetermined = _named(fit, solution.undetermined)
    origin = None if solution.sound else _origin_to_blame(fit)
    if origin:
        return [Finding("degenerate" if undetermined else "not-converged", origin.advice(), undetermined or free)]
    found = []
    if undetermined and not solution.has_lost_a_background:
        found.append(_degenerate(fit))
    has_run_away = _are_extreme(fit.values[solution.undetermined]).any()  # which the finding above has said
    if not solution.converged and not has_run_away:
        message = (
            f"The fit did not reach a minimum; it stopped at {_stated(fit, fit.values)}. A parameter may be running"
            " away, or the model may cease to exist there (a density that reaches 0, a root of a negative number)."
            " Give other starts or limits, fix a parameter, or simplify the model."
        )
        found.append(Finding("not-converged", message, free))
    return found


def _no_scatter_left(fit: Fit) -> Finding:
    free = _named(fit, fit.space.free)
    points = "so few points in a part without yerr" if fit.spare is None else f"{fit.spare + fit.fitted:g} points"
    message = (
        f"With {points} and {fit.fitted} parameters ({listed(free)}) no scatter is left to estimate the errors from."
        " Give yerr, or more points."
    )
    return Finding("no-dof", message, free)


def _origin_to_blame(fit: Fit) -> FarOrigin | None:
    """Return the far origin of a variable, if that entangles what is undetermined."""
    origin = far_origin(fit.cost, fit.values, fit.space.free)
    undetermined = _named(fit, fit.solution.undetermined) if fit.solution.converged else ()
    return None if origin is None or (undetermined and set(undetermined).isdisjoint(origin.names)) else origin


def _degenerate(fit: Fit) -> Finding:
    """Return the finding that names the parameters which the data does not determine, and says what to do."""
    names = _named(fit, fit.solution.undetermined)
    message = _why_undetermined(fit, names)
    if fit.solution.converged:
        message += " The other parameters keep their errors."
    return Finding("degenerate", message, names)


def _are_extreme(values: np.ndarray) -> np.ndarray:
    return np.asarray((abs(values) > _EXTREME) | ((values != 0) & (abs(values) < 1 / _EXTREME)))


def _why_undetermined(fit: Fit, names: tuple[str, ...]) -> str:
    """Return the likeliest cause for which these parameters are undetermined, and what to do about it."""
    values = fit.values[fit.solution.undetermined]
    gone = _named(fit, fit.solution.limited & (fit.values == 0))
    if gone:
        pronoun = "them" if len(names) > 1 else "it"
        return (
            f"With {listed(gone)} at 0, the data does not determine {listed(names)}. Fix {pronoun}, or drop that part"
            " of the model."
        )
    is_extreme = _are_extreme(values)
    if is_extreme.any():
        k = int(is_extreme.argmax())
        return (
            f"{names[k]} has reached {values[k]:.3g}, where floating-point numbers cannot hold its error. If it makes"
            " up for a variable far from 0, as in a*exp(-x/tau), subtract a typical value from that variable. Otherwise"
            " it is running away: give it limits, or check that there is a minimum."
        )
    if len(names) > 1:
        return (
            f"The data cannot tell {listed(names)} apart: some change of them leaves the fit as it is. Fix one of"
            " them, merge them into one parameter, or add data that separates them. If the fit has strayed, to"
            f" {stated(names, values)}, give a start or limits instead."
        )
    return (
        f"The fit does not change with {names[0]} near {values[0]:.6g}, so it has no error. Fix it; or, if it places a"
        " sharp step, give the step a width."
    )


def poor_fit(fit: Fit) -> Finding | None:
    """Return a finding if the model does not describe the data. A sound fit is cleared at once, so all can be asked."""
    if not fit.solution.misfit > SUSPICIOUS:
        return None
    names = _named(fit, fit.space.free)
    if fit.tails and fit.tails[0] < ALARM:
        message = (
            f"The model does not describe the data: χ² = {fit.chi2:.4g} for {fit.ndof} degrees of freedom (p ="
            f" {fit.tails[0]:.2g}), so the errors of {listed(names)} mean little. Look at the pulls in plot(): the"
            " model may be wrong, or the errors too small."
        )
        return Finding("poor-fit", message + _doubt_of_the_search(fit), names)
    share = _share_in_pattern(fit)
    if share > _GROSS:
        message = (
            f"The model does not describe the data: {min(share, 1):.0%} of its variance is left as a pattern in the"
            f" residuals, so {listed(names)} mean little. Look at plot(): the model may be wrong, or need a start."
        )
        return Finding("poor-fit", message + _doubt_of_the_search(fit), names)
    if fit.agreement is None:
        for term, [own] in event_misfits(fit.cost, fit.values[None], np.array([fit.solution.misfit])):
            if own:
                message = (
                    f"The model does not describe the events: their histogram lies {own:.1f} standard deviations from"
                    f" it, so the errors of {listed(term.parameters.names)} mean little. Look at plot(), and test it"
                    " with goodness()."
                )
                return Finding("poor-fit", message, term.parameters.names)
    return None


def _doubt_of_the_search(fit: Fit) -> str:
    """Return advice if a far origin has blinded the search, which works with normal equations; or else nothing."""
    if not _may_be_entangled(fit) or fit.cost.is_linear(fit.space):
        return ""
    origin = far_origin(fit.cost, fit.values, fit.space.free, LOST)
    return "" if origin is None else f" The search may also have missed the minimum. {origin.advice()}"


def _may_be_entangled(fit: Fit) -> bool:
    """Return whether some parameters may all but make up for each other, as far as their covariance shows."""
    if fit.is_regular:
        return False
    solution = fit.solution
    if solution.pressed.any() or solution.undetermined.any():  # the covariance is then not that of the curvature
        return True
    errors = np.sqrt(solution.variances)
    has_error = errors > 0
    singular_values = np.linalg.svd(solution.root[has_error] / errors[has_error, None], compute_uv=False)
    return not (singular_values > _CLEARLY_APART).all()


def _share_in_pattern(fit: Fit) -> float:
    """Return the share of the data's variance that is left as a pattern, if nothing else can show a wrong minimum.

    Errors would show it, and a linear model has none.
    """
    cost = fit.cost
    if not cost.likelihood.scatter or len(cost.terms) > 1 or cost.is_linear(fit.space):
        return 0.0
    return share_in_pattern(cost.terms[0], fit.values)


def better_minimum(fit: Fit) -> Finding | None:
    """Return a finding if the search has met a lower minimum, and has not taken it."""
    rival = fit.solution.rival
    if rival is None:
        return None
    message = (
        f"Another minimum is lower by {rival.gap:.3g} in χ², at"
        f" {_stated(fit, rival.values)}. It was not taken, since {rival.why}. If it is the one that you mean, start"
        " there; if not, exclude it with limits."
    )
    return Finding("better-minimum", message, _named(fit, fit.space.free))


def warnings_of(fit: Fit) -> list[Finding]:
    """Return the findings of a valid fit that must not go unseen."""
    return [finding for finding in (poor_fit(fit), better_minimum(fit)) if finding] if fit.valid else []


def _simulation_error(fit: Fit) -> list[Finding]:
    """Return a finding if the scatter of the simulated events that normalise the model adds to the errors."""
    if not (fit.cost.likelihood.noisy and fit.valid):
        return []
    solution = fit.solution
    added = np.zeros(len(fit.values))
    for term, places in fit.cost.having(Term):
        if not term.likelihood.noisy:
            continue
        response = (solution.root @ solution.root.T)[:, places] / 2
        noise = gradient_noise(term, fit.space.of(places), solution.theta[None, places], ONLY_ROW)[0]
        added += ((response @ noise) * response).sum(axis=1)
    with np.errstate(all="ignore"):
        growth = np.nan_to_num((1 - added / (fit.root**2).sum(axis=1)) ** -0.5 - 1)
    if growth.max() < _NOTICEABLE:
        return []
    names = _named(fit, growth >= _NOTICEABLE)
    message = (
        f"The simulation has so few events that its own scatter makes the errors of {listed(names)} larger by up to"
        f" {growth.max():.0%}. The errors include that. Simulate more events to remove it."
    )
    return [Finding("simulation-error", message, names)]


def remarks(fit: Fit) -> list[Finding]:
    """Return the findings that leave a fit valid, apart from those that need more passes over the data."""
    solution = fit.solution
    if not solution.started:
        return []
    found = boundary_findings(fit)
    if solution.has_lost_a_background:
        names = _named(fit, solution.undetermined)
        message = f"A background has no events, so nothing determines {listed(names)}. The rest of the fit stands."
        found.append(Finding("vanished", message, names))
    found += warnings_of(fit) + _simulation_error(fit)
    if fit.valid and fit.tails and fit.tails[1] < ALARM:
        message = (
            f"The fit is better than chance allows: χ² = {fit.chi2:.4g} for {fit.ndof} degrees of freedom (p ="
            f" {fit.tails[1]:.2g} for one this low). The errors of the data are probably too large, or correlated."
            " Check them, or give their covariance."
        )
        found.append(Finding("too-good", message, _named(fit, fit.space.free)))
    if solution.abandoned is not None:
        found.append(_restarted(fit, solution.abandoned))
    if any(term.likelihood.scatter for term in fit.cost.terms):
        message = (
            "No yerr was given, so the errors are estimated from the scatter about the fit, and there is no p-value."
            " Give yerr to test the model."
        )
        found.append(Finding("errors-from-scatter", message))
    return found


def _restarted(fit: Fit, abandoned: OtherMinimum) -> Finding:
    """Return the finding that says where the user's own start led, which a search has then improved on."""
    outcome = "failed"
    if abandoned.gap < np.inf:
        how = f"worse by {abandoned.gap:.3g} in χ²" if abandoned.gap > _AS_GOOD else "which is an alias or a spike"
        outcome = f"ended at {_stated(fit, abandoned.values)}, {how}"
    message = (
        f"The fit from the given start {outcome}. A search found this minimum instead. To stay near the start, pass"
        " search=False."
    )
    return Finding("restarted", message, _named(fit, fit.space.free))
