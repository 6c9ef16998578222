"""Elementwise arithmetic that is rounded as written, on any device and under any compiler.

Each result passes through a test of its bits or its size. That applies the one rule for subnormals,
and keeps a compiler from contracting the step with the next, or regrouping the two.

The rule: a float32 or bfloat16 below 2^-126 is read as zero, and a result whose exact size is below
that is zero. Both keep their sign. float16 keeps its subnormals, which are normal in float32.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import compiler


def on_any_mesh(fn: Callable[..., Any], types: Any, *operands: Array) -> Any:
    """`fn(*operands)`, whose results have these types. XLA chooses how to shard its steps."""
    if not compiler.has_explicit_axes(*map(jax.typeof, operands), *jax.tree.leaves(types)):
        return fn(*operands)
    shardings = jax.tree.map(lambda each: each.sharding, types)
    return jax.sharding.auto_axes(fn, out_sharding=shardings)(*operands)


def _sign_bit(words: Array) -> Any:
    return words.dtype.type(1 << 8 * words.dtype.itemsize - 1)


def flushed(x: Array) -> Array:
    if x.dtype == np.float16 or x.dtype.itemsize == 1:
        return compiler.opaque(x)
    words = compiler.words(x)
    sign, smallest = _sign_bit(words), words.dtype.type(1 << jnp.finfo(x.dtype).nmant)
    return lax.bitcast_convert_type(
        jnp.where(words & ~sign < smallest, words & sign, words), x.dtype
    )


def one_nan(x: Array) -> Array:
    """`x`, with the same bits in every NaN. Devices differ in those that they make."""
    if x.dtype == np.complex64:
        return lax.complex(one_nan(x.real), one_nan(x.imag))
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    nan = np.asarray(np.nan, x.dtype).view(f"u{x.dtype.itemsize}")
    return lax.bitcast_convert_type(jnp.where(x != x, nan, compiler.words(x)), x.dtype)


def one_zero(x: Array) -> Array:
    """`x`, with +0 for -0."""
    words = compiler.words(x)
    return lax.bitcast_convert_type(jnp.where(words == _sign_bit(words), 0, words), x.dtype)


def to_odd(nearest: Array, error: Array) -> Array:
    """A value rounded to odd, from its nearest float and what that falls short of it by.

    Rounding such a number again, to at least two bits fewer, is the same as rounding once.
    """
    words = compiler.words(nearest)
    inexact = (error != 0) & jnp.isfinite(nearest) & (nearest != 0)
    inward = (error < 0) != (nearest < 0)
    odd = (words - inward.astype(words.dtype)) | 1
    return lax.bitcast_convert_type(jnp.where(inexact, odd, words), nearest.dtype)


def sum_to_odd(a: Array, b: Array) -> Array:
    total = compiler.opaque(a + b)
    share = compiler.opaque(total - a)
    return to_odd(total, (a - compiler.opaque(total - share)) + (b - share))


def rounded(x: Array, dtype: Any) -> Array:
    """A float64, rounded once."""
    if dtype == np.float64:
        return flushed(x)
    y = compiler.opaque(x.astype(np.float32))
    if dtype != np.float32:
        y = to_odd(y, x - y.astype(np.float64))
    words = compiler.words(y)
    words = jnp.where(abs(x) < 2.0**-126, words & _sign_bit(words), words)
    return _narrowed(lax.bitcast_convert_type(words, np.float32), dtype)


def rounded_sum(x: Array, dtype: Any) -> Array:
    """The float64 total of a sum or a product, rounded once. A zero is +0."""
    return one_zero(rounded(x, dtype))


def settled(rough: Array, reach: Array, dtype: Any) -> tuple[Array, Array]:
    """A sum that is within `reach` of `rough`, rounded; and where that is in doubt."""
    finite = jnp.isfinite(rough)
    reach = jnp.where(finite, reach, 0)
    lower, upper = rounded_sum(rough - reach, dtype), rounded_sum(rough + reach, dtype)
    return lower, finite & (lower != upper)


def _narrowed(x: Array, dtype: Any) -> Array:
    return x if x.dtype == dtype else compiler.opaque(x.astype(dtype))


def wide(x: Array) -> Array:
    return x.astype(np.float64)


def add(a: Array, b: Array) -> Array:
    """Two roundings give the same as one here, since float32 has twice a narrow type's bits."""
    dtype = a.dtype
    a, b = (x.astype(np.float32) if dtype.itemsize < 4 else x for x in (a, b))
    # XLA drops the addition of a constant 0, which would turn -0 into +0.
    zeros = lax.bitcast_convert_type(compiler.words(a) & compiler.words(b), a.dtype)
    return _narrowed(flushed(jnp.where((a == 0) & (b == 0), zeros, a + b)), dtype)


def multiply(a: Array, b: Array) -> Array:
    return rounded(wide(a) * wide(b), a.dtype)


def divide(a: Array, b: Array) -> Array:
    """In float64, which no GPU approximates, and by a divisor that cannot be seen as a constant."""
    return rounded(wide(a) / wide(jnp.where(a != a, a, b)), a.dtype)


def sqrt(x: Array) -> Array:
    return rounded(lax.sqrt(wide(x)), x.dtype)


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    return rounded(sum_to_odd(compiler.opaque(wide(a) * wide(b)), wide(c)), a.dtype)


def integer_power(x: Array, exponent: int) -> Array:
    """By squaring, from the exponent's lowest bit up, as JAX does."""
    if exponent <= 0:
        one = jnp.ones_like(x)
        return divide(one, integer_power(x, -exponent)) if exponent else one
    total = None
    while True:
        if exponent & 1:
            total = x if total is None else multiply(total, x)
        if not (exponent := exponent >> 1):
            return x if total is None else total
        x = multiply(x, x)


def polynomial(x: Array, *coefficients: Array) -> Array:
    """By Horner's rule. The constant term comes first."""
    return functools.reduce(lambda total, c: add(multiply(total, x), c), coefficients[::-1])


# For each of JAX's primitives that is arithmetic, a function of its operands and its parameters.
ARITHMETIC: dict[str, Any] = {
    "add": lambda a, b, **_: add(a, b),
    "add_any": lambda a, b, **_: add(a, b),
    "sub": lambda a, b, **_: add(a, -b),
    "mul": lambda a, b, **_: multiply(a, b),
    "div": lambda a, b, **_: divide(a, b),
    "sqrt": lambda x, **_: sqrt(x),
    "polynomial": lambda *operands, **_: polynomial(*jnp.broadcast_arrays(*operands)),
    "square": lambda x: multiply(x, x),
    "integer_pow": lambda x, y: integer_power(x, y),
    "fma": lambda a, b, c, **_: fused_multiply_add(a, b, c),
    "fmuladd": lambda a, b, c, **_: fused_multiply_add(a, b, c),
    "one_minus_square": lambda x, **_: fused_multiply_add(x, -x, jnp.ones_like(x)),
}
