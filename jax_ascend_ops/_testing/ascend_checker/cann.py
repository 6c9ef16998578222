"""CANN's two acceptance tests: the mixed tolerance, and MERE and MARE, which it replaced.

The mixed tolerance is that of `mixed_tolerance_standard.md` in CANN's opbase, at commit 233ee24.
"""

import collections
import dataclasses
import math
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jax_ascend_ops._testing.references import ulp

Standard = Literal["mere-mare", "mixed"]
STANDARDS: tuple[Standard, ...] = get_args(Standard)
DEFAULT_STANDARD: Standard = "mere-mare"

LEAST_MATCHED = 0.99
MARE_FACTOR = 10
LIMIT_ULP = 32


class Limits(NamedTuple):
    """One dtype's figures: MERE's threshold, then the three of the mixed tolerance."""

    threshold: float
    rtol: float
    atol: float
    limit: float


LIMITS = {
    "float16": Limits(2.0**-10, 2.0**-10, 2.0**-10, 0.1),
    "bfloat16": Limits(2.0**-7, 2.0**-7, 2.0**-7, 0.1),
    "float32": Limits(2.0**-13, 2.0**-13, 2.0**-13, 0.01),
    "float8_e4m3fn": Limits(2.0**-3, 2.0**-3, 2.0**-3, 1.0),
    "float8_e5m2": Limits(2.0**-2, 2.0**-2, 2.0**-2, 1.0),
}


@dataclasses.dataclass(frozen=True)
class CannResult:
    """The outcome of `cann_check`, under both standards.

    Attributes:
      mere: The mean relative error.
      mare: The largest relative error.
      threshold: The limit on `mere` for the dtype; the limit on `mare` is ten times this.
      matched: The fraction of elements within the mixed tolerance; it must reach 0.99.
      max_abs_error: The largest finite absolute error.
      limit: What `max_abs_error` may be: the dtype's figure, or 32 ULP of that element's golden
        value if that is more.
      over_limit: How many finite absolute errors exceed `limit`; none may.
      nonfinite: How many elements are a NaN or an infinity and should not be, or the reverse. The
        mixed tolerance counts them only against `matched`, so it can pass with a few of them.
      standard: The standard that `passed` applies.
    """

    mere: float
    mare: float
    threshold: float
    _: dataclasses.KW_ONLY
    matched: float = math.nan
    max_abs_error: float = math.nan
    limit: float = math.nan
    over_limit: int = 0
    nonfinite: int = 0
    standard: Standard = DEFAULT_STANDARD

    @property
    def passed(self) -> bool:
        """Whether the chosen standard is met."""
        return self.passes(self.standard)

    def passes(self, standard: Standard) -> bool:
        """Whether "mere-mare" or "mixed" is met, whichever was chosen."""
        if _checked(standard) == "mixed":
            return self.matched >= LEAST_MATCHED and not self.over_limit
        return self.mere < self.threshold and self.mare < MARE_FACTOR * self.threshold


def _checked(standard: Standard) -> Standard:
    if not isinstance(standard, str) or standard not in STANDARDS:
        raise ValueError(f"unknown standard {standard!r}; choose from {', '.join(STANDARDS)}")
    return standard


class Totals:
    """Accumulates a CannResult a piece at a time, for a dtype in `LIMITS`."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.limits = dtype, LIMITS[dtype.name]
        self.count = self.unmatched = self.nonfinite = 0
        self.relative_sum = self.mare = self.max_abs_error = 0.0
        self.limit = self.limits.limit
        # The limit is known only at the end, but it is the table's figure or a larger power of two.
        # So errors above that figure are counted by the exponent of the next power of two.
        self._large_errors: collections.Counter[int] = collections.Counter()

    def _limits_at(self, golden: ulp.Floats) -> ulp.Floats:
        """The limit that each finite golden value would set, if its error were the largest."""
        rounded = ulp.nearest(ulp.Exact(golden, np.zeros(golden.size)), self.dtype)
        unit = ulp.unit_exponent(np.where(np.isfinite(rounded), rounded, golden), self.dtype)
        return np.maximum(self.limits.limit, np.ldexp(float(LIMIT_ULP), unit))

    @np.errstate(all="ignore")
    def add(self, actual: np.ndarray, golden: ulp.Floats) -> dict[Standard, np.ndarray]:
        """Takes in flat arrays, and returns the elements that each standard counts against them.

        A NaN or an infinity has no error where it is right, and an infinite one elsewhere.
        """
        threshold, rtol, atol, limit = self.limits
        error = np.abs(ulp.widen(actual) - golden)
        special = np.flatnonzero(~np.isfinite(error))
        exact = ulp.Exact(golden[special], np.zeros(special.size))
        error[special] = ulp.distance(actual[special], exact, allow_flush=False)
        size = np.where(np.isfinite(golden), np.abs(golden), 0.0)

        relative = error / (size + 1e-7)
        unmatched = error > atol + rtol * size
        finite = np.where(np.isfinite(error), error, 0.0)
        if finite[worst := int(finite.argmax())] > self.max_abs_error:
            self.max_abs_error = float(finite[worst])
            self.limit = self._limits_at(golden[[worst]]).item()
        over = finite > limit
        fractions, exponents = np.frexp(finite[over])
        powers, counts = np.unique(exponents - (fractions == 0.5), return_counts=True)
        self._large_errors.update(dict(zip(powers.tolist(), counts.tolist(), strict=True)))
        # An element is blamed if it would fail as the largest error, which later pieces may hold.
        over[over] = finite[over] > self._limits_at(golden[over])

        self.count += actual.size
        self.unmatched += int(np.count_nonzero(unmatched))
        self.nonfinite += int(np.count_nonzero(error[special]))
        self.relative_sum += float(relative.sum())
        self.mare = max(self.mare, float(relative.max()))
        return {"mere-mare": relative >= MARE_FACTOR * threshold, "mixed": unmatched | over}

    def result(self, standard: Standard = DEFAULT_STANDARD) -> CannResult:
        return CannResult(
            self.relative_sum / self.count,
            self.mare,
            self.limits.threshold,
            matched=(self.count - self.unmatched) / self.count,
            max_abs_error=self.max_abs_error,
            limit=self.limit,
            over_limit=sum(n for e, n in self._large_errors.items() if e > math.log2(self.limit)),
            nonfinite=self.nonfinite,
            standard=standard,
        )


def cann_check(actual: Any, golden: Any, *, standard: Standard = DEFAULT_STANDARD) -> CannResult:
    """Applies both of CANN's acceptance tests.

    Args:
      actual: A float16, bfloat16, float32, float8_e4m3fn or float8_e5m2 array; its dtype sets
        the limits.
      golden: The expected values, of the same shape and any precision.
      standard: Which test decides `passed`. "mixed", CANN's present one, wants 99% of the
        elements within atol + rtol·|golden|, and the largest finite absolute error within a limit.
        "mere-mare" bounds the mean and the maximum of |actual - golden| / (|golden| + 1e-7).
    """
    _checked(standard)
    actual, golden = np.asarray(actual), ulp.widen(golden)
    if actual.dtype.name not in LIMITS:
        raise TypeError(f"CANN's test is defined for {', '.join(LIMITS)}, not {actual.dtype}")
    if actual.shape != golden.shape:
        raise ValueError(f"actual has shape {actual.shape} but golden has shape {golden.shape}")
    if actual.size == 0:
        raise ValueError("the arrays are empty, so there is nothing to judge")
    totals = Totals(actual.dtype)
    totals.add(actual.ravel().astype(actual.dtype.name), golden.ravel())
    return totals.result(standard)
