"""1 + x², 1 - x² and x² - 1, without overflow or cancellation."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic


@dataclasses.dataclass(frozen=True)
class Shrunk:
    """a and 1, both times `scale` = 2^-halvings, which is below 1 only where a² might overflow."""

    a: Number
    one: Number
    scale: Array | float
    halvings: Array | float

    def square_plus_one(self) -> Number:
        return self.one.scaled(self.scale).plus_square(self.a)

    def square_minus_one(self) -> Number:
        """For a ≥ 1."""
        return self.a.square_less(self.one)


def shrunk(arithmetic: Arithmetic, a: Array) -> Shrunk:
    if arithmetic.dtype != a.dtype:
        return Shrunk(arithmetic.exactly(a), arithmetic.constant(1), 1.0, 0.0)
    top, real = jnp.finfo(a.dtype).maxexp, a.dtype.type
    halvings = 5 * top // 8
    large = a > 2.0 ** (top // 4)
    scale = jnp.where(large, real(2.0**-halvings), real(1))
    one = arithmetic.exactly(scale)
    return Shrunk(arithmetic.exactly(a * scale), one, scale, jnp.where(large, real(halvings), 0.0))


def one_minus_square(arithmetic: Arithmetic, a: Array) -> Number:
    one, x = arithmetic.constant(1), arithmetic.exactly(bits.nan_where(a > 1, a))
    return one.plus_smaller(-x) * one.plus_smaller(x)
