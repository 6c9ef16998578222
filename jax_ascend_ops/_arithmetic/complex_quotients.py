"""Complex tanh and tan: (sinh x · cosh x + i · sin y · cos y) / (sinh² x + cos² y).

Nothing cancels in that form. The hyperbolic factors are mantissas, so nothing overflows either.
"""

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, exponential, sines, subnormals
from jax_ascend_ops._arithmetic.complex_plane import Parts
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic


class _Terms:
    """The functions of |x| over 2^(k-1), those of |y| up to a common sign, and the denominator."""

    def __init__(self, arithmetic: Arithmetic, x: Array, y: Array) -> None:
        a, b = bits.magnitude(x), bits.magnitude(y)
        self.sign = bits.sign_bit(x), bits.sign_bit(y)
        self.a_zero, self.b_zero = subnormals.is_zero(a), subnormals.is_zero(b)
        self.at_infinity = jnp.isinf(a)
        b = jnp.where(self.at_infinity & ~jnp.isfinite(b), 0.0, b)

        # A tiny component is magnified, so that its low parts do not underflow.
        lift = 2 * bits.precision(a.dtype)
        (a, a_low), (b, b_low) = subnormals.lifted(a, lift), subnormals.lifted(b, lift)
        self.a_scale, self.b_scale = (arithmetic.either(v, 2.0**-lift, 1) for v in (a_low, b_low))

        parts = exponential.exponentials(arithmetic, a, jnp.finfo(a.dtype).maxexp / 2)
        self.cosh, self.shrink = parts.mantissa(1), parts.power(-1, 1)
        self.sinh = arithmetic.exactly(2 * a).where(a < 2.0**-30, parts.mantissa(-1))
        sine, cosine, k = sines.near_zero(arithmetic, b)
        sine = arithmetic.exactly(b).where(b < 2.0 ** -(lift // 3), sine)
        odd = k & bits.word(k, 1) != 0
        self.sin = cosine.where(odd, sine)
        self.cos = sine.where(odd, cosine).flipped(bits.odd_as_sign(k))
        small_cos = self.cos.scaled(self.shrink)
        self.lower = self.sinh * self.sinh + small_cos * small_cos


def tanh(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    t = _Terms(arithmetic, x, y)
    real = Scaled(t.sinh * t.cosh / t.lower, [t.a_scale]).value.astype(x.dtype)
    imag = Scaled(t.sin * t.cos / t.lower, [t.shrink, t.shrink, t.b_scale]).value.astype(x.dtype)
    a, b = bits.magnitude(x), bits.magnitude(y)
    tiny = bits.is_tiny(2 * a) & bits.is_tiny(2 * b)
    real = jnp.where(t.at_infinity, 1.0, jnp.where(tiny | t.a_zero, a, real))
    imag = jnp.where(tiny | t.b_zero, b, imag)
    return bits.flip(real, t.sign[0]), bits.flip(imag, t.sign[1])


def tanh_slope(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    """1 / cosh², as the square of conj(cosh) / |cosh|²."""
    t = _Terms(arithmetic, x, y)
    real = (t.cosh * t.cos / t.lower).value
    imag = (t.sinh * t.sin / t.lower).value * t.a_scale * t.b_scale
    real, imag = (
        (part * t.shrink * t.shrink).astype(x.dtype)
        for part in ((real - imag) * (real + imag), -2 * real * imag)
    )
    return real, bits.flip(imag, t.sign[0] ^ t.sign[1])


def tan(arithmetic: Arithmetic, x: Array, y: Array) -> Parts:
    """-i · tanh(iz), which by symmetry is tanh with the parts swapped before and after."""
    imag, real = tanh(arithmetic, y, x)
    return real, imag
