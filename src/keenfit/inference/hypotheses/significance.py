"""A significance says by how many standard deviations the data needs a signal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.errors import InputError, listed, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.statistic import Test, without_default_bound
from keenfit.inference.hypotheses.toys import TIE, ToyMaker, Toys

_MOST_NAMED = 4  # bins in a message


def significance(fit: Fit, name: str, toys: Any, rng: Any, executor: Any) -> float:
    """Return the significance of a parameter above 0: by the asymptotic formula, or from so many toys."""
    test = Test(without_default_bound(fit, name), name)
    null = test.without_signal()
    floating = test.floating(null)
    if not null.started[0]:
        _refuse_empty_templates(test)
    is_unsigned = bool(floating.any()) and test.has_no_sign()
    observed = float(test.rise(null)[0]) if test.best > 0 or is_unsigned else 0.0
    if toys is None or toys == 0:
        test.refuse_floating(floating, "significance")
        return test.fit.score_of(test.k, observed * test.unit)
    if not null.started[0]:
        return math.inf
    without_signal = ToyMaker(test, toys, rng, executor, floating).at(test.values_of(null), 0.0)
    return _score_among(without_signal, observed, is_unsigned)


def _refuse_empty_templates(test: Test) -> None:
    """Refuse to call data impossible without the signal, if that may only be for want of simulated events."""
    fit = test.fit
    values = np.where(test.mask, 0, fit.values)
    for term, places in fit.cost.templates:
        if not term.templates_are_exact:
            empty = listed(np.flatnonzero(term.bin_means(values[None, places])[0] <= 0), _MOST_NAMED)
            raise InputError(
                f"Without {test.name} the templates cannot give this data: they are empty in bin {empty} of the"
                " fit. That no background was simulated there does not show that there is none. Merge bins."
            )


def _score_among(toys: Toys, observed: float, is_unsigned: bool) -> float:
    """Return the Gaussian score of the share of toys whose statistic is as high as the observed one."""
    from scipy.special import ndtri

    count = len(toys.best)
    statistics = np.where((toys.best > 0) | is_unsigned, toys.rises[:, 0], 0)
    beyond = int((statistics >= observed - TIE).sum())
    score = max(float(-ndtri((beyond + 1) / (count + 1))), 0.0)
    if not beyond:
        warn(f"None of {count:,} toys is as extreme as the data, so {score:.2f} is only a lower bound. Use more toys.")
    return score
