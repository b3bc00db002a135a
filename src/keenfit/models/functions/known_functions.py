"""This module finds the stand-in of a part of NumPy, SciPy, numba or ``math``, whose own code is not followed."""

from __future__ import annotations

import cmath
import contextlib
import math
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from keenfit.engine.trace.arrays import ARRAY_FUNCTIONS, holds_tracers, vectorised
from keenfit.engine.trace.tracing import Tracer
from keenfit.engine.trace.vocabulary import NAMES, Untraceable
from keenfit.models.functions.python_standins import BUILTINS, CONVERTERS, by_name, trace_math_call, where_traced
from keenfit.models.functions.reach import package_of

Follow = Callable[[FunctionType], Callable[..., Any]]  # it makes a stand-in from a function's own code


def of_a_library(value: Any, follow: Follow) -> Any:
    """Return the stand-in of a value that one of these libraries defines, or None if it has none."""
    is_definition = isinstance(value, type | FunctionType | BuiltinFunctionType)
    package = package_of(value if is_definition else type(value))
    if package in ("numpy", "builtins"):
        return _of_numpy(value, follow)
    if package in ("math", "cmath") and any(value is vars(module).get(value.__name__) for module in (math, cmath)):
        return partial(where_traced, value, partial(trace_math_call, value))
    if package == "numba":
        return _of_numba(value, follow)
    if package in ("scipy", "numba_stats"):
        return _of_statistics(value, package, follow)
    # numba-stats reaches SciPy's C functions through objects whose classes have their names.
    if hasattr(type(value), "__wrapper_address__") and type(value).__name__ in NAMES:
        return partial(by_name, type(value).__name__)
    return None


def _of_numpy(value: Any, follow: Follow) -> Any:
    """Return the stand-in of one of NumPy's functions, types or callable objects, or None if it needs none."""
    kind = type(value)
    if value is np.vectorize:
        return _vectorize
    if kind is np.vectorize:
        is_python = isinstance(value.pyfunc, FunctionType)
        function = follow(value.pyfunc) if is_python else of_a_library(value.pyfunc, follow)
        return _vectorize(function or value.pyfunc, value.otypes, signature=value.signature)
    if str(getattr(value, "__module__", "")).startswith("numpy.polynomial"):
        from keenfit.engine.trace.polynomials import polynomial_on_tracers

        on_tracers = polynomial_on_tracers(value)
        return on_tracers and partial(_numpys_or_ours, value, on_tracers)
    if kind is np.poly1d:
        return partial(np.polyval, value.coeffs)
    if not callable(value) or kind.__hash__ is None:
        return None
    if value in ARRAY_FUNCTIONS:
        return partial(_numpys_or_ours, value, ARRAY_FUNCTIONS[value])
    return CONVERTERS.get(value)


def _numpys_or_ours(original: Callable[..., Any], replacement: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call the replacement if an argument holds tracers.

    What the replacement refuses is left to NumPy, which can do much with tracers as the elements of an array.
    """
    traced = [arg for arg in (*args, *options.values()) if holds_tracers(arg)]
    if not traced:
        return original(*args, **options)
    try:
        return replacement(*args, **options)
    except TypeError:
        if all(isinstance(arg, np.ndarray | Tracer) for arg in traced):
            with contextlib.suppress(Exception):  # the refusal names the cause better
                return original(*args, **options)
        raise


def _vectorize(pyfunc: Callable[..., Any], otypes: Any = None, *, excluded: Any = None, signature: Any = None) -> Any:
    """Stand in for ``np.vectorize``. The arguments that are ``excluded`` reach the function as they are anyway."""
    if signature is not None:
        raise Untraceable("it vectorizes a function of whole arrays")
    if otypes is not None and any(np.dtype(kind) not in (np.float64, np.complex128) for kind in otypes):
        raise Untraceable("it vectorizes a function into another type than float")
    return partial(vectorised, pyfunc)


def _of_numba(value: Any, follow: Follow) -> Any:
    """Return the stand-in of a function that numba has compiled, which runs its Python code; or None."""
    if getattr(value, "__name__", "") == "prange":
        return BUILTINS["range"]
    if hasattr(value, "py_func"):
        return follow(value.py_func)
    if hasattr(value, "_dispatcher"):  # of numba.vectorize
        return partial(vectorised, follow(value._dispatcher.py_func))
    return None


def _of_statistics(value: Any, package: str, follow: Follow) -> Any:
    """Return the stand-in of a distribution or a special function of SciPy or numba-stats, or None."""
    from keenfit.models.functions.libraries import of_statistics

    distribution = of_statistics(value, follow)
    if distribution is not None or not callable(value):
        return distribution
    name = getattr(value, "__name__", "")
    if package == "scipy" and name in NAMES and ".special" in value.__module__:
        return partial(where_traced, value, partial(by_name, name))
    return None
