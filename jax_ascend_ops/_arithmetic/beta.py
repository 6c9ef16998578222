"""What betaln and its slope share: where a, b and their sum c lie among the poles of Γ."""

from typing import NamedTuple

from jax import Array

from jax_ascend_ops._arithmetic import (
    bits,
    stirling,
    subnormals,
)
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic

HEADROOM = 2.0**16  # Huge operands are divided by this, so that their sums cannot overflow.


def size_of(x: Number) -> Number:
    return x.flipped(bits.sign_bit(x.value))


def unless_zero(arithmetic: Arithmetic, factor: Number) -> Number:
    """A factor that vanishes at a pole, with 1 for 0. So two poles that meet cancel."""
    return arithmetic.constant(1).where(factor.value == 0, factor)


class Offsets(NamedTuple):
    """How far a, b and c lie from their nearest integers. That of c is a + b's, less `whole`."""

    a: Number
    b: Number
    c: Number
    whole: Array


def offsets_of(arithmetic: Arithmetic, a: Array, b: Array) -> Offsets:
    first, second = (arithmetic.exactly(stirling.offset(x)) for x in (a, b))
    total = first + second
    whole = total.value - stirling.offset(total.value)
    return Offsets(first, second, (total - arithmetic.exactly(whole)).normalized(), whole)


def poles_of(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Where a, b and their exact sum are at a pole of Γ."""
    first, second, total = stirling.offset(a), stirling.offset(b), a + b
    zero = subnormals.is_zero(a), subnormals.is_zero(b)
    opposite = bits.to_bits(a) == bits.to_bits(-b)
    # Offsets that are subnormal compare as zero, but are told apart by `zero`.
    fractional = (abs(a) < 0.5) & (first == 0) & ~zero[0]
    fractional |= (abs(b) < 0.5) & (second == 0) & ~zero[1]
    whole = ((first == -second) | (abs(first) == 0.5) & (first == second)) & ~fractional
    return (
        stirling.is_pole(a) | zero[0],
        stirling.is_pole(b) | zero[1],
        whole & (total <= 0) | opposite,
    )
