"""These are the stand-ins for ``numpy.polynomial``. They load only once a traced function uses that package."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy import polynomial as numpys

from keenfit.engine.trace.vocabulary import series

# For each family, these are NumPy's class and the function that sums a series.
_FAMILIES: dict[str, tuple[Any, Callable[..., Any]]] = {
    "polynomial": (numpys.Polynomial, numpys.polynomial.polyval),
    "chebyshev": (numpys.Chebyshev, numpys.chebyshev.chebval),
    "legendre": (numpys.Legendre, numpys.legendre.legval),
    "laguerre": (numpys.Laguerre, numpys.laguerre.lagval),
    "hermite": (numpys.Hermite, numpys.hermite.hermval),
    "hermite_e": (numpys.HermiteE, numpys.hermite_e.hermeval),
}


class _Polynomial:
    """This stands in for an object of one of NumPy's classes, as far as calling it goes."""

    def __init__(self, family: str, coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> None:
        kind, _ = _FAMILIES[family]
        self._family = family
        self._coefficients = list(coef)
        domain = kind.domain if domain is None else domain
        window = kind.window if window is None else window
        self._offset, self._scale = numpys.polyutils.mapparms(domain, window)

    def __call__(self, x: Any) -> Any:
        return series(self._family, self._offset + self._scale * x, self._coefficients)


def _sum_series(family: str, x: Any, c: Sequence[Any]) -> Any:
    return series(family, x, list(c))


def polynomial_on_tracers(value: Any) -> Callable[..., Any] | None:
    """Return what does the work of one of the package's functions, classes or objects on tracers, if anything does."""
    for family, (kind, sum_series) in _FAMILIES.items():
        if value is sum_series:
            return partial(_sum_series, family)
        if value is kind:
            return partial(_Polynomial, family)
        if type(value) is kind:
            return _Polynomial(family, value.coef, value.domain, value.window)
    return None
