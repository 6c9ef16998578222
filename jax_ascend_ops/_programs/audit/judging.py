"""Decides which elements of a result are wrong, which are excused, and which cannot be judged."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._programs.audit.dataflow import Origin

# The relative error that is too much, by the bits of a type's fraction. It is 256 ULP of a float32,
# 32 of a float16 and 16 of a bfloat16, well above what the roundings of a sound program add up to.
_TOLERANCES = {52: 2.0**-15, 23: 2.0**-15, 10: 2.0**-5, 7: 2.0**-3}
_COARSEST_TOLERANCE = 0.5
# An error is excused up to so many times what one rounding error of the inputs does.
MARGIN = 64
# A 16-bit type has no room for that. These are for a whole row, and for a program with no sum.
_NARROW_ROW, _NARROW_ELEMENT = 4, 8
# Chance alone never makes that effect so much smaller than the error of a sound program.
_BEYOND_CHANCE = 256
_TRUSTED = 16  # A value can be judged by if it is so many times its own uncertainty.


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(complex if x.dtype.kind == "c" else float, copy=False)


@np.errstate(all="ignore")
def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a - b|. It is 0 for equal infinities and for two NaNs, and infinite for one NaN."""
    found = np.asarray(np.subtract(a, b, dtype=complex if np.iscomplexobj(a) else float))
    found = np.asarray(abs(found)) if np.iscomplexobj(a) else np.abs(found, out=found)
    if (unknown := np.isnan(found)).any():
        found = np.where(unknown, np.where((a == b) | (a != a) & (b != b), 0, np.inf), found)
    return found


def _row_sizes(x: np.ndarray) -> np.ndarray:
    """The root mean square of the finite elements of each row."""
    sizes = np.where(np.isfinite(x), np.minimum(abs(x), 1e150), 0)
    return np.sqrt(np.einsum("ij,ij->i", sizes, sizes) / max(x.shape[1], 1))[:, None]


