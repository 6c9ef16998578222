"""What the gamma family shares: Stirling's series after a shift, and the sine that reflects.

Γ(1 + a) = Γ(v + 1/2) / ((a + 1)(a + 2)(a + 3)), where v = a + 7/2 is large enough for a short
polynomial in 1/v². And Γ(x) is Γ(1 + x) / x for x > 0, or else -1 / (Γ(1 + |x|) · sine(|x|)).
Everything here runs in an extended arithmetic.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, constants, logarithm
from jax_ascend_ops._arithmetic.fits import EXTENDED, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain
from jax_ascend_ops._arithmetic.precisions import Arithmetic

SHIFT = 3.5
HALF_LN_TWO_PI = constants.LN_TWO_PI / 2


def series(name: str, function: Any, slack: float) -> Fit:
    """A polynomial in 1/v² for `function`, which takes the module `mpmath` and v."""
    return Fit(name, lambda m, x: function(m, 1 / x), 0.2858, None, None, EXTENDED, slack)


# These corrections are small, so they need fewer bits of their own.
_LOG_GAMMA = series(
    "stirling",
    lambda m, v: v * (m.loggamma(v + 0.5) - v * m.log(v) + v - m.log(2 * m.pi) / 2),
    slack=7,
)
DIGAMMA = series("digamma", lambda m, v: v * v * (m.digamma(v + 0.5) - m.log(v)), slack=7)
_SINE = Fit("reflection", "sin(pi*x)/(pi*x)", 0.5001, grades=EXTENDED)


def offset(x: Array) -> Array:
    """x less the nearest integer, exactly; NaN at infinity."""
    return x - lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def is_pole(x: Array) -> Array:
    """Where x is a negative integer.

    Without the test x <= -1, a CPU would read a subnormal as zero, and so as an integer.
    """
    return (x <= -1) & (offset(x) == 0)


def sine(arithmetic: Arithmetic, r: Number) -> Number:
    """sin(πr) / π, for |r| ≤ 1/2."""
    return arithmetic.odd_polynomial(_SINE, r)


def fine_sine(arithmetic: Arithmetic, r: Number) -> Number:
    """`sine`, as r and a correction, so that a small r keeps every bit of its pair."""
    return r.plus_smaller(r * (arithmetic.polynomial(_SINE, r * r) - 1))


def pole_factor(arithmetic: Arithmetic, a: Array, negative: Array) -> Number:
    """What vanishes at the poles: a for Γ(a), and |sine(a)| for Γ(-a)."""
    reflected = sine(arithmetic, arithmetic.exactly(abs(offset(a))))
    return reflected.where(negative, arithmetic.exactly(a))


def correction(arithmetic: Arithmetic, inverse: Number) -> Number:
    """ln Γ(v + 1/2) less v ln v - v + ln √(2π), from 1/v."""
    roughly = arithmetic.changed("fits", tail_share=2.0**-6)  # It is at most 1/84.
    return roughly.odd_polynomial(
        _LOG_GAMMA, inverse, arithmetic.exactly(inverse.value * inverse.value)
    )


def plain_correction(arithmetic: Arithmetic, inverse: Array) -> Array:
    """`correction`, in single floats."""
    plain = arithmetic.extended().changed("working", number=Plain)
    return correction(plain, Plain(inverse)).value


def capped(arithmetic: Arithmetic, a: Number) -> Number:
    """a ≥ 0, held where the shift stops mattering, so that its powers cannot overflow."""
    if arithmetic.widened:
        return a
    cap = 2.0 ** (bits.precision(arithmetic.dtype) + 4)
    return arithmetic.constant(cap).where(a.value > cap, a)


def rising(middle: Number, step: Number) -> Number:
    """The product of three positive numbers a step apart, from the middle one."""
    return middle * (middle * middle).plus_smaller(-(step * step))


class Shifted:
    """The parts of ln Γ(1 + a) and its derivatives, for any finite a ≥ 0."""

    def __init__(self, arithmetic: Arithmetic, a: Number) -> None:
        self.arithmetic, self.v = arithmetic, a + SHIFT
        near = capped(arithmetic, self.v)
        self.middle = near.plus_smaller(arithmetic.constant(2 - SHIFT))
        self.product = rising(self.middle, arithmetic.constant(1))
        self.inverse = 1 / near

    @functools.cached_property
    def log(self) -> Number:
        """ln v. A sum with the largest v would overflow, so it is taken of a fraction of v."""
        one = self.arithmetic.constant(1)
        if self.arithmetic.widened:
            return logarithm.log_ratio(self.arithmetic, self.v, one)
        return logarithm.log_ratio(self.arithmetic, self.v.scaled(2.0**-8), one, 8.0)

    def log_gamma(self, scale: Array | None = None) -> Number:
        """ln Γ(v + 1/2). Where it might overflow, a power of two may scale its large term."""
        constant = self.arithmetic.constant
        v = self.v if scale is None else self.v.scaled(scale)
        return (v * self.log.plus_smaller(constant(-1))) + constant(HALF_LN_TWO_PI).plus_smaller(
            correction(self.arithmetic, self.inverse)
        )


def beside_zero(arithmetic: Arithmetic, y: Number, fit: Fit, d: Array, rest: float = 0) -> Number:
    """`y`, replaced by the polynomial `fit` within that fit's reach of a simple zero.

    The polynomial's variable is the distance from the zero, which is d + rest.
    """
    distance = arithmetic.exactly(d) + rest if rest else arithmetic.exactly(d)
    near = arithmetic.changed("fits", tail_share=1 / 2).odd_polynomial(fit, distance, distance)
    return near.where(jnp.abs(d) < fit.reach, y)
