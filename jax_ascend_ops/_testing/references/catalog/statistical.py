"""References for the logarithms of probabilities, and for the inverse of the error function."""

import math
from typing import Any

import numpy as np
from scipy import special

from jax_ascend_ops._testing.references.catalog.facts import (
    NAN_BELOW_ZERO,
    TINY,
    FunctionFacts,
    above,
    below,
    constant,
    under,
)


def _with_bits(m: Any, more: int) -> Any:
    m = m.copy()
    m.precision += more
    return m


def _log_cosh(m: Any, x: Any) -> Any:
    m = _with_bits(m, 8)
    if abs(x) < 1:
        return m.log1p(m.mul(2, m.square(m.sinh(m.div(x, 2)))))
    return m.add(m.sub(m.abs(x), m.const_log2()), m.log1p(m.exp(m.mul(-2, m.abs(x)))))


def _quick_log_cosh(x: Any) -> Any:
    a = np.abs(x)
    near = under(np.log1p(2 * np.sinh(np.minimum(a, 20) / 2) ** 2), a * a / 2)
    return np.where(a < 20, near, under(a - math.log(2), a))


def _log1mexp(m: Any, x: Any) -> Any:
    if x < 1:
        return m.log(m.minus(m.expm1(m.minus(x))))
    return m.log1p(m.minus(m.exp(m.minus(x))))


def _quick_log1mexp(x: Any) -> Any:
    return np.where(x < 1, np.log(-np.expm1(-x)), np.log1p(-np.exp(-x)))


def _log_ndtr(m: Any, x: Any) -> Any:
    """Far to the left MPFR's erfc underflows, and the tail's asymptotic series stands in."""
    if not x < -128:
        m = _with_bits(m, 16)
        tail = m.div(m.erfc(m.div(m.abs(x), m.sqrt(2))), 2)
        return m.log(tail) if x < 0 else m.log1p(m.minus(tail))
    square = _with_bits(m, m.precision).square(x)
    term = total = m.rec_sqrt(m.mul(m.mul(2, m.const_pi()), square))
    for k in range(1, m.precision // max(3, int(m.log2(min(square, 1e300))) - 11) + 2):
        term = m.div(m.mul(term, 1 - 2 * k), square)
        total = m.add(total, term)
    # With room to tell the result from x² / 2, which can be a tie.
    room = _with_bits(m, 2 * math.frexp(x)[1])
    return -math.inf if x == -math.inf else room.sub(m.log(total), room.div(square, 2))


def _erfinv(m: Any, x: Any) -> Any:
    """Halley's method, which triples the 48 good bits of SciPy's value at each step."""
    if not 0 < abs(x) < 1:
        return math.copysign(special.erfinv(float(x)), x)
    m, good = _with_bits(m, 8), 48
    a, slope = m.abs(x), m.div(2, m.sqrt(m.const_pi()))
    y = float(special.erfinv(float(a))) if a > 1e-300 else m.div(a, slope)
    while good < m.precision:
        miss = m.sub(m.erf(y), a) if a < 0.99 else m.sub(m.sub(1, a), m.erfc(y))
        step = m.div(miss, m.mul(slope, m.exp(m.minus(m.square(y)))))
        y, good = m.sub(y, m.div(step, m.fma(step, y, 1))), 3 * good - 12
    return y if x > 0 else m.minus(y)


def _logaddexp(m: Any, a: Any, b: Any) -> Any:
    if a != a or b != b or math.isinf(top := max(a, b)):
        return math.nan if a != a or b != b else top
    m = _with_bits(m, 64)
    return m.add(top, m.log1p(m.exp(m.sub(min(a, b), top))))


def _hard_sums(rng: np.random.Generator, count: int, info: Any) -> Any:
    """Probabilities that add up to nearly 1; close terms of any size; and a tail beside zero."""
    first = -np.exp(rng.uniform(-9, 2, count))
    slight = np.ldexp(rng.uniform(-1, 1, count), -rng.integers(1, 16, count))
    large = np.ldexp(rng.uniform(-1, 1, count), rng.integers(0, info.nmant + 8, count))
    tail = rng.uniform(-0.8 * info.maxexp, 0, count)
    pairs = [
        [first, np.log(-np.expm1(first)) + slight],
        [large, large + rng.normal(0, 8, count)],
        [slight * rng.integers(0, 2, count), tail],
    ]
    return rng.permuted(np.concatenate(pairs, axis=1), axis=0)


FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "log_cosh": FunctionFacts(
        _log_cosh,
        _quick_log_cosh,
        (below(2.0**-76), above(2.0**28)),
        landmarks=(22.0, 2.0**-511),
    ),
    "log1mexp": FunctionFacts(
        _log1mexp,
        _quick_log1mexp,
        (NAN_BELOW_ZERO, above(128.0)),
        reach=750,
        landmarks=(1.25, math.log(2), 708.4),
    ),
    "log_ndtr": FunctionFacts(
        _log_ndtr,
        lambda x: np.where(x > 0, np.log1p(-special.ndtr(-x)), special.log_ndtr(x)),
        (below(TINY / 8), above(2.0**66)),
        reach=200,
        screen_error=2.0**-42,
        landmarks=(0.55, 37.5, 1.8961503816218352e154),
    ),
    "erfinv": FunctionFacts(
        _erfinv,
        lambda x: np.copysign(special.erfinv(x), x),
        (below(TINY, lambda x: x * (math.sqrt(math.pi) / 2)), above(2.0, constant(np.nan))),
    ),
    "logaddexp": FunctionFacts(
        _logaddexp,
        np.logaddexp,
        screen_error=2.0**-36,
        doubtful=lambda y, a, b: np.abs(y) < 2.0**-9 * np.abs(np.maximum(a, b)),
        hard_pairs=_hard_sums,
    ),
}
