"""References for functions of two operands, and the pairs that try them hardest."""

import math
from typing import Any

import numpy as np

from jax_ascend_ops._testing.references.catalog.facts import TINY, FunctionFacts, under


def anywhere(rng: np.random.Generator, count: int, info: Any) -> Any:
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, count)
    return np.ldexp(rng.uniform(1, 2, count), exponents)


def _hard_angles(rng: np.random.Generator, count: int, info: Any) -> Any:
    """Like sizes at every scale, and ratios near an octant's middle or a tiny power of two."""
    ratios = [
        rng.uniform(0, 3, count),
        (math.sqrt(2) + rng.choice([-1, 1], count)) * rng.uniform(0.99, 1.01, count),
        np.ldexp(rng.uniform(1, 2, count), rng.integers(info.minexp - 4, 0, count)),
    ]
    x = anywhere(rng, 3 * count, info)
    y, x = np.array([x * np.concatenate(ratios), x]) * rng.choice([-1, 1], (2, x.size))
    return y, x


def _hard_powers(rng: np.random.Generator, count: int, info: Any) -> Any:
    """Results of every size, where the logarithm's error counts most; and exact ones, ties too."""
    near_one = 1 + np.ldexp(rng.uniform(-1, 1, count), -rng.integers(1, info.nmant + 1, count))
    x = np.concatenate([rng.uniform(0.6, 1.6, count), near_one, anywhere(rng, count, info)])
    x = x.astype(info.dtype).astype(np.float64)
    e = rng.uniform(info.minexp - 4, info.maxexp + 1, x.size) / np.log2(x)
    whole = rng.integers(-80, 80, count), rng.integers(-6, 12, count) / rng.choice([1, 2], count)
    return np.concatenate([x, whole[0]]), np.concatenate([e, whole[1]])


def _hard_divisions(rng: np.random.Generator, count: int, info: Any) -> Any:
    """Dividends beside a multiple of half the divisor, and the longest divisions."""
    y = anywhere(rng, count, info).astype(info.dtype).astype(np.float64)
    multiple = np.round(np.ldexp(rng.random(count), rng.integers(1, info.nmant + 4, count))) / 2
    near = y * multiple * (1 + float(info.eps) * rng.integers(-2, 3, count))
    steps = rng.integers(0, 4, (2, count)) * float(info.eps)
    ends = np.where(rng.random((2, count)) < 0.5, 1 + steps, 2 - float(info.eps) - steps)
    high = info.maxexp - rng.integers(1, 40, count)
    low = info.minexp + rng.integers(-info.nmant, 9, count)
    x = np.concatenate([near, np.ldexp(ends[0], high), np.ldexp(rng.uniform(1, 2, count), high)])
    y = np.concatenate([y, *[np.ldexp(ends[1], low)] * 2])
    return np.array([x, y]) * rng.choice([-1, 1], (2, x.size))


def _remainder(m: Any, x: Any, y: Any) -> Any:
    rest = m.fmod(x, y)
    if rest == 0:
        return math.copysign(0, y)
    return rest if (rest < 0) == (y < 0) else m.add(rest, y)


def _quick_remainder(x: Any, y: Any) -> Any:
    """A tiny x of the other sign leaves a little less than y, which may be in the binade below."""
    rest = np.remainder(x, y)
    return np.where(np.isfinite(y), under(rest, y), rest) if y.dtype.kind == "f" else rest


def _quick_angle(y: Any, x: Any) -> Any:
    angle = np.arctan2(y, x)
    return np.where((x > 0) & (np.abs(angle) < TINY), under(angle, y / x), angle)


def _quick_power(x: Any, e: Any) -> Any:
    """NumPy takes a signalling NaN to no power, and an exponent of 1/2 for a square root."""
    y = np.where((e == 0) | (x == 1), 1.0, np.power(x, e))
    return np.where((e == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), y)


FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "atan2": FunctionFacts(lambda m, y, x: m.atan2(y, x), _quick_angle, hard_pairs=_hard_angles),
    "fmod": FunctionFacts(lambda m, x, y: m.fmod(x, y), np.fmod, hard_pairs=_hard_divisions),
    "remainder": FunctionFacts(_remainder, _quick_remainder, hard_pairs=_hard_divisions),
    "pow": FunctionFacts(
        lambda m, x, e: m.pow(m.plus(x), e), _quick_power, hard_pairs=_hard_powers
    ),
}
