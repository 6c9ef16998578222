"""sin, cos and tan: reduce to half a turn, where one odd polynomial serves sine and cosine."""

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, reduction
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import (
    BARE_DOUBLE,
    ROUGH_DOUBLE,
    SINGLE,
    SINGLE_ANYWHERE,
    Arithmetic,
)
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._kernels.kernel import is_tiny, kernel

_SHORTCUTS = (ROUGH_DOUBLE, SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE)


def within_one(y: Array) -> Array:
    return bits.at_least(bits.at_most(y, 1.0), -1.0)


def sine(arithmetic: Arithmetic, a: Array, phase: float) -> Number:
    """sin(a + π·phase)."""
    if not arithmetic.fast:
        r, sign = reduction.half_turns(arithmetic, a, phase)
        return arithmetic.odd_polynomial("sinpi", r).flipped(sign)

    radians, sign = short.radians(arithmetic, a, phase)
    y = arithmetic.odd_polynomial("sin", arithmetic.exactly(radians)).flipped(sign).value
    if y.dtype == a.dtype:
        # With no spare bits, rounding errors could pass 1, or miss it at cos(0).
        y = within_one(y)
        y = jnp.where(is_tiny(a), 1.0, y) if phase else y
    return arithmetic.exactly(y)


@kernel("odd", like_x=True, shortcuts=_SHORTCUTS)
def sin(arithmetic: Arithmetic, a: Array) -> Number:
    return sine(arithmetic, a, 0.0)


@kernel("even", shortcuts=_SHORTCUTS)
def cos(arithmetic: Arithmetic, a: Array) -> Number:
    return sine(arithmetic, a, 0.5)


@kernel("odd", like_x=True, shortcuts=(ROUGH_DOUBLE,))
def tan(arithmetic: Arithmetic, a: Array) -> Number:
    return sine(arithmetic, a, 0.0) / sine(arithmetic, a, 0.5)


@kernel("even", shortcuts=(ROUGH_DOUBLE,))
def tan_slope(arithmetic: Arithmetic, a: Array) -> Number:
    """1 / cos²."""
    cosine = sine(arithmetic, a, 0.5)
    return 1 / (cosine * cosine)
