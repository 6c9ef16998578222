"""Complex exp, sinh, cosh, sin and cos: each component is a real one times a sine or a cosine.

Either factor may lie outside the type's range while the product lies inside, so the factors are
kept as mantissas, with one integer exponent that is applied last.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, exponential, sines, subnormals
from jax_ascend_ops._arithmetic.bits import is_tiny
from jax_ascend_ops._arithmetic.precisions import Arithmetic

Parts = tuple[Array, Array]


class _Factors:
    """The hyperbolic functions of |x| and the circular functions of |y|."""

    def __init__(self, arithmetic: Arithmetic, x: Array, y: Array) -> None:
        self.a, self.b = a, b = bits.magnitude(x), bits.magnitude(y)
        self.a_zero, self.b_zero = subnormals.is_zero(a), subnormals.is_zero(b)
        self.no_angle = ~jnp.isfinite(b)

        # From here on, even the smallest subnormal sine gives an infinite product.
        lift = bits.precision(a.dtype)
        self._largest = 2 * jnp.finfo(a.dtype).maxexp + lift + 2
        self.parts = parts = exponential.exponentials(arithmetic, a, self._largest * math.log(2))
        self.cosh = parts.mantissa(1).value
        self.sinh = jnp.where(is_tiny(a), 2 * arithmetic.widen(a), parts.mantissa(-1).value)
        exponent = parts.exponent() - 1

        sine, cosine = (number.value for number in sines.sine_and_cosine(arithmetic, b))
        self.cos = cosine, exponent
        self.sin = (
            jnp.where(is_tiny(b), arithmetic.widen(subnormals.magnified(b, lift)), sine),
            jnp.where(is_tiny(b), exponent - lift, exponent),
        )

    def product(self, mantissa: Array, circular_factor: Parts, signed: bool = False) -> Array:
        """`signed` says that the exponent may lie far below zero too."""
        factor, exponent = circular_factor
        result = mantissa * factor
        step = jnp.finfo(result.dtype).maxexp - 1
        for _ in range(math.ceil(self._largest / step)):
            part = jnp.clip(exponent, 1 - step, step) if signed else jnp.minimum(exponent, step)
            word = part.astype(bits.word(result, 0).dtype)
            result, exponent = result * bits.power_of_two(word, result.dtype), exponent - part
        return result.astype(self.a.dtype)

    def times_cos(self, mantissa: Array) -> Array:
        """A real part. An infinite x keeps it infinite even where y names no angle."""
        return jnp.where(
            jnp.isinf(self.a) & self.no_angle, np.inf, self.product(mantissa, self.cos)
        )


def cosh(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    f = _Factors(arithmetic, x, y)
    imag = f.product(f.sinh, f.sin)
    imag = jnp.where(f.b_zero | f.a_zero & f.no_angle, 0.0, imag)
    return f.times_cos(f.cosh), bits.flip(imag, bits.sign_bit(x) ^ bits.sign_bit(y))


def sinh(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    f = _Factors(arithmetic, x, y)
    tiny = is_tiny(f.a) & is_tiny(f.b)
    real = jnp.where(tiny | f.a_zero & f.no_angle, f.a, f.times_cos(f.sinh))
    imag = jnp.where(tiny | f.b_zero, f.b, f.product(f.cosh, f.sin))
    return bits.flip(real, bits.sign_bit(x)), bits.flip(imag, bits.sign_bit(y))


def exp(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    f = _Factors(arithmetic, x, y)
    # e^x is 2^k · (1 + rising), or for a negative x, 2^-k · (1 + falling).
    negative = x < 0
    size = (f.parts.falling.where(negative, f.parts.rising) + 1).value
    shift = jnp.where(negative, -2 * f.parts.exponent(), 0) + 1
    real, imag = (
        f.product(size, (part, exponent + shift), signed=True) for part, exponent in (f.cos, f.sin)
    )
    unbounded = jnp.isinf(x) & f.no_angle
    real = jnp.where(unbounded, jnp.where(negative, 0.0, x), real)
    imag = jnp.where(f.b_zero | unbounded & negative, 0.0, imag)
    return real, bits.flip(imag, bits.sign_bit(y))


def cos(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    """cosh(iz)."""
    return cosh(arithmetic, -y, x)


def sin(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    """-i · sinh(iz), which by symmetry is sinh with the parts swapped before and after."""
    imag, real = sinh(arithmetic, y, x)
    return real, imag
