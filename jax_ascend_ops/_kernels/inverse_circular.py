"""asin, acos and atan: an identity moves the argument near zero, where a polynomial serves."""

import math

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits
from jax_ascend_ops._arithmetic.constants import PI
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import BARE_DOUBLE, SINGLE, Arithmetic
from jax_ascend_ops._kernels.kernel import kernel

_SHORTCUTS = (SINGLE, BARE_DOUBLE)


def _small_arcsine(arithmetic: Arithmetic, a: Array) -> tuple[Number, Array]:
    """asin a up to 1/2, or beyond it acos a = 2·asin √((1 - a) / 2); and where it is beyond."""
    beyond = a > 0.5
    near, far = arithmetic.exactly(a), arithmetic.exactly(0.5 - 0.5 * a)
    z = far.where(beyond, near * near)
    t = far.sqrt().scaled(2.0).where(beyond, near)
    return arithmetic.odd_polynomial("asin", t, z), beyond


def _choose(arithmetic: Arithmetic, condition: Array, then: float, otherwise: float) -> Array:
    return jnp.where(condition, arithmetic.dtype.type(then), arithmetic.dtype.type(otherwise))


@kernel("odd", like_x=True, shortcuts=_SHORTCUTS)
def asin(arithmetic: Arithmetic, a: Array) -> Number:
    y, beyond = _small_arcsine(arithmetic, a)
    return arithmetic.constant(PI / 2).plus_smaller(-y).where(beyond, y)


@kernel(None, shortcuts=_SHORTCUTS)
def acos(arithmetic: Arithmetic, x: Array) -> Number:
    y, beyond = _small_arcsine(arithmetic, bits.magnitude(x))
    # Left to right: π - y, π/2 + y, π/2 - y, y.
    right_angles = jnp.where(beyond, _choose(arithmetic, x < 0, 2, 0), 1.0)
    sign = _choose(arithmetic, beyond == (x < 0), -1, 1)
    return arithmetic.constant(PI / 2).scaled(right_angles).plus_smaller(y.scaled(sign))


@kernel("odd", like_x=True, shortcuts=_SHORTCUTS)
def atan(arithmetic: Arithmetic, a: Array) -> Number:
    """Turns the vector (1, a) back by 0, π/4 or π/2, whichever is nearest."""
    wide = arithmetic.widen(bits.at_most(a, 2.0**60))  # Beyond, the result is π/2 in any type.
    cosine = _choose(arithmetic, a > math.sqrt(2) + 1, 0, 1)
    sine = _choose(arithmetic, a < math.sqrt(2) - 1, 0, 1)
    rise = arithmetic.exactly(wide * cosine) - arithmetic.exactly(sine)
    run = arithmetic.exactly(wide * sine) + arithmetic.exactly(cosine)
    turned = arithmetic.constant(PI / 4).scaled(sine - cosine + 1)
    return turned.plus_smaller(arithmetic.odd_polynomial("atan", rise / run))
