"""These special functions are written as plain arithmetic, so that they run on whole vectors.

Each node carries its value, worked out from frozen arguments, and names the node that is its derivative. That is far
shorter than differentiating the approximation, and keeps the precision where a formula would cancel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import chain_rule
from keenfit.engine.ir.graph import ONE, ZERO, Node, const, frozen, make, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.arithmetic import define_carrier
from keenfit.engine.math.complexes import Complex
from keenfit.engine.math.functions import ROOT_PI, call, define_function, exp, horner, log1p
from keenfit.engine.runtime.caches import PARTS, cached

_STEP = 0.5  # of the trapezoidal rule, whose error is exp(-(pi/step)^2)
_NEAR = 6.5  # the rule serves for |z| below this, and the continued fraction beyond
_GAUSSIAN_REACH = 6.0  # exp(-36) is below a double's precision
_NEAR_REAL_AXIS = 0.5  # below this imaginary part of z, the continued fraction misses the Gaussian
_RATIO_SERIES_BELOW = 0.025  # for a smaller |u|, log(1 + u)/u and its derivatives come from their power series
_RATIO_SERIES_LENGTH = 10  # enough for a double there
_FRACTION_DEPTH = 14  # enough for a double beyond _NEAR


def log1p_ratio(u: Node, order: int = 0) -> Node:
    """Return log(1 + u)/u or one of its derivatives, smooth through u = 0."""
    v = frozen(u)
    inverse = 1 / v
    direct = log1p(v) * inverse
    for k in range(1, order + 1):
        direct = ((-1) ** (k - 1) * math.factorial(k - 1) * (1 / (1 + v)) ** k - k * direct) * inverse
    powers = reversed(range(order, order + _RATIO_SERIES_LENGTH))
    series = horner([(-1) ** j * math.perm(j, order) / (j + 1) for j in powers], v)
    return make(Op.LOG1P_RATIO, (where(abs(v) < _RATIO_SERIES_BELOW, series, direct), u), order)


def chebyshev_series(coefficients: Sequence[float], x: Node) -> Node:
    """Return the sum of coefficients[k] T_k(x), by Clenshaw's recurrence."""
    v = frozen(x)
    current = previous = ZERO
    for coefficient in coefficients[:0:-1]:
        following = (2 * v) * current + (coefficient - previous)
        previous = current
        current = following
    return make(Op.CHEBYSHEV_SERIES, (v * current + (coefficients[0] - previous), x), tuple(coefficients))


class VoigtPart(NamedTuple):
    """This payload says which derivative of the complex Voigt profile a node is, and which part of it."""

    order: int = 0
    imaginary: bool = False


def voigt_profile(x: Node, sigma: Node, gamma: Node, order: int = 0, imaginary: bool = False) -> Node:
    """Return the Voigt profile: the real part of F = w((x + iγ)/(σ√2))/(σ√(2π)), where w is Faddeeva's function.

    With ``order``, return the real or imaginary part of that derivative of F by x. It is NaN for a negative width.
    """
    whole = _faddeeva(frozen(x), frozen(sigma), frozen(gamma), order)
    return make(Op.VOIGT_PART, (whole.imag if imaginary else whole.real, x, sigma, gamma), VoigtPart(order, imaginary))


@cached(PARTS)
def _faddeeva(x: Node, sigma: Node, gamma: Node, order: int) -> Complex:
    """Return a derivative by x of the function F that ``voigt_profile`` describes."""
    gamma = where(sigma < 0, math.nan, where(gamma < 0, math.nan, gamma))
    unit = math.sqrt(0.5) / sigma
    across = x * unit
    up = gamma * unit
    is_near = across**2 < _NEAR**2 - up**2
    gaussian = exp(-(across**2)) * (unit / ROOT_PI)
    zeta = Complex(x, gamma)
    precision = 1 / sigma**2
    inner = _differentiated(_trapezoidal(across, up, is_near) * gaussian, zeta, precision, order)
    outer = _continued_fraction(zeta, sigma, order)
    # Close to the real axis the fraction misses the Gaussian, which is all that is left as gamma goes to 0.
    wing = where(up < _NEAR_REAL_AXIS, _differentiated_gaussian(gaussian, x, precision, order), 0)
    return Complex(where(is_near, inner.real, outer.real + wing), where(is_near, inner.imag, outer.imag))


def _differentiated(value: Complex, zeta: Complex, precision: Node, order: int) -> Complex:
    """Return a derivative of F from its value, by σ² F' = i/π − ζ F.

    Upwards this recurrence loses few digits near the origin, and all of them far away.
    """
    below = Complex(ZERO, const(-1 / math.pi))
    for k in range(order):
        above = (zeta * value + below * max(k, 1)) * -precision
        below = value
        value = above
    return value


