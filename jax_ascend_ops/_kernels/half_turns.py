"""sin πx and cos πx, whose range reduction is exact."""

from fractions import Fraction

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._kernels.kernel import kernel


def _reduce(arithmetic: Arithmetic, a: Array) -> tuple[Array, Array]:
    """a less the nearest integer, and a sign bit that is set where that integer is odd."""
    # Every float from 2^precision on is even. a · 0 keeps infinity apart, as NaN.
    wide = arithmetic.widen(jnp.where(a >= 2.0 ** bits.precision(a.dtype), a * 0, a))
    if wide.dtype == a.dtype:
        wide = wide - 2 * jnp.floor(wide * 0.5)
    k, k_bits = bits.nearest_integer(wide)
    return wide - k, bits.odd_as_sign(k_bits)


def _signed_sine(arithmetic: Arithmetic, r: Number, sign: Array) -> Number:
    """±sin πr, where a zero is +0, as IEEE 754 asks."""
    sign = jnp.where(r.value == 0, sign.dtype.type(0), sign)
    return arithmetic.odd_polynomial("sinpi", r).flipped(sign)


def _sinpi_times(arithmetic: Arithmetic, a: Array, factor: Fraction | None) -> Number:
    # Near the bottom of the range sin πa is linear, so work on a multiple of a: low parts then do
    # not underflow, and a subnormal a whose result is normal is not read as zero.
    lift = 2 * bits.precision(a.dtype)
    low = a < float(jnp.finfo(a.dtype).smallest_normal) * 2.0**lift
    r, sign = _reduce(arithmetic, jnp.where(low, bits.magnified(a, lift), a))
    y = _signed_sine(arithmetic, arithmetic.exactly(r), sign)
    y = y if factor is None else y * factor
    return y.normalized().scaled(jnp.where(low, arithmetic.dtype.type(2.0**-lift), 1.0))


@kernel("odd")
def sinpi(arithmetic: Arithmetic, a: Array) -> Number:
    return _sinpi_times(arithmetic, a, None)


@kernel("even")
def cospi(arithmetic: Arithmetic, a: Array) -> Number:
    r, sign = _reduce(arithmetic, a)
    return _signed_sine(arithmetic, arithmetic.constant(0.5) - arithmetic.exactly(abs(r)), sign)


@kernel("odd")
def cospi_slope(arithmetic: Arithmetic, a: Array) -> Number:
    """-π · sin πx."""
    return _sinpi_times(arithmetic, a, -constants.PI)
