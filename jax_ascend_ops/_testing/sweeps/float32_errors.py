"""`judge.errors` for float32, compiled for the device.

It works on bit patterns, because XLA flushes subnormals in arithmetic and in conversions.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing.sweeps.contract import Allowances

FRACTION_BITS = 23
SMALLEST_NORMAL = 1 << FRACTION_BITS
INFINITY = 0xFF << FRACTION_BITS
MAGNITUDE = (1 << 31) - 1
SIGN = -(1 << 31)

_JUST_OVER_HALF = 0.5 + 2.0**-24


class Target(NamedTuple):
    """Exact values: the bits of the nearest float32, and how many ULP further from 0 they lie.

    Below `floor`, a power of two, the unit of error stops shrinking.
    """

    bits: Array
    offset: Array
    floor: Array | np.float32 | None = None


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int32)


def _float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


@functools.partial(jax.jit, static_argnames="size")
def widen(x: Array, size: int) -> Array:
    """The first `size` elements in float64. Needs 64-bit types."""
    bits = _bits(x[:size])
    magnitude = bits & MAGNITUDE
    subnormal = magnitude.astype(jnp.float64) * 2.0**-149
    wide = jnp.where(magnitude < SMALLEST_NORMAL, subnormal, _float(magnitude).astype(jnp.float64))
    return jnp.where(bits < 0, -wide, wide)


@jax.jit
def target(exact: Array) -> Target:
    """Rounds float64 values to float32, ties to even. Needs 64-bit types."""
    word = lax.bitcast_convert_type(exact, jnp.int64)
    top = (word >> 32).astype(jnp.int32)
    exponent = jnp.clip(((top >> 20) & 0x7FF) - 1023, -126, 127)
    per_unit = (1023 + FRACTION_BITS - exponent).astype(jnp.int64) << 52
    units = jnp.abs(exact) * lax.bitcast_convert_type(per_unit, jnp.float64)
    units = jnp.where(units < 2.0**24, units, 2.0**24)
    whole = jnp.rint(units)
    magnitude = ((exponent + 126) << FRACTION_BITS) + whole.astype(jnp.int32)
    bits = jnp.where(jnp.isnan(exact), MAGNITUDE, magnitude) | (top & SIGN)
    return Target(bits, (units - whole).astype(jnp.float32))


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (((a & MAGNITUDE) > INFINITY) & ((b & MAGNITUDE) > INFINITY))


def _errors(got: Array, target: Target, allow_flush: bool) -> Array:
    size, wanted, offset = got & MAGNITUDE, target.bits & MAGNITUDE, target.offset
    truncated = jnp.where(offset < 0, wanted - 1, wanted)
    unit = jnp.maximum(truncated >> FRACTION_BITS, 1)
    own_unit = jnp.maximum(size >> FRACTION_BITS, 1)

    def significand(magnitude: Array, exponent: Array) -> Array:
        return (magnitude - ((exponent - 1) << FRACTION_BITS)).astype(jnp.float32)

    scale = (jnp.clip(own_unit - unit, -100, 100) + 127) << FRACTION_BITS
    units = significand(size, own_unit) * _float(scale | ((got ^ target.bits) & SIGN))
    error = jnp.maximum(jnp.abs(units - significand(wanted, unit) - offset), _JUST_OVER_HALF)

    special = (jnp.maximum(size, wanted) >= INFINITY) | ((size | wanted) == 0)
    rounding = jnp.where(wanted < INFINITY, jnp.abs(offset), 0.0)
    error = jnp.where(_same(got, target.bits), rounding, jnp.where(special, jnp.inf, error))
    if allow_flush:
        subnormal = (truncated < SMALLEST_NORMAL) & ((wanted > 0) | (offset > 0))
        error = jnp.where((size == 0) & subnormal, 0.0, error)
    if target.floor is None:
        return error
    beyond = offset * _float(unit << FRACTION_BITS | target.bits & SIGN)
    coarse = (
        jnp.abs((_float(got) - _float(target.bits)) * 2.0**FRACTION_BITS - beyond) / target.floor
    )
    return jnp.where((_float(truncated) < target.floor) & (coarse < error), coarse, error)


def _errors_under(allowances: Allowances, got: Array, target: Target | None) -> Array:
    over_peak = (got & MAGNITUDE) > np.float32(allowances.peak or np.inf).view(np.int32)
    if target is None:
        return jnp.where(over_peak, jnp.float32(jnp.inf), 0.0)
    error = _errors(got, target, allowances.allow_flush)
    if allowances.peak is None:
        return error
    return jnp.where(over_peak & ((got & MAGNITUDE) <= INFINITY), jnp.inf, error)


def _halves(y: Array, symmetry: str) -> tuple[Array, Array]:
    """The bits of f(x), and the bits that f(-x) implies for f(x)."""
    half = y.size // 2
    return _bits(y[:half]), _bits(y[half:]) ^ (SIGN if symmetry == "odd" else 0)


@functools.partial(jax.jit, static_argnames=("allowances", "symmetry"))
def errors(y: Array, target: Target | None, allowances: Allowances, symmetry: str | None) -> Array:
    """The errors of `y`. Without a target, only `allowances.peak` is checked.

    With a symmetry, `y` holds f(x) and then f(-x). The result has one error for each pair, or
    NaN where the two disagree.
    """
    if symmetry is None:
        return _errors_under(allowances, _bits(y), target)
    got, mirrored = _halves(y, symmetry)
    return jnp.where(_same(got, mirrored), _errors_under(allowances, got, target), jnp.nan)


@functools.partial(jax.jit, static_argnames=("allowances", "symmetry"))
def errors_by_sign(
    y: Array, target: Target | None, allowances: Allowances, symmetry: str
) -> tuple[Array, Array]:
    """The errors of f(x) and of f(-x), each judged in full."""
    got, mirrored = _halves(y, symmetry)
    return _errors_under(allowances, got, target), _errors_under(allowances, mirrored, target)