class Judge:
    """One result's standard. Its arrays have two axes, of which the second is the result's last.

    Attributes:
      exact: The result in float64.
      unit: The largest relative error of one rounding, in the coarsest type on its way.
      noise: The most that a jitter of that size has been seen to move each element.
      doubt: How far each element of `exact` may itself be wrong.
    """

    @np.errstate(all="ignore")
    def __init__(self, exact: np.ndarray, dtype: Any, origin: Origin, tolerance: Any) -> None:
        self.shape = (-1, exact.shape[-1]) if exact.ndim and exact.size else (1, -1)
        self.exact, self.origin = exact.reshape(self.shape), origin
        self.is_float = jnp.issubdtype(dtype, jnp.inexact)
        self._rounded = self.exact.astype(dtype) if self.is_float else self.exact
        coarsest = jnp.finfo(origin.coarsest)
        usual = _TOLERANCES.get(coarsest.nmant, _COARSEST_TOLERANCE)
        self.unit, self.tolerance = float(coarsest.eps) / 2, tolerance or usual
        self._strictness = min(self.tolerance / usual, 1)
        self.noise = self.doubt = np.broadcast_to(0.0, self.exact.shape)
        self._is_shaky = False
        self._floor = 0.0
        if self.is_float:  # XLA flushes subnormal numbers, unless they are float16.
            flushed = jnp.finfo(dtype).minexp <= jnp.finfo(np.float32).minexp
            self._floor = float(jnp.finfo(dtype).tiny) / (self.tolerance if flushed else 1)

    @functools.cached_property
    def size(self) -> np.ndarray:
        """What an element's error is relative to. An integer that differs has an error of 1."""
        if not self.is_float:
            return np.ones(self.exact.shape)
        sizes = abs(self.exact)
        sizes[~np.isfinite(sizes)] = 1
        return np.maximum(sizes, self._floor, out=sizes)

    @functools.cached_property
    def _limit(self) -> Any:
        return self.tolerance * self.size if self.is_float else 0

    @functools.cached_property
    def row_size(self) -> np.ndarray:
        return np.maximum(_row_sizes(self.exact), self._floor) if self.is_float else self.size

    def moved(self, other: np.ndarray) -> np.ndarray:
        """How far another run in float64 is from `exact`, as far as the result's type shows."""
        other = other.reshape(self.shape)
        if not self.is_float:
            return np.float64(other != self.exact)
        found = distance(other, self.exact)
        if (beyond := np.isinf(self._rounded)).any():
            with np.errstate(all="ignore"):
                found[beyond & (other.astype(self._rounded.dtype) == self._rounded)] = 0
        return found

    def add_noise(self, moved: np.ndarray, units: float) -> None:
        self.noise = np.maximum(self.noise, np.where(moved < np.inf, moved / units, 0))

    def set_doubt(self, moved: np.ndarray) -> None:
        """One that is nowhere near the tolerance is not kept."""
        moved *= 4
        self._is_shaky = bool(self.is_off(moved).any())
        self.doubt = moved / 4 if self._is_shaky else np.broadcast_to(0.0, self.exact.shape)

    def miss(self, actual: np.ndarray) -> np.ndarray:
        """The absolute errors. That of a NaN is infinite."""
        actual = actual.reshape(self.shape)
        if not self.is_float:
            return np.float64(actual != self.exact)
        found = distance(actual, self.exact)
        if not (finite := np.isfinite(actual)).all():
            right = actual == self._rounded
            found = np.where(finite, found, np.where(right, 0, np.inf))
        return found

    def is_off(self, miss: np.ndarray) -> np.ndarray:
        return miss > self._limit

    def is_off_by_row(self, miss: np.ndarray) -> np.ndarray:
        return self.is_off(miss) & (miss > self.tolerance * self.row_size)

    def is_plainly_off(self, miss: np.ndarray) -> np.ndarray:
        """After a sum or a product, an element is measured by its row."""
        return self.is_off_by_row(miss) if self.origin.mixed else self.is_off(miss)

    def errors(self, miss: np.ndarray, places: Any) -> np.ndarray:
        """After a sum, an error that is large even beside its row is measured by that row."""
        found, sizes = miss.flat[places], self.size.flat[places]
        if self.origin.mixed and self.is_float:
            rows = np.broadcast_to(self.row_size, miss.shape).flat[places]
            sizes = np.where(found > self.tolerance * rows, np.maximum(rows, sizes), sizes)
        return found / sizes

    def is_sure(self, miss: np.ndarray) -> np.ndarray:
        found = self.is_off(miss)
        found[found] = miss[found] > _BEYOND_CHANCE * self.noise[found]
        return found

    def is_wrong(self, miss: np.ndarray) -> np.ndarray:
        """Where the error is too large, and is not explained by the noise."""
        off = self.is_off(miss)
        if not off.any():
            return off
        narrow = self.origin.coarsest.itemsize < 4
        margin = _NARROW_ELEMENT if narrow and not self.origin.mixed else MARGIN
        wrong = off.copy()
        wrong[off] = miss[off] > max(margin * self._strictness, 1) * self.noise[off]
        if narrow and self.origin.mixed and self.is_float:
            excused = max(_NARROW_ROW * self._strictness, 1) * _row_sizes(self.noise)
            most = self.tolerance * self.row_size
            wrong |= (_row_sizes(miss) > np.maximum(most, excused)) & (miss > most)
        return off & wrong

    def is_doubted(self) -> np.ndarray:
        """Where float64's own error may matter, even beside the noise."""
        if not self._is_shaky:
            return np.zeros(self.exact.shape, bool)
        return self.is_off(4 * self.doubt) & (self.doubt > _TRUSTED * self.noise)

    def is_unjudged(self, actual: np.ndarray) -> np.ndarray:
        """A result that is far from all that `exact` might be is judged all the same."""
        unknown = np.isnan(self.exact) & ~np.isnan(actual).reshape(self.shape)
        if not (doubted := self.is_doubted()).any():
            return unknown
        miss, least = self.miss(actual), _TRUSTED * self.doubt
        known = (self.size > least) | (self.row_size > least) & self.is_off_by_row(miss)
        return unknown | doubted & ~(known & (miss > least))

    @np.errstate(all="ignore")
    def error(self, miss: np.ndarray, wrong: np.ndarray, judged: np.ndarray) -> float:
        """The relative error in norm, or that of the worst wrong element if it is larger."""
        worst = float(self.errors(miss, np.flatnonzero(wrong)).max(initial=0))
        counted = judged & (miss < np.inf) & np.isfinite(self.exact)
        if not self.is_float:
            return worst
        miss, sizes = (x if counted.all() else x[counted] for x in (miss, self.size))
        if not 1e-100 < (unit := sizes.max(initial=0) or 1) < 1e100:  # Its square would be lost.
            miss, sizes = miss / unit, sizes / unit
        return max(worst, float(np.linalg.norm(miss) / (np.linalg.norm(sizes) or 1)))
