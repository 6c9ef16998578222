"""1 + x², 1 - x² and x² - 1 without overflow or cancellation, and the slopes made of them."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import BARE_DOUBLE, SINGLE, SINGLE_ANYWHERE, Arithmetic
from jax_ascend_ops._kernels.kernel import kernel, nan_where

_SHORTCUTS = (SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE)


@dataclasses.dataclass(frozen=True)
class Shrunk:
    """a and 1, both times `scale` = 2^-halvings, which is below 1 only where a² might overflow."""

    a: Number
    one: Number
    scale: Array | float
    halvings: Array | float

    def square_plus_one(self) -> Number:
        return self.a * self.a + self.one.scaled(self.scale)

    def square_minus_one(self) -> Number:
        return (self.a - self.one) * (self.a + self.one)


def shrunk(arithmetic: Arithmetic, a: Array) -> Shrunk:
    if arithmetic.dtype != a.dtype:
        return Shrunk(arithmetic.exactly(a), arithmetic.constant(1), 1.0, 0.0)
    top, real = jnp.finfo(a.dtype).maxexp, a.dtype.type
    halvings = 5 * top // 8
    large = a > 2.0 ** (top // 4)
    scale = jnp.where(large, real(2.0**-halvings), real(1))
    one = arithmetic.exactly(scale)
    return Shrunk(arithmetic.exactly(a * scale), one, scale, jnp.where(large, real(halvings), 0.0))


def _one_minus_square(arithmetic: Arithmetic, a: Array) -> Number:
    one, x = arithmetic.constant(1), arithmetic.exactly(nan_where(a > 1, a))
    return one.plus_smaller(-x) * one.plus_smaller(x)


@kernel("even", exceptions={1.0: math.inf}, shortcuts=_SHORTCUTS)
def asin_slope(arithmetic: Arithmetic, a: Array) -> Number:
    return 1 / _one_minus_square(arithmetic, a).sqrt()


@kernel("even", exceptions={1.0: math.inf}, shortcuts=_SHORTCUTS)
def atanh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    return 1 / _one_minus_square(arithmetic, a)


@kernel("even", exceptions={math.inf: 0.0}, shortcuts=_SHORTCUTS)
def atan_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = shrunk(arithmetic, a)
    return (1 / x.square_plus_one()).normalized().scaled(x.scale).scaled(x.scale)


@kernel("even", exceptions={math.inf: 0.0}, shortcuts=_SHORTCUTS)
def asinh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = shrunk(arithmetic, a)
    return (1 / x.square_plus_one().sqrt()).normalized().scaled(x.scale)


@kernel(None, exceptions={1.0: math.inf, math.inf: 0.0}, shortcuts=_SHORTCUTS)
def acosh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = shrunk(arithmetic, nan_where(a < 1, a))
    return (1 / x.square_minus_one().sqrt()).normalized().scaled(x.scale)
