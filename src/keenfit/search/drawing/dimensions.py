"""Starts from dimensional analysis, for a curve whose arithmetic is too tangled to read, such as a complex fraction."""

from __future__ import annotations

import numpy as np

from keenfit.costs.search_data import SearchData
from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin

_STEP, _EXACT = 1e-5, 1e-6
_PLAIN = (0.3, 1.1)  # a number without a dimension, such as an exponent or a fraction
_DECADES = 30.0  # the ratio of the ends, from which x is a scale and not a place
_PLAIN_DRAWS, _OFTEN = 8, 0.4


@np.errstate(all="ignore")
def _dimensions(data: SearchData, theta: Array) -> Array | None:
    """(3, p): the powers of y and of x in each parameter, if they can make up for other units; and the chance that it
    is a place, which is known if they can make up for a shift of x too."""
    (variable, _), *others = data.columns.items()
    x, size = np.geomspace(0.1, 2, 4 * len(theta)).repeat(2), len(theta)
    rest: dict[Node, Array] = {node: np.arange(len(x)) % 2.0 for node, _ in others}  # the real and imaginary parts
    factors = np.exp(_STEP * np.vstack([np.eye(size + 1), -np.eye(size + 1)]))
    known = rest | {variable: factors[:, -1:] * x}
    [values] = twin.evaluate([data.root], (theta * factors[:, :-1]).T[..., None], data.inputs, known=known)
    up, down = np.split(np.broadcast_to(values, (len(factors), len(x))), 2)
    slopes, level = (up - down) / (2 * _STEP), (up[0] + down[0]) / 2
    if not (np.isfinite(slopes).all() and level.any()):
        return None
    wanted = np.stack([level, -slopes[-1], -slopes[-1] / x], axis=1)
    powers = np.linalg.lstsq(slopes[:-1].T, wanted, rcond=_EXACT)[0]
    is_exact = abs(slopes[:-1].T @ powers - wanted).max(axis=0) < _EXACT * abs(wanted).max()
    powers[:, 2] = powers[:, 2] * theta if is_exact[2] else _OFTEN * (powers[:, 1].round(4) == 1)
    return np.asarray(powers.T.round(4)) if is_exact[:2].all() else None


@np.errstate(all="ignore")
def draw_by_dimensions(data: SearchData, y: Array, count: int, rng: np.random.Generator) -> Array | None:
    """(count, p), from the sizes of y and of x at some point, or a share of x's span. All but places are positive."""
    size, x = data.root.varies.bit_length(), next(iter(data.columns.values()))
    if any(node.op in (Op.SHAPE, Op.DENSITY, Op.OPAQUE) for node in walk([data.root])):
        return None
    batches, is_scale = [], 0 < _DECADES * x.min() < x.max()
    chances = data.heights**2 / (data.heights @ data.heights) if data.heights.any() and not is_scale else None
    # The dimension of a constant phase element depends on its exponent.
    for plain in rng.uniform(*_PLAIN, (_PLAIN_DRAWS, size)):
        if (powers := _dimensions(data, plain)) is None:
            return None
        at = rng.choice(len(x), (-(-count // _PLAIN_DRAWS), size), p=chances)
        widths = np.ptp(x) * 10 ** (rng.uniform(-2.5, -0.3, at.shape) + 2 * (powers[1] < 0))
        lengths = x[at] if is_scale else np.where(rng.random(at.shape) < powers[2], x[at], widths)
        # Far from 0, a number may be a quality factor.
        numbers = np.where((rng.random(at.shape) < 0.5) & (x.min() > 10 * np.ptp(x)), x[at] / widths, plain)
        batches.append(np.where(powers[:2].any(axis=0), abs(y[at]) ** powers[0] * lengths ** powers[1], numbers))
    return np.asarray(np.nan_to_num(rng.permutation(np.vstack(batches)), nan=1, posinf=1)[:count])
