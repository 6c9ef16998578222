"""Floats as bit patterns."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jax_ascend_ops._arithmetic import compiler


def precision(dtype: DTypeLike) -> int:
    """The number of significand bits, the implicit one included."""
    return int(jnp.finfo(dtype).nmant) + 1


def to_bits(x: Array | np.ndarray | np.floating) -> Array:
    return compiler.words(x)


def from_bits(bits: Array, dtype: DTypeLike) -> Array:
    return lax.bitcast_convert_type(bits, dtype)


def word(like: Array, value: int) -> np.unsignedinteger:
    """`value`, wrapped, as an unsigned integer as wide as the elements of `like`."""
    width = 8 * like.dtype.itemsize
    return np.dtype(f"uint{width}").type(value % 2**width)


def _top(x: Array) -> int:
    return 8 * x.dtype.itemsize - 1


def magnitude(x: Array) -> Array:
    """|x|, subnormals included."""
    return from_bits(to_bits(x) & word(x, 2 ** _top(x) - 1), x.dtype)


def sign_bit(x: Array) -> Array:
    return to_bits(x) & word(x, 2 ** _top(x))


def odd_as_sign(integer: Array) -> Array:
    """A sign bit that is set where the unsigned `integer` is odd."""
    return integer << word(integer, _top(integer))


def flip(x: Array | np.floating, sign: Array) -> Array:
    """-x where the sign bit `sign` is set, else x."""
    return from_bits(to_bits(x) ^ sign, x.dtype)


def head(x: Array, bits: int) -> Array:
    """`x` cut, towards zero, to so many significant bits."""
    return from_bits(to_bits(x) & word(x, -(2 ** (precision(x.dtype) - bits))), x.dtype)


def nearest_integer(x: Array, unit: float = 1.0) -> tuple[Array, Array]:
    """The multiple of `unit` nearest `x`, and a word whose low bits count its units.

    Adding a number whose last place is worth `unit` does the rounding, so |x| / unit must be
    below 2^22 in float32 and 2^51 in float64.
    """
    shifter = 1.5 * 2.0 ** (precision(x.dtype) - 1) * unit
    shifted = compiler.opaque(x + shifter)
    return shifted - shifter, to_bits(shifted)


def power_of_two(exponent: Array, dtype: DTypeLike, offset: int = 0) -> Array:
    """2^(exponent + offset), which must be normal. Only the low bits of the word count."""
    info = jnp.finfo(dtype)
    biased = exponent + word(exponent, offset + info.maxexp - 1)
    return from_bits(biased << word(exponent, info.nmant), dtype)


def at_most(x: Array, limit: ArrayLike) -> Array:
    """min(x, limit) that keeps NaN. x86 does this form in one instruction, `minimum` in three."""
    return jnp.where(x > limit, limit, x)


def at_least(x: Array, limit: ArrayLike) -> Array:
    """max(x, limit) that keeps NaN."""
    return jnp.where(x < limit, limit, x)


def within(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    return at_least(at_most(x, high), low)


def is_negative(x: Array) -> Array:
    """Where the sign bit is set."""
    return to_bits(x) >= word(x, 2 ** _top(x))


def in_order(a: Array, b: Array) -> tuple[Array, Array]:
    """The smaller and the larger of two magnitudes. Compared as floats, subnormals would flush."""
    words = to_bits(a), to_bits(b)
    return from_bits(jnp.minimum(*words), a.dtype), from_bits(jnp.maximum(*words), a.dtype)


def is_tiny(a: Array) -> Array:
    """Where a ± a³/3 rounds to a."""
    return a < 2.0 ** -(precision(a.dtype) // 2 + 1)


def nan_where(outside: Array, x: Array) -> Array:
    return jnp.where(outside, np.nan, x)
