"""sin, cos and tan: reduce the angle, approximate, and restore the sign."""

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
from jax_ascend_ops._arithmetic.reduction.fold import COSINE, QUADRANT, SINE, Fold
from jax_ascend_ops._kernels.kernel import is_tiny, kernel

_SHORTCUTS = (ROUGH_DOUBLE, SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE)


def _sine_or_cosine(arithmetic: Arithmetic, a: Array, fold: Fold) -> Number:
    if not arithmetic.fast:
        r, k = reduction.half_turns(arithmetic, a, fold)
        return arithmetic.odd_polynomial("sinpi", r).flipped(bits.odd_as_sign(k))

    radians, k = short.radians(arithmetic, a, fold)
    y = arithmetic.odd_polynomial("sin", arithmetic.exactly(radians)).value
    y = bits.flip(y, bits.odd_as_sign(k))
    if y.dtype == a.dtype:
        # With no spare bits, rounding errors could pass 1, or miss it at cos(0).
        y = bits.at_least(bits.at_most(y, 1.0), -1.0)
        y = jnp.where(is_tiny(a), 1.0, y) if fold.phase else y
    return arithmetic.exactly(y)


def in_quadrant(arithmetic: Arithmetic, r: Number, k: Array, unit: str) -> tuple[Number, Number]:
    """The sine and cosine of k right angles plus r half turns (unit "pi") or radians ("")."""
    z = r * r
    sine = arithmetic.odd_polynomial(f"sin{unit}_quadrant", r, z)
    cosine = arithmetic.polynomial(f"cos{unit}_quadrant", z)
    one = bits.word(k, 1)
    odd = k & one == one
    return (
        cosine.where(odd, sine).flipped(bits.odd_as_sign(k >> one)),
        sine.where(odd, cosine).flipped(bits.odd_as_sign((k + one) >> one)),
    )


def sine_and_cosine(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number]:
    if arithmetic.fast:
        radians, k = short.radians(arithmetic, a, QUADRANT)
        return in_quadrant(arithmetic, arithmetic.exactly(radians), k, "")
    return in_quadrant(arithmetic, *reduction.half_turns(arithmetic, a, QUADRANT), "pi")


@kernel("odd", like_x=True, shortcuts=_SHORTCUTS)
def sin(arithmetic: Arithmetic, a: Array) -> Number:
    return _sine_or_cosine(arithmetic, a, SINE)


@kernel("even", shortcuts=_SHORTCUTS)
def cos(arithmetic: Arithmetic, a: Array) -> Number:
    return _sine_or_cosine(arithmetic, a, COSINE)


# The two results of sincos. XLA merges what they have in common, which is nearly everything.
@kernel("odd", like_x=True, shortcuts=_SHORTCUTS)
def sincos_sin(arithmetic: Arithmetic, a: Array) -> Number:
    return sine_and_cosine(arithmetic, a)[0]


@kernel("even", shortcuts=_SHORTCUTS)
def sincos_cos(arithmetic: Arithmetic, a: Array) -> Number:
    return sine_and_cosine(arithmetic, a)[1]


@kernel("odd", like_x=True, shortcuts=(ROUGH_DOUBLE,))
def tan(arithmetic: Arithmetic, a: Array) -> Number:
    sine, cosine = sine_and_cosine(arithmetic, a)
    return sine / cosine


@kernel("even", shortcuts=(ROUGH_DOUBLE,))
def tan_slope(arithmetic: Arithmetic, a: Array) -> Number:
    """1 / cos²."""
    cosine = _sine_or_cosine(arithmetic, a, COSINE)
    return 1 / (cosine * cosine)
