"""Where most of a few quick guesses lead to one minimum, that needs no search.

This is the search's first restart without any of its bookkeeping, which would take longer than a small fit does. It
serves a curve without features; a peak or a wave may as well be somewhere that no guess has come near.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import Solutions
from keenfit.search.drawing.candidates import Candidates, first_draws, fixed_values, has_dimensions
from keenfit.search.landscape import SAMPLE, solve_linear, unit_of_a_search
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

_FOLLOWED = 5  # guesses, which are spread over the better half
_AGREEING = 3  # of those
_TO_COMPARE = Tolerance(goal=1e-6, close=1e-3, most=40)
_SAME = 1e-3  # in χ²
_RIVAL = 25.0  # in χ²: a guess that ends nearly as low elsewhere shows that there may be more minima


@np.errstate(all="ignore")
def agreed_minimum(cost: Cost, space: ParameterSpace, kept: Array) -> Minima | None:
    """Return the minimum to which most guesses that keep these values lead; or None, if there is none or no guess."""
    is_plain = len(cost.terms) == 1 and cost.extent.batch is None and cost.likelihood.quadratic
    if not (is_plain and cost.extent.size <= SAMPLE and has_dimensions(cost)) or any(cost.searchable[0][0].features):
        return None
    linear = cost.linear(space.free_places)
    count = first_draws(len(space.free_places) - len(linear))
    drawn = Candidates(cost, space, np.random.default_rng(0)).draw_by_dimensions(count, kept)
    problem = Problem(cost.objective(space), space, unit_of_a_search(cost, space))
    theta, values = solve_linear(cost, problem, space.to_solver(drawn), ONLY_ROW.repeat(count), linear)
    followed = values.argsort()[: count // 2 : count // (2 * _FOLLOWED)]
    minima = run_loop(problem, theta[followed], ONLY_ROW.repeat(len(followed)), _TO_COMPARE)
    values = minima.reached
    best = values.argmin()
    gaps = ((values - values[best]) / minima.unit[best]).tolist()
    arrivals = sum(gap < _SAME for gap in gaps)
    has_a_rival = any(_SAME <= gap < _RIVAL for gap in gaps)
    return minima[best : best + 1] if minima.converged[best] and arrivals >= _AGREEING and not has_a_rival else None


def is_agreed_on(found: Solutions) -> bool:
    """Return whether guesses that know nothing of the start lead to a single fit's minimum too."""
    agreed = agreed_minimum(found.cost, found.space, fixed_values(found.space))
    return agreed is not None and abs(agreed.value.item() - found.fmin.item()) < _SAME * agreed.unit.item()
