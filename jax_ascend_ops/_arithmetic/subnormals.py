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
    """Multiplies a ≥ 0 by 2^exponent where it is within that factor of the subnormals.

    Returns the result, and a mask of the elements that were multiplied.
    """
    low = a < float(jnp.finfo(a.dtype).smallest_normal) * 2.0**exponent
    return jnp.where(low, magnified(a, exponent), a), low


def normalized(a: Array) -> tuple[Array, Array]:
    """Divides a ≥ 0 by the smallest normal number where it is below that number.

    Returns the result, and a mask of the elements that were divided.
    """
    low = a < jnp.finfo(a.dtype).smallest_normal
    raised = bits.from_bits(bits.to_bits(a) | bits.to_bits(np.ones((), a.dtype)), a.dtype)
    return jnp.where(low, raised - 1, a), low


def is_zero(x: Array) -> Array:
    """Where x is exactly zero, and not merely subnormal.

    On a CPU x == 0 holds for a subnormal too, and LLVM turns a plain test of the bits back into
    that comparison.
    """
    return normalized(bits.magnitude(x))[0] == 0


def widened(a: Array) -> Array:
    """A float32 a ≥ 0 in float64."""
    raised, low = lifted(a, 24)
    return raised.astype(np.float64) * jnp.where(low, 2.0**-24, 1.0)


def narrowed(
    y: Array, narrow: Callable[[Array], Array], signed: bool, low: Array | None = None
) -> Array:
    """narrow(y), from float64 to float32, even where that is subnormal.

    Adding the smallest normal number moves a subnormal into the binade above, which has the same
    spacing. The subnormal may be negative only if `signed` is true. `low` says where the result is
    subnormal, if the caller can tell.
    """
    info = jnp.finfo(np.float32)
    smallest = np.float64(info.smallest_normal)
    if signed:
        low = abs(y) < smallest if low is None else low
        y = jnp.where(low, y + bits.flip(smallest, bits.sign_bit(y)), y)
    else:
        low = bits.to_bits(y) < bits.to_bits(smallest) if low is None else low
        y = y + jnp.where(low, smallest, 0.0)
    word = bits.to_bits(narrow(y))
    return bits.from_bits(jnp.where(low, word - np.uint32(2**info.nmant), word), np.float32)
