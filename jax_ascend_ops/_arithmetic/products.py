"""The sine and cosine of an exact product, to a fixed absolute error for |a·b| ≤ 2^31.

A factor is read as its bits, in one uint32 array or two, so x64 need not be on.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, compiler, constants, sines, subnormals
from jax_ascend_ops._arithmetic.bits import is_tiny, nan_where
from jax_ascend_ops._arithmetic.long_floats import LongFloat
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction import integer, short
from jax_ascend_ops._arithmetic.reduction.fold import QUADRANT

_U = np.uint32

# For each factor, a dtype that holds it exactly, and the number of arrays that carry it: one of
# that or a narrower dtype, or its high and low words.
Layout = Sequence[tuple[np.dtype, int]]


class _Factor(NamedTuple):
    """A factor's dtype and its bits: one word, or the high and the low one."""

    dtype: np.dtype
    words: Sequence[Array]

    def sign(self, result: np.dtype) -> Array:
        """The factor's sign, as the sign bit of a float of type `result`."""
        negative = (self.words[0] >> _U(31)).astype(f"u{result.itemsize}")
        return jnp.zeros_like(negative) if self.dtype.kind == "u" else bits.odd_as_sign(negative)


def _factors(layout: Layout, carriers: Sequence[Array]) -> Iterator[_Factor]:
    for dtype, count in layout:
        own, carriers = carriers[:count], carriers[count:]
        yield _Factor(dtype, own if count == 2 else _words(dtype, *own))


def _words(dtype: np.dtype, x: Array) -> Sequence[Array]:
    with jax.enable_x64(dtype.itemsize == 8):
        if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
            x = compiler.opaque(x)
        pattern = lax.bitcast_convert_type(x.astype(dtype), f"uint{8 * dtype.itemsize}")
        return split(pattern) if dtype.itemsize == 8 else [pattern]


def split(pattern: Any) -> list[Any]:
    """The high and low words of a uint64 array, NumPy's or JAX's."""
    return [(pattern >> np.uint64(32)).astype(_U), pattern.astype(_U)]


def sincos(
    arithmetic: Arithmetic, dtype: np.dtype, layout: Layout, carriers: Sequence[Array]
) -> tuple[Array, ...]:
    a, b = _factors(layout, carriers)
    if arithmetic.dtype == np.float32:
        sine, cosine = _in_integers(arithmetic, a, b)
    else:
        sine, cosine = _in_float64(arithmetic, a, b, dtype)
    return bits.flip(sine.astype(dtype), a.sign(dtype) ^ b.sign(dtype)), cosine.astype(dtype)


def _as_float64(factor: _Factor) -> tuple[Array, Array | None]:
    """|factor|, and for a 64-bit integer what rounding it left out."""
    pattern, *low = factor.words
    if low:
        pattern = pattern.astype(np.uint64) << np.uint64(32) | low[0].astype(np.uint64)
    value = lax.bitcast_convert_type(pattern, factor.dtype)
    if factor.dtype == np.float32:
        # A huge factor would bring a subnormal one back into range.
        return subnormals.widened(bits.magnitude(value)), None
    if factor.dtype.itemsize == 4 or factor.dtype.kind == "f":
        return bits.magnitude(value.astype(np.float64)), None
    size = lax.bitcast_convert_type(abs(value), np.uint64)
    rest = jnp.where(size >> np.uint64(53) == 0, np.uint64(0), size & np.uint64(2**11 - 1))
    return (size - rest).astype(np.float64), rest.astype(np.float64)


def _balanced(a: Array, b: Array) -> tuple[Array, Array]:
    """Two factors whose product is a·b, rescaled so that neither is extremely small.

    A factor so small that its low half would underflow is scaled up, and the other one down.
    """
    small, large = bits.in_order(a, b)
    low = small < 2.0**-900
    return jnp.where(low, subnormals.magnified(small, 200), small), jnp.where(
        low, large * 2.0**-200, large
    )


def _halves(x: Array) -> tuple[Array, Array]:
    """Two parts of at most 26 bits each."""
    head = bits.head(bits.from_bits(bits.to_bits(x) + np.uint64(2**26), np.float64), 26)
    return head, x - head


