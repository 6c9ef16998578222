"""fmod and remainder, which are exact for all operands, as in NumPy."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, casts, compiler, modular, subnormals
from jax_ascend_ops._arithmetic.modular import Magnitude
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator
from jax_ascend_ops._core.modes import CORRECTLY_ROUNDED, DEFAULT_MODE


class _Division(NamedTuple):
    """x / y, cut towards zero.

    Attributes:
      rest: The size of what is left, on the scale of the divisor's significand.
      short: Where that is not zero and the signs differ, so that the floor is one lower.
    """

    dividend: Magnitude
    divisor: Magnitude
    rest: Array
    short: Array


def _divided(arithmetic: Arithmetic, x: Array, y: Array, given: np.dtype) -> _Division:
    a, b = Magnitude.of(x), Magnitude.of(y)
    distance = a.exponent - b.exponent
    # Any smaller dividend would round away beside the divisor, as this one does.
    small = a.significand * modular.power_of_two(distance, x.dtype, -bits.precision(x.dtype) - 4, 0)
    rest = jnp.where(distance < 0, small, modular.by_squaring(a, b, given, arithmetic.fused))
    return _Division(a, b, rest, (rest != 0) & (bits.is_negative(x) != bits.is_negative(y)))


def _fmod(division: _Division, x: Array, y: Array) -> Array:
    a, b, rest, _ = division
    size = Magnitude(rest, b.exponent).as_float()
    return jnp.where(a.exponent < b.exponent, x, bits.flip(size, bits.sign_bit(x)))


def _remainder(division: _Division, x: Array, y: Array) -> Array:
    a, b, rest, short = division
    size = Magnitude(jnp.where(short, b.significand - rest, rest), b.exponent).as_float()
    size = jnp.where((a.exponent < b.exponent) & ~short, bits.magnitude(x), size)
    return jnp.where(short & jnp.isinf(y), y, bits.flip(size, bits.sign_bit(y)))


def _quotient(floored: bool, division: _Division, x: Array, y: Array) -> Array:
    """The integer that goes with the remainder. Rounding x / y first could overstate it."""
    a, b, rest, short = division
    distance, top = a.exponent - b.exponent, int(jnp.finfo(x.dtype).maxexp) - 1
    ratio, share = (compiler.divide(v, b.significand) for v in (a.significand, rest))
    for exponent in (distance - top, distance):
        ratio = ratio * modular.power_of_two(exponent, x.dtype, 0, top)
    size = jnp.where(distance < 0, 0, jnp.floor(ratio - share + 0.5))
    size = jnp.where(short, size + 1, size) if floored else size
    return bits.flip(size, bits.sign_bit(x) ^ bits.sign_bit(y))


def _in_own_width(
    result: Callable[..., Array], arithmetic: Arithmetic, x: Array, y: Array, given: np.dtype
) -> Array:
    division = _divided(arithmetic, x, y, given)
    undefined = ~(abs(x) < np.inf) | jnp.isnan(y) | (division.divisor.significand == 0)
    return bits.nan_where(undefined, result(division, x, y))


def _widened(x: Array) -> Array:
    """|x| in float64. The bits of a subnormal float32 count units of 2^-149."""
    word = bits.to_bits(a := bits.magnitude(x)).astype(np.int32)
    return jnp.where(word < 2**23, word.astype(np.float64) * 2.0**-149, a.astype(np.float64))


def _value(floored: bool, arithmetic: Arithmetic, x: Array, y: Array, given: np.dtype) -> Array:
    if not arithmetic.widened:
        return _in_own_width(_remainder if floored else _fmod, arithmetic, x, y, given)
    a, b = _widened(x), bits.at_most(_widened(y), 2.0**200)  # As good as infinite.
    a = jnp.where(bits.is_negative(x) != bits.is_negative(y), -a, a) if floored else a
    rest = modular.by_long_division(a, b, given, arithmetic.fused)
    size = subnormals.narrowed(rest, lambda v: v.astype(np.float32), False, rest < 2.0**-126)
    return bits.flip(size, bits.sign_bit(y if floored else x))


def _formula(
    result: Callable[..., Array], arithmetic: Arithmetic, _: Hashable, *operands: Array
) -> Sequence[Array]:
    dtype = operands[0].dtype
    narrow = dtype.itemsize < 4
    x, y = (compiler.opaque(v).astype(np.float32 if narrow else dtype) for v in operands)
    z = result(arithmetic, x, y, dtype)
    # A sum that is rounded, and then rounded to fewer than half the bits, is correctly rounded.
    return [casts.alike_everywhere(z, dtype) if narrow else z]


def _of_integers(floored: bool, x: Array, y: Array) -> Array:
    x, y = promotion.broadcast(x, jnp.where(y == 0, jnp.ones_like(y), y))
    rest = x - lax.div(x, y) * y
    return jnp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest) if floored else rest


def _operator(name: str, floored: bool) -> Operator:
    whole = functools.partial(_in_own_width, functools.partial(_quotient, floored))
    quotient = Function(
        name=f"{name}_quotient",
        formula=functools.partial(_formula, whole),
        partials=(lambda at, t: jnp.zeros_like(t),) * 2,
        rounds_itself=True,
    )
    return Operator(
        name=name,
        formula=functools.partial(_formula, functools.partial(_value, floored)),
        integer_formula=functools.partial(_of_integers, floored),
        partials=(lambda at, t: t, lambda at, t: t * -at(quotient)),
        rounds_itself=True,
        exact=True,
        typical=(-100, 100),
        bounds=CORRECTLY_ROUNDED,
        promote=promotion.to_numeric,
        stands_for=None if floored else lax.rem_p,
    )


FMOD, REMAINDER = _operator("fmod", floored=False), _operator("remainder", floored=True)


@public(FMOD)
def fmod(x: ArrayLike, y: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """x - trunc(x / y) · y, exactly, with the sign of `x`. It broadcasts, and takes integers."""
    return call(FMOD, DEFAULT_MODE, soc, x, y)


@public(REMAINDER)
def remainder(x: ArrayLike, y: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """`x % y`, correctly rounded, with the sign of `y`. It broadcasts, and takes integers."""
    return call(REMAINDER, DEFAULT_MODE, soc, x, y)
