"""square and trunc, which round at most once."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, compiler


def square(x: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return _complex_square(x)
    if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        x = compiler.opaque(x)
    return x * x


def trunc(x: Array) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    wide = compiler.opaque(x).astype(np.float32) if x.dtype.itemsize < 4 else x
    return bits.flip(jnp.floor(bits.magnitude(wide)), bits.sign_bit(wide)).astype(x.dtype)


def _complex_square(z: Array) -> Array:
    """(|x| - |y|)·(|x| + |y|) + 2xyi, which does not cancel as x² - y² does."""
    x, y = lax.real(z), lax.imag(z)
    a, b = bits.magnitude(x), bits.magnitude(y)
    # Where the sum overflows, so does the product, unless the difference is zero.
    real = (a - b) * bits.at_most(a + b, jnp.finfo(a.dtype).max)
    # Annex G: a number with an infinite part is an infinity, whatever its other part.
    real = jnp.where(jnp.isinf(a) & jnp.isnan(b), np.inf, real)
    real = jnp.where(jnp.isinf(b) & jnp.isnan(a), -np.inf, real)

    # The smaller factor takes the 2, and if subnormal borrows from the larger one.
    smaller, larger = bits.in_order(a, b)
    loan = bits.precision(a.dtype)
    borrowed = bits.magnified(smaller, loan + 1) * (larger * 2.0**-loan)
    subnormal = smaller < jnp.finfo(a.dtype).smallest_normal
    imag = jnp.where(subnormal, borrowed, (smaller + smaller) * larger)
    return lax.complex(real, bits.flip(imag, bits.sign_bit(x) ^ bits.sign_bit(y)))
