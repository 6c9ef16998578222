"""References for the gamma family.

A screen reflects a negative argument itself, since SciPy rounds the angle before it takes a sine.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from jax_ascend_ops._testing import extras
from jax_ascend_ops._testing.references.catalog.facts import (
    FunctionFacts,
    Shortcut,
    above,
    below,
    constant,
    under,
)
from jax_ascend_ops._testing.references.catalog.two_operands import anywhere

_WHOLE = 2.0**23  # From here on every float32 is an integer.
_EVEN_BERNOULLI = special.bernoulli(14)[2::2]


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x % 1 == 0)


def _offset(x: Any) -> Any:
    return x - np.rint(x)


def _reflected(x: Any, direct: Any, mirrored: Any) -> Any:
    """direct(x) above zero, and elsewhere mirrored(direct(1 - x), x)."""
    right = x > 0
    y = direct(np.where(right, x, 1 - x))
    return y if right.all() else np.where(right, y, mirrored(y, x))


def _quick_lgamma(x: Any) -> Any:
    def mirrored(y: Any, x: Any) -> Any:
        return np.log(np.pi / np.abs(np.sin(np.pi * _offset(x)))) - y

    return np.where(np.isinf(x), np.inf, _reflected(x, special.gammaln, mirrored))


def _quick_gamma(x: Any) -> Any:
    def mirrored(y: Any, x: Any) -> Any:
        sine = np.sin(np.pi * _offset(x)) * np.where(np.rint(x) % 2, -1, 1)
        return np.where(sine == 0, np.nan, np.pi / (sine * y))

    y = _reflected(x, special.gamma, mirrored)
    return np.where(x == 0, 1 / x, np.where((x > 0) & (x < 1), under(y, 1 / x), y))


def _quick_digamma(x: Any) -> Any:
    def mirrored(y: Any, x: Any) -> Any:
        y = np.where(_offset(x) == 0, np.nan, y - np.pi / np.tan(np.pi * _offset(x)))
        return np.where(x == 0, -1 / x, np.where(x > -0.25, under(y, 1 / x), y))

    return _reflected(x, special.digamma, mirrored)


def _quick_trigamma(x: Any) -> Any:
    def direct(x: Any) -> Any:
        near = sum(1 / (x + i) ** 2 for i in range(12)) if (x < 12).any() else 0
        inverse = 1 / np.where(x < 12, x + 12, x)
        series = np.polynomial.polynomial.polyval(inverse * inverse, _EVEN_BERNOULLI)
        return np.where(x < 12, near, 0) + inverse * (1 + inverse * (0.5 + inverse * series))

    def mirrored(y: Any, x: Any) -> Any:
        return np.maximum((np.pi / np.sin(np.pi * _offset(x))) ** 2 - y, 1 / (x * x))

    return _reflected(x, direct, mirrored)


@functools.cache
def _bernoulli(precision: int) -> list[Any]:
    """As many even Bernoulli numbers as this precision needs, from the zeta function."""
    m = extras.require("gmpy2", "the precise reference").context(precision=precision)
    turn = m.mul(2, m.const_pi())
    return [
        m.div(m.mul(m.zeta(2 * k), -2 * (-1) ** k * math.factorial(2 * k)), m.pow(turn, 2 * k))
        for k in range(1, precision // 6)
    ]


def _trigamma(m: Any, x: Any) -> Any:
    """MPFR lacks it. This sums its definition as far as the Euler–Maclaurin formula needs."""
    if x != x or x == -math.inf:
        return math.nan
    if _is_pole(x):
        return math.inf
    m = m.copy()
    m.precision += 16
    if x < 0:
        sine = m.sin(m.mul(m.const_pi(), m.remainder(x, 1)))
        return m.sub(m.square(m.div(m.const_pi(), sine)), _trigamma(m, m.sub(1, x)))
    total, start = 0, m.precision // 5
    while x < start:
        total, x = m.add(total, m.div(1, m.square(x))), m.add(x, 1)
    inverse, series = m.div(1, x), 0
    square = m.square(inverse)
    for number in reversed(_bernoulli(m.precision)):
        series = m.fma(series, square, number)
    return m.fma(m.fma(m.fma(series, inverse, 0.5), inverse, 1), inverse, total)


def _lgamma(m: Any, x: Any) -> Any:
    """MPFR's own is slow for the tiniest arguments, where two terms are all that count."""
    if 0 < (size := m.abs(x)) < m.exp2(-m.precision // 2):
        return m.minus(m.fma(m.const_euler(), x, m.log(size)))
    return m.lgamma(x)[0]


def _betaln(m: Any, a: Any, b: Any) -> Any:
    if a != a or b != b:
        return math.nan
    if math.inf in (abs(a), abs(b)):
        return -math.inf if min(a, b) > 0 else math.inf
    m, whole = m.copy(), m.copy()
    m.precision += 32
    whole.precision += 2200
    if _is_pole(min(a, b)) and max(a, b) % 1 == 0 and (c := whole.add(a, b)) <= 0:
        # For a whole b > 0, B is (b - 1)! over b factors, whose sizes run from 1 - c up to -a.
        return _betaln(m, whole.sub(1, c), max(a, b)) if max(a, b) > 0 else math.inf
    (p, q), c, far = sorted((a, b), key=abs), whole.add(a, b), m.precision // 3
    if min(q, c) > 2**far:  # So far out, two terms of Stirling's series are all that count.
        rise = m.fmma(m.sub(q, 0.5), m.log1p(m.div(p, q)), p, m.sub(m.log(c), 1))
        return m.sub(_lgamma(m, p), m.sub(rise, m.div(m.div(p, q), m.mul(12, c))))
    m.precision += min(max(0, math.frexp(q)[1]), far + 16)
    return m.sub(m.add(_lgamma(m, a), _lgamma(m, b)), _lgamma(m, m.plus(c) if c > 0 else c))


def _log_rise(q: Any, p: Any) -> Any:
    """ln Γ(q + p) - ln Γ(q), which for a large q is a difference of Stirling's series."""
    k = np.arange(1, 6)
    terms = _EVEN_BERNOULLI[:5] / (2 * k * (2 * k - 1))
    first, second = (np.polynomial.polynomial.polyval(x**-2.0, terms) / x for x in (q + p, q))
    far = (q - 0.5) * np.log1p(p / q) + p * (np.log(q + p) - 1) + (first - second)
    return np.where(q < 20, special.gammaln(q + p) - special.gammaln(q), far)


def _quick_betaln(a: Any, b: Any) -> Any:
    c = a + b
    p, q, _ = np.sort(np.abs([a, b, c]), axis=0)
    smooth = special.gammaln(1 + p) - _log_rise(1 + q, p)
    first, second = _offset(a), _offset(b)
    third = (first - np.rint(first + second)) + second
    poles = [
        np.log(np.where(x > 0, x, np.abs(np.sin(np.pi * r)) / np.pi))
        for x, r in ((a, first), (b, second), (c, third))
    ]
    whole = (first == 0) & (second == 0) & (c <= 0)
    poles = [np.where(whole & (term == -np.inf), 0, term) for term in poles]
    y = np.where((a < 0) ^ (b < 0) ^ (c < 0), -smooth, smooth) + poles[2] - poles[0] - poles[1]
    y = np.where(whole & (np.maximum(a, b) <= 0), np.inf, y)
    infinite = (np.isinf(a) | np.isinf(b)) & ~np.isnan(np.maximum(a, b))
    return np.where(infinite, np.where(np.minimum(a, b) > 0, -np.inf, np.inf), y)


def _hard_betas(rng: np.random.Generator, count: int, info: Any) -> Any:
    """Pairs with a huge or a negative argument, with B near 1, or with a sum near a pole."""
    half = count // 2
    huge, moderate = anywhere(rng, count, info), np.exp(rng.uniform(-8, 8, count))
    b = np.exp(rng.uniform(0, 1, half) ** 3 * 0.69 * info.maxexp)
    a = 1 / (1 + np.log(b))
    for _ in range(6):  # Newton's method for the zero, in the logarithm of a.
        a = a * np.exp(-_quick_betaln(a, b) / (a * (special.digamma(a) - special.digamma(a + b))))
    a = a * (1 + np.ldexp(rng.uniform(-1, 1, half), -rng.integers(4, 16, half)))
    signed = rng.uniform(-30, 30, (2, count)) * rng.choice([0.1, 1], count)
    slight = np.ldexp(rng.uniform(-1, 1, half), -rng.integers(0, info.nmant, half))
    beside = rng.integers(-9, 3, half) - signed[0, :half] + slight
    whole = np.ceil(np.exp(rng.uniform(0, 1, (2, half // 2)) ** 4 * 0.69 * info.maxexp))
    meeting = [-whole[0] - whole[1] * rng.integers(0, 2, half // 2), whole[0]]
    groups: list[Any] = [[moderate, huge], [a, b], signed, [signed[0, :half], beside], meeting]
    return np.concatenate(groups, axis=1)


def _beside_a_zero(y: Any, *_: Any) -> Any:
    return np.abs(y) < 2.0**-6


def _poles(value: float) -> Shortcut:
    return Shortcut(_WHOLE, math.inf, constant(value), negative=True)


FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "lgamma": FunctionFacts(
        lambda m, x: m.lgamma(x)[0],
        _quick_lgamma,
        (_poles(np.inf),),
        screen_error=2.0**-40,
        doubtful=_beside_a_zero,
        landmarks=(1 - 2.0**-7, 2 + 2.0**-7, 2.4570247382208006, 2.7476826467274127, 2.5599e305),
    ),
    "gamma": FunctionFacts(
        lambda m, x: m.gamma(x),
        _quick_gamma,
        (above(_WHOLE),),
        reach=200,
        screen_error=2.0**-44,
        landmarks=(171.6243769563027, 170.5, 177.5),
    ),
    "digamma": FunctionFacts(
        lambda m, x: m.digamma(x),
        _quick_digamma,
        (_poles(np.nan),),
        screen_error=2.0**-40,
        doubtful=_beside_a_zero,
        landmarks=(1.4616321449683622, 1.4655, 0.5040830082644554, 1.5734984731623904),
    ),
    "trigamma": FunctionFacts(
        _trigamma, _quick_trigamma, (_poles(np.inf), below(2.0**-65, constant(np.inf)))
    ),
    "betaln": FunctionFacts(
        _betaln,
        _quick_betaln,
        screen_error=2.0**-30,
        doubtful=lambda y, a, b: np.abs(y) < 2.0**-11,
        hard_pairs=_hard_betas,
    ),
}