def _differentiated_gaussian(value: Node, x: Node, precision: Node, order: int) -> Node:
    """Return a derivative of a Gaussian from its value, by Hermite's recurrence."""
    below = ZERO
    for k in range(order):
        above = -precision * (x * value + k * below)
        below = value
        value = above
    return value


def _trapezoidal(x: Node, y: Node, near: Node) -> Complex:
    """Return exp(x²) w(x + iy), by the trapezoidal rule on nodes that straddle x, with the residue of the pole.

    The terms of the real part are all positive, so it keeps its relative precision however small y is.
    """
    rise = exp(_STEP * abs(x))

    def sums(ratio: Node, reach: float) -> tuple[Node, Node]:
        offsets = np.arange(_STEP / 2, reach, _STEP)[::-1].tolist()
        weights = [_STEP / math.pi * math.exp(-s * s) / (y * y + s * s) for s in offsets]
        moments = [s * weight for s, weight in zip(offsets, weights, strict=True)]
        return ratio * horner(weights, ratio**2), ratio * horner(moments, ratio**2)

    inward, inward_moment = sums(rise, _NEAR + _GAUSSIAN_REACH)
    outward, outward_moment = sums(1 / rise, _GAUSSIAN_REACH)
    residue = 2 * exp(y * y) / (1 + exp(2 * math.pi / _STEP * y))
    phase = where(near, x * (2 * y), 0)
    odd = inward_moment - outward_moment
    return Complex(
        y * (inward + outward) + residue * call(Op.COS, phase), where(x < 0, -odd, odd) - residue * call(Op.SIN, phase)
    )


def _inverse(z: Complex) -> Complex:
    return z.conjugate() * (1 / z.norm())


def _continued_fraction(zeta: Complex, sigma: Node, order: int) -> Complex:
    """Return a derivative of F by the recurrence run downwards. At σ = 0 it is exactly the Cauchy distribution's."""
    inverse = _inverse(zeta)
    ratio = inverse * inverse * sigma**2
    terms = dict.fromkeys((_FRACTION_DEPTH, _FRACTION_DEPTH - 1), Complex(ONE, ZERO))
    for k in reversed(range(_FRACTION_DEPTH)):
        terms[k - 1] = terms[k] + ratio * terms[k + 1] * (-k - 1)
    front = _inverse(terms[-1])
    for _ in range(order + 1):
        front = front * inverse
    return front * terms[order] * Complex(ZERO, const((-1) ** order * math.factorial(order) / math.pi))


def _voigt_by_x(f: Node, *args: Node) -> Node:
    order, imaginary = f.payload or VoigtPart()
    x, sigma, gamma = args[-3:]
    return voigt_profile(x, sigma, gamma, order + 1, imaginary)


def _voigt_by_sigma(f: Node, *args: Node) -> Node:
    return args[-2] * _voigt_by_x(_voigt_by_x(f, *args), *args)  # the heat equation


def _voigt_by_gamma(f: Node, *args: Node) -> Node:
    order, imaginary = f.payload or VoigtPart()
    x, sigma, gamma = args[-3:]
    return (1 if imaginary else -1) * voigt_profile(x, sigma, gamma, order + 1, not imaginary)


def _ratio_slope(f: Node, value: Node, u: Node) -> Node:
    return log1p_ratio(u, f.payload + 1)


def _series_slope(f: Node, value: Node, x: Node) -> Node:
    return chebyshev_series(np.polynomial.chebyshev.chebder(f.payload).tolist(), x)


_VOIGT_PARTIALS = (_voigt_by_x, _voigt_by_sigma, _voigt_by_gamma)
define_function(Op.VOIGT_PROFILE, None, *_VOIGT_PARTIALS)
define_carrier(Op.VOIGT_PART, arity=4, payload=VoigtPart, derivative=chain_rule(None, *_VOIGT_PARTIALS))
define_carrier(Op.LOG1P_RATIO, arity=2, payload=int, derivative=chain_rule(None, _ratio_slope))
define_carrier(Op.CHEBYSHEV_SERIES, arity=2, payload=tuple, derivative=chain_rule(None, _series_slope))


def vectorise(node: Node) -> Node:
    """Return the form of a node that runs on whole vectors, where SciPy's would run lane by lane."""
    return voigt_profile(*node.args[:3]) if node.op is Op.VOIGT_PROFILE else node  # type: ignore[arg-type]
