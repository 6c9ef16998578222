"""Test inputs as CANN's acceptance standard draws them, a piece at a time."""

import math
from collections.abc import Iterator

import numpy as np

from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing.ascend_checker import golden
from jax_ascend_ops._testing.references import catalog, ulp

_PIECE = 1 << 18  # Changing it changes what a seed gives.
_RUN = 64  # Normal draws that share a mean and a deviation.
_REACH = 5.0
_DEVIATIONS = (0.1, 2.0)


def _draw(rng: np.random.Generator, size: int) -> ulp.Floats:
    """Uniform and normal values in turn, so that every tile has both."""
    x = rng.uniform(-_REACH, _REACH, size)
    runs = (math.ceil(size / 2 / _RUN), 1)
    mean, deviation = rng.uniform(-_REACH, _REACH, runs), rng.uniform(*_DEVIATIONS, runs)
    x[1::2] = rng.normal(mean, deviation, (runs[0], _RUN)).ravel()[: size // 2]
    return x


def _reflected(x: ulp.Floats, low: float, high: float) -> ulp.Floats:
    """`x`, mirrored at the ends of an interval until it lies inside."""
    if math.isinf(high - low):
        return np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))
    folded = high - np.abs((x - low) % (2 * (high - low)) - (high - low))
    return np.where((low <= x) & (x <= high), x, folded)


@np.errstate(all="ignore")
def draw(operator: Operator, dtype: np.dtype, size: int, rng: np.random.Generator) -> np.ndarray:
    """A row for each operand, moved into the operator's domain, where a result says most."""
    x = np.stack([_draw(rng, size) for _ in range(operator.arity)])
    if golden.is_integer(dtype):
        return np.rint(np.abs(x) if dtype.kind == "u" else x).astype(dtype)
    x[0] = _reflected(x[0], *operator.domain)
    facts = catalog.FUNCTION_FACTS.get(operator.name)
    if operator.arity > 1 and facts and facts.screen:  # A domain that no interval describes.
        x[0] = np.where(np.isnan(facts.screen(*x)), np.abs(x[0]), x[0])
    return x.astype(dtype)


def pieces(
    operator: Operator, dtype: np.dtype, size: int, seed: int, first: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields `size` columns of operands: those of `first`, and then random ones."""
    rng = np.random.default_rng(seed)
    for start in range(0, size, _PIECE):
        piece = draw(operator, dtype, min(_PIECE, size - start), rng)
        given = first[:, start : start + _PIECE]
        piece[:, : given.shape[1]] = given
        yield piece
