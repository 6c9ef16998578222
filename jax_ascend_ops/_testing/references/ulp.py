"""Error in units in the last place, on the host, where subnormals are not flushed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]

JUST_OVER_HALF = float(np.nextafter(0.5, 1.0))


class Exact(NamedTuple):
    """Real numbers, as the nearest float64 and what remains in units of its last place.

    Unlike the low half of a pair, `tail` does not underflow beside a tiny `high`. Below
    `floor`, if there is one, the unit of error stops shrinking.
    """

    high: Floats
    tail: Floats
    floor: Floats | None = None

    def at(self, places: Any) -> "Exact":
        """The numbers that a NumPy index chooses."""
        floor = None if self.floor is None else self.floor[places]
        return Exact(self.high[places], self.tail[places], floor)


def float_dtype(dtype: npt.DTypeLike, what: str) -> np.dtype:
    """`dtype` in native byte order, or a TypeError unless it is a real floating-point type."""
    dtype = np.dtype(dtype)
    if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize > 8:
        raise TypeError(f"{what} must be a real floating-point type of up to 64 bits, not {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def widen(values: Any) -> Floats:
    """`values` in float64; a signalling NaN becomes a quiet one, of which NumPy does not warn."""
    with np.errstate(invalid="ignore"):
        wide = np.asarray(values).astype(np.float64, casting="same_kind")
        wide *= 1.0  # The cast alone leaves it signalling, from float16 or float64.
    return wide


def unit_exponent(value: Floats, dtype: npt.DTypeLike) -> npt.NDArray[np.int32]:
    """log2 of the spacing of `dtype` at `value`, held constant past both ends of its range."""
    info = jnp.finfo(dtype)
    magnitude = np.clip(np.abs(value), float(info.tiny), float(info.max))
    return np.frexp(magnitude)[1] - np.int32(1 + info.nmant)


@np.errstate(all="ignore")
def _from_pair(high: Floats, low: Floats) -> Exact:
    total = high + low
    low_part = total - high
    rest = (high - (total - low_part)) + (low - low_part)
    plain = (low == 0) | ~np.isfinite(high)
    total = np.where(plain, high, total)
    tail = np.ldexp(rest, -unit_exponent(total, np.float64))
    return Exact(total, np.where(np.isfinite(tail), tail, 0.0))


def _truncated(exact: Exact) -> Floats:
    """`exact` rounded towards zero, which is always in the same binade as `exact`."""
    inward = np.sign(exact.tail) * np.sign(exact.high) < 0
    return np.where(inward, np.nextafter(exact.high, 0.0), exact.high)


@np.errstate(all="ignore")
def rounded_to_odd(exact: Exact) -> Floats:
    """A float64 that every narrower type rounds just as it would round `exact`."""
    return (_truncated(exact).view(np.uint64) | (exact.tail != 0)).view(np.float64)


@np.errstate(all="ignore")
def nearest(exact: Exact, dtype: npt.DTypeLike) -> Floats:
    """`exact` correctly rounded to `dtype`, ties to even, and held in float64."""
    if np.dtype(dtype) == np.float64:
        return exact.high
    value = rounded_to_odd(exact)
    unit = unit_exponent(value, dtype)
    # The cast only decides what overflow gives: on its own it may round twice.
    return widen(np.ldexp(np.rint(np.ldexp(value, -unit)), unit).astype(dtype))


@np.errstate(all="ignore")
def distance(actual: np.ndarray, exact: Exact, allow_flush: bool) -> Floats:
    """`ulp_error` for arguments that are already checked."""
    got, inner = widen(actual), _truncated(exact)
    unit = unit_exponent(inner, actual.dtype)
    tail = np.ldexp(exact.tail, unit_exponent(exact.high, np.float64) - unit)
    error = np.abs(np.ldexp(got, -unit) - np.ldexp(exact.high, -unit) - tail)

    wanted = nearest(exact, actual.dtype)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    finite = np.isfinite(got) & np.isfinite(exact.high)
    error = np.where(finite, error, np.where(same, 0.0, np.inf))
    if allow_flush:
        error = np.where(is_flushed(actual, exact), 0.0, error)
    return error


@np.errstate(all="ignore")
def floored(actual: np.ndarray, exact: Exact, error: Floats) -> Floats:
    """`error`, but in ULP of the floor wherever the exact value is below that."""
    if exact.floor is None:
        return error
    low = np.ldexp(exact.tail, unit_exponent(exact.high, np.float64))
    gap = np.abs(widen(actual) - exact.high - low)
    coarse = np.ldexp(gap, -unit_exponent(exact.floor, actual.dtype))
    return np.where((np.abs(exact.high) < exact.floor) & (coarse < error), coarse, error)


@np.errstate(all="ignore")
def is_flushed(actual: np.ndarray, exact: Exact) -> npt.NDArray[np.bool_]:
    """Where a zero stands for a number below the normal range."""
    subnormal = np.abs(_truncated(exact)) < float(jnp.finfo(actual.dtype).tiny)
    return (widen(actual) == 0) & subnormal & ((exact.high != 0) | (exact.tail != 0))


def ulp_error(actual: Any, exact: Any, *, allow_flush: bool = False) -> Floats:
    """The error of each element of `actual`, in units in the last place of its dtype.

    The unit is the spacing of the dtype in the binade of the exact value. A NaN or an infinity
    has error 0 where the exact value rounds to it, and an infinite error anywhere else; so has a
    number where the exact value is NaN or infinite.

    Args:
      actual: An array of any real floating-point dtype.
      exact: The true values, broadcastable to the shape of `actual`: an array, or a
        `(high, low)` tuple of arrays whose sum they are. A float64 `actual` needs the tuple
        to show fractions of a unit.
      allow_flush: Whether zero is accepted where the exact value is below the normal range.

    Returns:
      A float64 NumPy array with the shape of `actual`.
    """
    actual = np.asarray(actual)
    actual = actual.astype(float_dtype(actual.dtype, "the dtype of actual"), copy=False)
    pair = exact if isinstance(exact, tuple) else (exact, 0.0)
    if len(pair) != 2:
        raise ValueError(f"a tuple for exact must be (high, low), but it has {len(pair)} items")
    try:
        high, low = (np.broadcast_to(widen(part), actual.shape).ravel() for part in pair)
    except ValueError:
        raise ValueError(
            f"exact has shape {np.shape(pair[0])}, which does not fit actual's {actual.shape}"
        ) from None
    return distance(actual.ravel(), _from_pair(high, low), allow_flush).reshape(actual.shape)
