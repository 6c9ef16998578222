"""Exact sums of any kind, by cutting the terms into limbs that float64 adds without error.

A limb is a run of bits at a fixed place, held as a whole number. Its sums are exact in any order,
and so under any sharding. The limbs' sums are then joined from the lowest up, with a carry, in a
float64 that is rounded to odd. Only the places that the terms reach are visited: everyday data
take two limbs, and float32's whole range about eight.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._programs.reproducing import steps

_FAR = 2000  # Beyond every exponent.


class Span(NamedTuple):
    """Every finite term is a multiple of 2^low, and is below 2^high in size."""

    low: Array
    high: Array
    all_finite: Array

    def limbs(self, width: int) -> Array:
        return jnp.maximum(self.high - self.low + width - 1, width) // width


def span_of(terms: Sequence[Array], precision: int, axis_names: Sequence[Any] = ()) -> Span:
    """For terms of at most `precision` bits, on all the devices along `axis_names`."""
    extremes = []
    for x in terms:
        x = x if x.dtype.itemsize >= 4 else x.astype(np.float32)
        limits = jnp.finfo(x.dtype)
        field = (compiler.words(x) << 1 >> limits.nmant + 1).astype(np.int32)
        exponent, special = field - (limits.maxexp - 2), field == 2 * limits.maxexp - 1
        counted = (field != 0) & ~special
        parts = jnp.where(counted, -exponent, -_FAR), jnp.where(counted, exponent, -_FAR), special
        extremes.append(jnp.stack([part.astype(np.int32).max(initial=-_FAR) for part in parts]))
    found = jnp.stack(extremes).max(0)
    negated_low, high, special = lax.pmax(found, axis_names) if axis_names else found
    return Span(jnp.minimum(-negated_low, jnp.maximum(high, 0)) - precision, high, special <= 0)


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type((exponent.astype(np.int64) + 1023) << 52, np.float64)


def limb(x: Array, place: Array, width: int) -> Array:
    """The bits of each finite term from 2^place up, as a whole number with the term's sign."""
    upper = lax.floor(abs(steps.wide(x)) * _power_of_two(-place))
    bits = upper - lax.floor(upper * 2.0**-width) * 2.0**width
    return jnp.where(jnp.isfinite(x), jnp.where(x < 0, -bits, bits), 0)


def joined(sum_at: Callable[[Array], Array], count: Array, width: int, low: Array) -> Array:
    """Σ sum_at(k) · 2^(low + k · width) over k below `count`, rounded to odd."""

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total = sum_at(k) + state[0]
        carry = lax.round(total * 2.0**-width, lax.RoundingMethod.TO_NEAREST_EVEN)
        return carry, steps.sum_to_odd(total - carry * 2.0**width, state[1] * 2.0**-width)

    zeros = jnp.zeros_like(sum_at(count * 0))  # Only its type is used.
    carry, rest = lax.fori_loop(count * 0, count, step, (zeros, zeros))
    return steps.sum_to_odd(carry * 2.0**width, rest) * _power_of_two(low + (count - 1) * width)


def with_specials(exact: Array, all_finite: Array, rough: Callable[[], Array]) -> Array:
    """A sum in float64 cannot overflow, so it has the right infinities and NaNs in any order."""

    def mended() -> Array:
        return jnp.where(jnp.isfinite(found := rough()), exact, found)

    return lax.cond(all_finite, lambda: exact, mended)


def linear(
    add: Callable[..., Array],
    terms: Sequence[Array],
    most: int,
    precision: int,
    axis_names: Sequence[Any] = (),
) -> Array:
    """`add(*terms)` in float64, rounded to odd. No result sums more than `most` terms."""
    span, width = span_of(terms, precision, axis_names), 52 - most.bit_length()

    def sum_at(k: Array) -> Array:
        return add(*(limb(x, span.low + k * width, width) for x in terms))

    exact = joined(sum_at, span.limbs(width), width, span.low)
    return with_specials(exact, span.all_finite, lambda: add(*map(steps.wide, terms)))


def bilinear(multiply: Callable[[Array, Array], Array], a: Array, b: Array, most: int) -> Array:
    """The same for sums of products, with one `multiply` for each two limbs."""
    width = (47 - most.bit_length()) // 2  # This leaves room for 32 pairs at one place.
    first, second = (span_of([x], jnp.finfo(x.dtype).nmant + 1) for x in (a, b))
    m, n = first.limbs(width), second.limbs(width)

    def sum_at(k: Array) -> Array:
        def product(i: Array) -> Array:
            left = limb(a, first.low + i * width, width)
            return multiply(left, limb(b, second.low + (k - i) * width, width))

        start, stop = jnp.maximum(k - n + 1, 0), jnp.minimum(k + 1, m)
        return lax.fori_loop(start, stop, lambda i, t: t + product(i), jnp.zeros_like(product(k)))

    return joined(sum_at, m + n - 1, width, first.low + second.low)