def _product_terms(first: _Factor, second: _Factor, dtype: np.dtype) -> list[Array]:
    """Terms that add up to |a·b|, largest first. Each is exact where it needs to be."""
    first, second = sorted((first, second), key=lambda factor: factor.dtype.itemsize)
    (a, a_rest), (b, b_rest) = _as_float64(first), _as_float64(second)
    # Far out of range no multiple of π can be found, so a is taken as 0. Infinity becomes NaN.
    beyond = a * b > 2.0**45
    rests = [jnp.where(beyond, 0.0, x * y) for x, y in ((a_rest, b), (b_rest, a)) if x is not None]
    a = jnp.where(beyond, a * 0, a)

    if first.dtype == second.dtype == np.float32:
        return [a * b]
    if dtype == np.float32 and first.dtype.itemsize == 4:
        head = bits.head(b, 53 - 32)
        return [a * head, a * (b - head), *rests]
    (a0, a1), (b0, b1) = map(_halves, _balanced(a, b))
    return [a0 * b0, a0 * b1 + a1 * b0, a1 * b1, *rests]


def _in_float64(
    arithmetic: Arithmetic, first: _Factor, second: _Factor, dtype: np.dtype
) -> tuple[Array, Array]:
    leading, *lesser = _product_terms(first, second, dtype)
    times, k = short.multiple(sum(lesser[:1], leading), QUADRANT)
    widths = (21, 21, 53) if dtype == np.float64 else (21, 53)
    pi_head, *pi_rest = constants.pieces(constants.PI, *widths)
    r = arithmetic.exactly(leading - times * pi_head)
    for term in (*lesser, *(times * -piece for piece in pi_rest)):
        r = r + arithmetic.exactly(term)
    sine, cosine = sines.in_quadrant(arithmetic, r.normalized(), k, sines.RADIANS)
    return sine.value, cosine.value


def _as_long_float(factor: _Factor) -> tuple[LongFloat, Any]:
    """|factor|, and where it is infinite or NaN."""
    words = list(factor.words)
    exponent: Any = np.int32(0)
    unbounded: Any = False
    if factor.dtype.kind == "f":
        info = jnp.finfo(factor.dtype)
        point, top = info.nmant % 32, 2**info.nexp - 1
        biased = words[0] >> _U(point) & _U(top)
        words[0] = words[0] & _U(2**point - 1) | jnp.minimum(biased, _U(1)) << _U(point)
        exponent = jnp.maximum(biased, _U(1)).astype(np.int32) - (top // 2 + info.nmant)
        unbounded = biased == top
    elif factor.dtype.kind == "i":
        negative = words[0] >= _U(2**31)
        negated = [~words[0] + (words[1] == 0).astype(_U), -words[1]] if words[1:] else [-words[0]]
        words = [jnp.where(negative, *pair) for pair in zip(negated, words, strict=True)]
    return LongFloat.of_integer(words[0] if words[1:] else None, words[-1], exponent), unbounded


def _in_integers(arithmetic: Arithmetic, first: _Factor, second: _Factor) -> tuple[Array, Array]:
    (a, a_unbounded), (b, b_unbounded) = _as_long_float(first), _as_long_float(second)
    angle = a.times(b)
    quarter_turns = angle.times(LongFloat.below_one(2 * constants.INVERSE_PI))
    high, low = quarter_turns._replace(exponent=quarter_turns.exponent - 1).modulo_two()

    # A tiny angle is its own sine, which keeps more of its digits than the fixed point does.
    scale = bits.power_of_two(jnp.clip(angle.exponent, -127, 0).astype(_U), np.float32)
    size = angle.high.astype(np.float32) * 2.0**-32 * scale
    sine, cosine = sines.in_quadrant(
        arithmetic, *integer.folded(arithmetic, high, low, QUADRANT), sines.HALF_TURNS
    )
    unbounded = a_unbounded | b_unbounded
    return (
        nan_where(unbounded, jnp.where(is_tiny(size), size, sine.value)),
        nan_where(unbounded, cosine.value),
    )
