"""Cody-Waite reduction in radians, for |a| ≤ 1e7.

π is cut into pieces so short that their products with k are exact. Accuracy fades past 1e7. Where
k could no longer be found at all, a is taken as zero, so that the sine stays within [-1, 1].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

LIMIT = 1e7
_INVERSE_PI = float(constants.INVERSE_PI)


def radians(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Array, Array]:
    """π·r, and a word whose low bits are k, for a ≥ 0."""
    single = arithmetic.dtype == np.float32
    # a · 0 keeps infinity apart, as NaN.
    wide = arithmetic.widen(jnp.where(a > (2.0**24 if single else 2.0**40), a * 0, a))
    if single:
        return _in_two_steps(wide, fold)
    times, k = multiple(wide, fold)
    widths = (30, 53) if a.dtype == np.float32 else (30, 30, 30, 53)
    for piece in constants.pieces(constants.PI, *widths):
        wide = wide - times * piece
    return wide, k


def multiple(a: Array, fold: Fold) -> tuple[Array, Array]:
    """How many times to take π from a, and a word whose low bits are k."""
    turns = a * _INVERSE_PI
    if not fold.phase:
        return bits.nearest_integer(turns, fold.unit)
    k, k_bits = bits.nearest_integer(compiler.opaque(turns + fold.phase), fold.unit)
    return compiler.opaque(k) - fold.phase, k_bits


def _in_two_steps(a: Array, fold: Fold) -> tuple[Array, Array]:
    """In float32 k has too many bits for exact products, so it is found as two digits."""
    p0, p1, p2, p3, p4 = constants.pieces(constants.PI, 12, 11, 11, 11, 24)
    upper, _ = bits.nearest_integer(a * _INVERSE_PI, 2.0**11)
    rest = a - upper * p0
    lower, k = multiple(rest - upper * p1, fold)
    r = rest - lower * p0 - upper * p1
    # Terms of equal weight are added first, which rounds r three times and not six.
    r = r - (lower * p1 + upper * p2)
    r = r - (lower * p2 + upper * p3)
    return r - (lower * p3 + (upper + lower) * p4), k
