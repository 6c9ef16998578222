"""Reading and making subnormals, which a CPU's arithmetic and conversions take for zero."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits


def magnified(a: Array, exponent: int) -> Array:
    """a · 2^exponent for any a ≥ 0, where `exponent` is at least the significand's bits."""
    info = jnp.finfo(a.dtype)
    # Setting the lowest exponent bit of a subnormal adds the smallest normal number to it.
    smallest = float(info.smallest_normal)
    raised = bits.from_bits(bits.to_bits(a) | bits.word(a, 2**info.nmant), a.dtype)
    scale = 2.0**exponent
    return jnp.where(a < smallest, raised * scale - smallest * scale, a * scale)


def lifted(a: Array, exponent: int) -> tuple[Array, Array]:
    """a ≥ 0, magnified where it is within 2^exponent of the subnormals; and where that is."""
    low = a < float(jnp.finfo(a.dtype).smallest_normal) * 2.0**exponent
    return jnp.where(low, magnified(a, exponent), a), low


def normalized(a: Array) -> tuple[Array, Array]:
    """a ≥ 0, over the smallest normal number where it is below that; and where that is."""
    low = a < jnp.finfo(a.dtype).smallest_normal
    raised = bits.from_bits(bits.to_bits(a) | bits.to_bits(np.ones((), a.dtype)), a.dtype)
    return jnp.where(low, raised - 1, a), low


def is_zero(x: Array) -> Array:
    """x == 0 holds for a subnormal too, and LLVM turns the same test of its bits back into that."""
    return normalized(bits.magnitude(x))[0] == 0


def widened(a: Array) -> Array:
    """A float32 a ≥ 0 in float64."""
    raised, low = lifted(a, 24)
    return raised.astype(np.float64) * jnp.where(low, 2.0**-24, 1.0)


def narrowed(y: Array, narrow: Callable[[Array], Array], signed: bool) -> Array:
    """narrow(y), from float64 to float32, even if subnormal. Only if `signed` may that be negative.

    Adding the smallest normal number moves a subnormal into the binade above, which has the same
    spacing. For any larger number, the bits found that way are the smaller ones.
    """
    info = jnp.finfo(np.float32)
    plain = narrow(y)
    raised = narrow((abs(y) if signed else y) + float(info.smallest_normal))
    low = bits.to_bits(raised) - np.uint32(2**info.nmant)
    low = low | bits.sign_bit(plain) if signed else low
    return bits.from_bits(jnp.maximum(bits.to_bits(plain), low), np.float32)
