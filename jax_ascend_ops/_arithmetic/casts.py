"""Casts between float32 and narrower floats, where XLA's own are slow or depend on the device."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits

_word = np.uint32


def _upper_half(word: Array) -> Array:
    return bits.from_bits((word >> _word(16)).astype(np.uint16), jnp.bfloat16)


def to_float32(word: Array, dtype: np.dtype) -> Array:
    """The float of 16 bits that has these bits."""
    if dtype == jnp.bfloat16:
        return bits.from_bits(word.astype(np.uint32) << _word(16), np.float32)
    return bits.from_bits(word, dtype).astype(np.float32)


def quick_bfloat16(y: Array) -> Array:
    """Rounds a float32 to bfloat16 more cheaply than a cast does. `y` must never be a tie.

    A NaN stays a NaN, because one that a CPU makes has no low bits for the addition to carry.
    """
    return _upper_half(bits.to_bits(y) + _word(0x8000))


def _bare_exponent(word: Array) -> Array:
    """Rounds the bits of a float32 to float8_e8m0fnu, which holds only an exponent.

    That type has no zero, sign or infinity, and its least value is subnormal in float32.
    """
    exponent = jnp.where(word < _word(0x60_0000), _word(0), word + _word(2**22) >> _word(23))
    held = (word > _word(0x20_0000)) & (word < _word(0x7F80_0000))
    return bits.from_bits(jnp.where(held, exponent, 255).astype(np.uint8), jnp.float8_e8m0fnu)


def alike_everywhere(y: Array, dtype: np.dtype) -> Array:
    """A cast that keeps subnormals, and in which neither the sign nor the bits of a NaN count."""
    y = jnp.where(jnp.isnan(y), np.nan, y)
    word = bits.to_bits(y)
    if dtype == jnp.bfloat16:
        return _upper_half(word + _word(0x7FFF) + (word >> _word(16) & _word(1)))
    return _bare_exponent(word) if dtype == jnp.float8_e8m0fnu else y.astype(dtype)
