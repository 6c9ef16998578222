"""Inputs worth testing, where there are too many to try them all."""

import functools
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jax_ascend_ops import _table
from jax_ascend_ops._testing.references import bulk_sines, catalog, ulp

_LANDMARKS = (0.25, 0.5, math.pi / 4, 1.0, math.pi / 2, 2.0, math.pi, catalog.LAST_FINITE_COSH)
_LAST_POLE = 24  # How far below zero the poles that repeat are tried.


def every_value(dtype: npt.DTypeLike) -> np.ndarray:
    """Every bit pattern of a floating-point type of up to 16 bits."""
    dtype = np.dtype(dtype)
    return np.arange(1 << jnp.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)


def _convergent_denominators(value: Fraction, limit: int) -> Iterator[int]:
    """The denominators below `limit` of the convergents to `value`."""
    numerator, denominator = value.denominator, value.numerator % value.denominator
    before, last = 0, 1
    while last < limit:
        yield last
        quotient, remainder = divmod(numerator, denominator)
        numerator, denominator = denominator, remainder
        before, last = last, before + quotient * last


def _hard_significands(quarter_turns: Fraction, digits: int) -> Iterator[int]:
    """Integers below 2^digits whose products with `quarter_turns` are nearly whole."""
    low, high = 1 << (digits - 1), 1 << digits
    denominators = [0, *_convergent_denominators(quarter_turns, high)][-4:]
    yield from denominators[1:]
    # A convergent may fall short of the binade; the best inside it then combines two of them.
    for before, last in itertools.pairwise(denominators):
        for start in (-before, 0, before):
            inside = range(low + (start - low) % last, high, last)
            yield from (*inside[:1], *inside[-1:])


@functools.cache
def _hard_cases(digits: int, max_exponent: int) -> tuple[float, ...]:
    cases = {
        math.ldexp(significand, scale)
        for scale in range(1 - digits, max_exponent + 1 - digits)
        for significand in _hard_significands(Fraction(2) ** (scale + 1) / bulk_sines.pi(), digits)
    }
    return tuple(sorted(case for case in cases if case > 1))


def hard_cases(dtype: npt.DTypeLike) -> np.ndarray:
    """Positive float32 or float64 numbers that lie nearest a multiple of π/2, at every exponent.

    m·2^e is near one when m is the denominator of a convergent to 2^e / (π/2).
    """
    info = jnp.finfo(dtype)
    return np.array(_hard_cases(int(info.nmant) + 1, int(info.maxexp)), dtype)


def _facts(name: str) -> catalog.FunctionFacts:
    return catalog.FUNCTION_FACTS[_table.operator_named(name).results[0].name]


def _marks(name: str) -> list[float]:
    """The magnitudes beside which an operator is hard to compute."""
    poles = [abs(pole) for pole in _table.operator_named(name).poles_down_to(-_LAST_POLE)]
    return [*_LANDMARKS, *_facts(name).landmarks, *(size for size in poles if size > 2)]


def edge_cases(name: str) -> ulp.Floats:
    """The float64 inputs that no random sample would hit, in both signs."""
    info = np.finfo(np.float64)
    marks = np.array([*_marks(name), 1e7, 1.5, 2.0**52, 2.0**53, info.tiny])
    groups = [
        np.array([0.0, info.smallest_subnormal, info.max, np.inf, np.nan]),
        (marks.view(np.int64) + np.arange(-4, 5)[:, None]).view(np.float64).ravel(),
    ]
    if _facts(name).periodic:
        groups.append(hard_cases(np.float64))
    x = np.concatenate(groups)
    return np.concatenate([x, -x])


def sample(name: str, count: int, seed: int = 0) -> ulp.Floats:
    """`count` seeded float64 inputs in the operator's domain.

    A fifth are spread evenly over every binade, subnormals included. The rest go where kernels
    do their work: moderate magnitudes, and both sides of the points where they change method.
    """
    operator = _table.operator_named(name)
    low, high = operator.domain
    rng = np.random.default_rng(seed)

    def log_uniform(start: float, stop: float, size: int) -> ulp.Floats:
        start = max(start, low)
        first, last = np.array([start, min(stop, high)]).view(np.int64)
        return rng.integers(first, last, size, endpoint=True).view(np.float64)

    reach = _facts(name).reach
    fifth, tenth = count // 5, count // 10
    centres = rng.choice([mark for mark in _marks(name) if low <= mark <= high], tenth)
    offsets = np.ldexp(rng.random(tenth) - 0.5, -rng.integers(0, 52, tenth))
    offsets = np.where(centres == high, -abs(offsets), offsets)
    offsets = np.where(centres == low, abs(offsets), offsets)
    groups = [
        log_uniform(0.0, float(np.finfo(np.float64).max), fifth),
        log_uniform(2.0**-30, 2.0**64, fifth),
        log_uniform(2.0**-8, reach, fifth),
        np.clip(centres * (1 + offsets), low, high),
    ]
    groups.append(log_uniform(2.0**-3, 8.0, count - sum(group.size for group in groups)))
    x = np.concatenate(groups)
    return np.where((rng.random(count) < 0.5) & (-x >= low), -x, x)


@np.errstate(all="ignore")
def operands(name: str, count: int, dtype: npt.DTypeLike, seed: int = 0) -> tuple[np.ndarray, ...]:
    """`count` seeded pairs for an operator of two arguments: special, hard, typical and any."""
    rng, info = np.random.default_rng(seed), jnp.finfo(dtype)
    marks: list[Any] = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        3,
        info.max,
        np.inf,
        np.nan,
    ]
    special = np.array([float(mark) * sign for mark in marks for sign in (1, -1)])
    groups = [np.array(np.meshgrid(special, special)).reshape(2, -1)[:, : count // 2]]
    if hard_pairs := _facts(name).hard_pairs:
        groups.append(np.array(hard_pairs(rng, count // 8, info)))
    groups.append(rng.uniform(*_table.OPERATORS[name].typical, (2, count // 4)))
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, (2, count))
    groups.append(np.ldexp(rng.uniform(-2, 2, (2, count)), exponents))
    return tuple(np.concatenate(groups, axis=1)[:, :count].astype(dtype))
