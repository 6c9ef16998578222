"""atan2, on significands and a difference of exponents, so that no size of operand matters."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, exponential, subnormals
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32,
    TWO_NARROW_IN_F64,
    Arithmetic,
)
from jax_ascend_ops._core import methods, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._atan import turned_back

_BEYOND = 2**13  # An exponent for zero and infinity, which no sum of true exponents nears.


def _split(x: Array, zero: int) -> tuple[Array, Array]:
    """|x| as a significand from 1 up to 2, and an int32 exponent, which for 0 is `zero`."""
    info, a = jnp.finfo(x.dtype), bits.magnitude(x)
    raised, low = subnormals.normalized(a)
    word, one = bits.to_bits(raised), bits.to_bits(np.ones((), x.dtype))
    exponent = (word >> bits.word(x, info.nmant)).astype(np.int32) - (info.maxexp - 1)
    exponent = jnp.where(low, exponent + info.minexp, exponent)
    exponent = jnp.where(raised == 0, zero, jnp.where(a == np.inf, _BEYOND, exponent))
    return bits.from_bits(word & bits.word(x, 2**info.nmant - 1) | one, x.dtype), exponent


def _power(exponent: Array, dtype: np.dtype) -> Array:
    """2^exponent, for an exponent that is not too large; zero below the normal range."""
    exponent = jnp.maximum(exponent, jnp.finfo(dtype).minexp - 1)
    return bits.power_of_two(exponent.astype(f"uint{8 * dtype.itemsize}"), dtype)


def _atan2(arithmetic: Arithmetic, y: Array, x: Array) -> Scaled:
    (rise, high), (run, wide) = _split(y, -2 * _BEYOND), _split(x, -_BEYOND)
    # Beyond this ratio the angle is linear in it, and scaled afterwards, or else a right angle.
    reach = bits.precision(x.dtype) + 8
    kept = jnp.clip(high - wide, -reach, reach)
    eighths, rest = turned_back(arithmetic, run, rise * _power(kept, x.dtype))
    left = bits.is_negative(x)
    eighths = jnp.where(left, 4 - eighths, eighths)
    angle = (arithmetic.exactly(eighths) * (constants.PI / 4)).plus_smaller(
        rest.scaled(arithmetic.either(left, -1, 1))
    )
    lost = jnp.where(left, 0, jnp.minimum(high - wide + reach, 0))
    return Scaled(angle, [arithmetic.widen(_power(lost, x.dtype))])


def _lean(arithmetic: Arithmetic, u: Array, v: Array) -> Scaled:
    """|u| / (u² + v²)."""
    (first, high), (second, wide) = _split(u, -4 * _BEYOND), _split(v, -_BEYOND)
    top = jnp.maximum(high, wide)
    a, b = (
        arithmetic.exactly(m * _power(e - top, u.dtype)) for m, e in ((first, high), (second, wide))
    )
    limit = 2 * jnp.finfo(u.dtype).maxexp - 6
    k = jnp.clip(high - 2 * top, -limit, limit).astype(f"uint{8 * arithmetic.dtype.itemsize}")
    return exponential.Power(arithmetic, k).times(arithmetic.exactly(first) / (a * a + b * b))


def _lean_edges(y: Array, u: Array, v: Array) -> Array:
    return bits.nan_where(
        jnp.isnan(u) | jnp.isnan(v) | subnormals.is_zero(u) & subnormals.is_zero(v), y
    )


def _other_lean(at: Point) -> Array:
    return at(_LEAN, *at.operands[::-1])


ATAN2 = Operator(
    name="atan2",
    formula=_atan2,
    edges=lambda angle, y, x: bits.nan_where(jnp.isnan(y) | jnp.isnan(x), angle),
    partials=(lambda at, t: t * _other_lean(at), lambda at, t: t * -at(_LEAN)),
    symmetry="odd",
    exceptions=methods.FAST_WITH_EXACT_DIVISION
    | {methods.FAST_CPU_NARROW: FAST_F32, methods.CPU_NARROW: TWO_NARROW_IN_F64},
    typical=(-100, 100),
    bounds=modes.NARROW_PAIRS,
    stands_for=lax.atan2_p,
)
_LEAN: Function = Function(
    name="atan2_slope",
    formula=_lean,
    edges=_lean_edges,
    partials=(
        lambda at, t: t * ((_other_lean(at) - at.y) * (_other_lean(at) + at.y)),
        lambda at, t: t * times(-2, at.y * _other_lean(at)),
    ),
    symmetry="odd",
    exceptions=methods.FAST_EVERYWHERE,
)


@public(ATAN2)
def atan2(
    y: ArrayLike, x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> Array:
    """The angle of the point (x, y), in [-π, π], broadcasting."""
    return call(ATAN2, mode, soc, y, x)
