"""The logistic function σ(g) = e^g / (1 + e^g), and the self-gated activations x · σ(g)."""

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, exponential, subnormals
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic

SATURATED = 45.0  # From here on σ, and the slope of g · σ(g), round to 1 even in float64.


class Logistic:
    """σ(g) as `share` times `power`, so that a product with it underflows only as a whole."""

    def __init__(self, arithmetic: Arithmetic, g: Number) -> None:
        """g lies between -`exponential.far` and `SATURATED`."""
        self.arithmetic = arithmetic
        mantissa, self.power = exponential.exp(arithmetic, g)
        self.total = mantissa.scaled(self.power.value) + 1
        self.share = mantissa / self.total

    def times(self, x: Array) -> Scaled:
        return self.power.times(self.share * self.arithmetic.exactly(x))

    def slope(self) -> Scaled:
        """σ(g) · σ(-g), for g ≤ 0."""
        return self.power.times(self.share / self.total)

    def gated_slope(self, lever: Number) -> Scaled:
        """The slope of x · σ(g(x)), where `lever` is x · g′(x)."""
        return self.power.times(self.share * ((self.total + lever) / self.total))


def in_range(x: Array) -> Array:
    return bits.within(x, -exponential.far(x), SATURATED)


def _is_tiny(x: Array) -> Array:
    return abs(x) < 2.0 ** -(bits.precision(x.dtype) + 6)


def gated(arithmetic: Arithmetic, y: Scaled, x: Array) -> Number | Scaled:
    """The activation `y`, corrected for a tiny x if the arithmetic keeps subnormal results.

    There it is nearly x / 2. Half a subnormal may be a tie, and the true value lies just
    above that tie.
    """
    if not arithmetic.rounding.gradual:
        return y
    half = arithmetic.either(bits.is_negative(x), -0.5 + 2.0**-27, 0.5 + 2.0**-27)
    return arithmetic.exactly(
        jnp.where(_is_tiny(x), subnormals.widened(bits.magnitude(x)) * half, y.value)
    )


def far_edge(y: Array, x: Array, saturated: float = SATURATED) -> Array:
    return jnp.where(x > saturated, x, y)


def gated_edges(y: Array, x: Array, saturated: float = SATURATED) -> Array:
    """It is x for a large x, and x / 2 for a tiny one, whose low parts would underflow."""
    tiny = _is_tiny(x)
    return jnp.where(x > saturated, x, jnp.where(tiny, x * 0.5, y))
