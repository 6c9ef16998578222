"""Exact sums of any kind, by cutting the terms into limbs that float64 adds without error.

A limb is a run of bits at a fixed place, held as a whole number. Its sums are exact in any order,
and so under any sharding. The limbs' sums are then joined from the lowest up, with a carry, in a
float64 that is rounded to odd. Only the places that the terms reach are visited: everyday data
take two limbs, and float32's whole range about eight.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._programs.reproducible import steps

FAR = 500  # No finite term has an exponent so large or so small.


class Span(NamedTuple):
    """Every finite term is a multiple of 2^low, and is below half of 2^high in size."""

    low: Array
    high: Array

    def limbs(self, width: int) -> Array:
        return lax.div(jnp.maximum(self.high - self.low + width - 1, width), np.int32(width))


def exponents(x: Array) -> tuple[Array, Array]:
    """Each term's exponent, twice. That of a zero is -FAR in the first, and FAR in the second."""
    x = x if x.dtype.itemsize >= 4 else x.astype(np.float32)
    limits = jnp.finfo(x.dtype)
    fields = (compiler.words(x) << 1 >> limits.nmant + 1).astype(np.int32)
    found = fields - (limits.maxexp - 1)
    return jnp.where(fields == 0, -FAR, found), jnp.where(fields == 0, FAR, found)


def span_of(terms: Sequence[Array], axis_names: Sequence[Any] = ()) -> Span:
    """For terms of one type, on all the devices along `axis_names`.

    One loop along the rows finds both ends. XLA's CPU would store the operand of a lone maximum.
    """
    extremes, start = [], (np.int32(-FAR),) * 2
    for x in terms:
        high, low = exponents(x)
        ends = high, -low
        for axes in [x.ndim - 1], range(x.ndim - 1):
            if ends[0].ndim and not compiler.has_explicit_axes(jax.typeof(x)):
                ends = compiler.reduce_together(
                    ends, start, lambda a, b: tuple(map(lax.max, a, b)), axes
                )
        extremes += [jnp.stack([end.max(initial=-FAR) for end in ends])]
    found = jnp.stack(extremes).max(0)
    high, negated_low = lax.pmax(found, tuple(axis_names)) if axis_names else found
    return Span(jnp.minimum(-negated_low, 128) - jnp.finfo(terms[0].dtype).nmant, high + 2)


def power_of_two(exponent: Array) -> Array:
    return bits.power_of_two(exponent.astype(np.uint64), np.float64)


def limb(x: Array, place: Array, width: int) -> Array:
    """Each term's digit at 2^place: a whole number, of either sign, of at most half of 2^width."""
    # No place is so high. The test keeps XLA from storing a float64 copy ahead of the loop.
    x = jnp.where(place > 2000, 0, x)
    scaled = steps.wide(steps.flushed(x)) * power_of_two(-place)
    return _nearest(scaled) - _nearest(scaled * 2.0**-width) * 2.0**width


def _nearest(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def joined(sum_at: Callable[[Array], Array], count: Array, width: int, low: Array) -> Array:
    """Σ sum_at(k) · 2^(low + k · width) over k below `count`, rounded to odd."""

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total = sum_at(k) + state[0]
        carry = _nearest(total * 2.0**-width)
        return carry, steps.sum_to_odd(total - carry * 2.0**width, state[1] * 2.0**-width)

    zeros = jnp.zeros_like(sum_at(count * 0))  # Only its type is used.
    carry, rest = lax.fori_loop(count * 0, count, step, (zeros, zeros))
    return steps.sum_to_odd(carry * 2.0**width, rest) * power_of_two(low + (count - 1) * width)


def linear(
    add: Callable[..., Array],
    terms: Sequence[Array],
    most: int,
    axis_names: Sequence[Any] = (),
    exact_bits: int = 53,
) -> Array:
    """`add(*terms)` in float64, rounded to odd.

    No result sums more than `most` terms. `add` must be exact on whole numbers of `exact_bits`.
    """
    span, width = span_of(terms, axis_names), exact_bits - 1 - most.bit_length()

    def sum_at(k: Array) -> Array:
        return add(*(limb(x, span.low + k * width, width) for x in terms))

    exact = joined(sum_at, span.limbs(width), width, span.low)

    def with_specials() -> Array:
        found = add(*(jnp.where(jnp.isfinite(x), 0, steps.wide(x)) for x in terms))
        return jnp.where(jnp.isfinite(found), exact, found)

    return lax.cond(span.high < 130, lambda: exact, with_specials)


def bilinear(multiply: Callable[[Array, Array], Array], a: Array, b: Array, most: int) -> Array:
    """A sum of products in float64, rounded to odd, with one `multiply` for each two limbs."""
    width = (48 - most.bit_length()) // 2  # This leaves room for 32 pairs at one place.
    first, second = span_of([a]), span_of([b])
    m, n = first.limbs(width), second.limbs(width)

    def sum_at(k: Array) -> Array:
        def product(i: Array) -> Array:
            left = limb(a, first.low + i * width, width)
            return multiply(left, limb(b, second.low + (k - i) * width, width))

        start, stop = jnp.maximum(k - n + 1, 0), jnp.minimum(k + 1, m)
        return lax.fori_loop(start, stop, lambda i, t: t + product(i), jnp.zeros_like(product(k)))

    return joined(sum_at, m + n - 1, width, first.low + second.low)
