"""The special values and hard cases that a kernel's test data should hold, in its own dtype.

They are found from an operator's row of the table and from its reference, so a new operator has
them unasked. Each group is an array with a row for each operand and a column for each case.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing.ascend_checker import golden, recipe
from jax_ascend_ops._testing.references import catalog, ulp
from jax_ascend_ops._testing.sweeps import inputs

_LANDMARKS = (0.5, 1.0, 1.5, 2.0, 2.5, math.pi / 4, math.pi / 2, math.pi, 2.0**31, 2.0**63)
_HELD = 2.0  # The other operands' value while one varies.
_GRID = 512
_POOL = 1 << 16
_CLOSEST = 32
_PAIRS = 1024
_LAST_POLE = 12


def cases(operator: Operator, dtype: np.dtype, most: int) -> np.ndarray:
    """Up to `most` distinct cases, the most telling first. No seed changes them."""
    found = np.empty((operator.arity, 0), dtype)
    groups = _integer_groups if golden.is_integer(dtype) else _float_groups
    remaining = groups(operator, dtype)
    with np.errstate(all="ignore"):
        while found.shape[1] < most and (group := next(remaining, None)) is not None:
            found = np.concatenate([found, group], axis=1)
            found = found[:, np.sort(np.unique(_bits(found), axis=1, return_index=True)[1])]
    return found[:, :most]


def _bits(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.dtype.itemsize}")


def _combinations(values: np.ndarray, arity: int) -> np.ndarray:
    """Every choice of one value for each operand, those of the earliest values first."""
    choices = sorted(itertools.product(range(values.size), repeat=arity), key=max)
    return values[np.array(choices).T]


def _along(axis: int, values: np.ndarray, arity: int) -> np.ndarray:
    group = np.full((arity, values.size), _HELD).astype(values.dtype)
    group[axis] = values
    return group


def _along_each(values: np.ndarray, arity: int) -> np.ndarray:
    return np.concatenate([_along(axis, values, arity) for axis in range(arity)], axis=1)


def _both_signs(x: np.ndarray) -> np.ndarray:
    return np.stack([x, -x], axis=1).ravel()


def _with_neighbours(marks: Sequence[float], dtype: np.dtype) -> np.ndarray:
    sizes = np.abs(marks)
    bits = _bits(sizes[(sizes > 0) & (sizes < float(jnp.finfo(dtype).max))].astype(dtype))
    bits = bits[bits > 0]
    return _both_signs(np.stack([bits, bits - 1, bits + 1], axis=1).ravel().view(dtype))


def _integer_groups(operator: Operator, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The ends of the type; where a square outgrows it; and where a float's digits run out."""
    info = np.iinfo(dtype)
    ends = [0, info.max, info.min, 1, -1, info.max - 1, info.min + 1]
    marks = [math.isqrt(info.max), *(2**e for e in (info.bits // 2, 8, 11, 24, 32, 53))]
    near = [sign * (mark + step) for mark in marks for step in (0, 1, -1) for sign in (1, -1)]
    for values in (ends, near):
        inside = [value for value in values if info.min <= value <= info.max]
        yield _combinations(np.array(inside, dtype), operator.arity)


def _float_groups(operator: Operator, dtype: np.dtype) -> Iterator[np.ndarray]:
    info, arity = jnp.finfo(dtype), operator.arity
    tiny, least = float(info.tiny), float(info.smallest_subnormal)
    sizes = np.array([math.inf, 0.0, 1.0, float(info.max), least, tiny - least, tiny])
    yield _combinations(np.array([math.nan, *_both_signs(sizes)]).astype(dtype), arity)

    for axis in range(arity):
        yield _thresholds(operator, dtype, axis)
    own = [*operator.domain, operator.fast_limit, *(each.argument for each in operator.specials)]
    whole = [2.0 ** (info.nmant + step) for step in (-1, 0, 1)]  # Where fractions run out.
    own += operator.poles_down_to(-_LAST_POLE)
    yield _along_each(_with_neighbours([*own, *_LANDMARKS, *whole], dtype), arity)
    yield _near_ties(operator, dtype)
    if arity > 1 and not operator.parts:  # No walk along one axis finds the hard pairs.
        yield np.stack(inputs.operands(operator.name, _PAIRS, dtype))
    if any(catalog.FUNCTION_FACTS[part.name].periodic for part in operator.results):
        yield _near_quarter_turns(operator, dtype)


def _kinds(operator: Operator, operands: np.ndarray) -> np.ndarray:
    """A code for what sort of number each result is, with a row for each result."""
    size = np.abs(ulp.widen(golden.values(operator, *operands)))
    tiny = float(jnp.finfo(operands.dtype).tiny)
    sorts = [np.isnan(size), np.isinf(size), size == 0, size < tiny, size == 1]
    return np.select(sorts, list(range(len(sorts))), len(sorts))


def _thresholds(operator: Operator, dtype: np.dtype, axis: int) -> np.ndarray:
    """Neighbours between which a result overflows, underflows, saturates or becomes NaN."""
    largest = _bits(np.array([jnp.finfo(dtype).max], dtype))
    steps = sorted({int(largest[0]) * i // _GRID for i in range(_GRID + 1)})
    grid = np.array(steps, largest.dtype).view(dtype)

    def kinds(bits: np.ndarray) -> np.ndarray:
        return _kinds(operator, _along(axis, bits.view(dtype), operator.arity))

    low = _bits(np.concatenate([grid[:-1], -grid[1:-1]]))
    high = _bits(np.concatenate([grid[1:], -grid[2:]]))
    changes = (kinds(low) != kinds(high)).any(axis=0)
    low, high = low[changes][:_CLOSEST], high[changes][:_CLOSEST]
    while (high - low > 1).any():
        middle = low + (high - low) // 2
        same = (kinds(middle) == kinds(low)).all(axis=0)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return _along(axis, np.stack([low, high], axis=1).ravel().view(dtype), operator.arity)


def _near_ties(operator: Operator, dtype: np.dtype) -> np.ndarray:
    """Where a result is hardest to round: among every input if they are few, else in a sample."""
    if dtype.itemsize <= 2 and operator.arity == 1:
        pool = inputs.every_value(dtype)[None]
    else:
        size = _POOL // 16 if dtype == np.float64 else _POOL
        pool = recipe.draw(operator, dtype, size, np.random.default_rng(0))
    errors = [
        ulp.distance(ulp.nearest(exact, dtype).astype(dtype), exact, allow_flush=False)
        for exact in golden.exact_results(operator, *pool)
    ]
    error = np.nan_to_num(np.max(errors, axis=0), posinf=0.0)
    error[error > 0.5] = 0.0  # A type without infinities saturates.
    order = np.argsort(-error, kind="stable")[:_CLOSEST]
    inexact = error[order] > 0
    kept = order[inexact]
    return pool[:, kept]


def _near_quarter_turns(operator: Operator, dtype: np.dtype) -> np.ndarray:
    """The numbers nearest a multiple of π/2, at every exponent, the very nearest first."""
    x = inputs.hard_cases(dtype)
    wide = ulp.widen(x)
    x = x[np.argsort(np.abs(np.sin(wide) * np.cos(wide)), kind="stable")]
    x[1::2] = -x[1::2]
    return _along(0, x, operator.arity)
