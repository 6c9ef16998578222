"""The acceptance test that CANN applies to an operator's output."""

import dataclasses
from typing import Any

import numpy as np

from jax_ascend_ops._testing import ulp

THRESHOLDS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-13}


@dataclasses.dataclass(frozen=True)
class CannResult:
    """The outcome of `cann_check`.

    Attributes:
      mere: The mean relative error.
      mare: The largest relative error.
      threshold: The limit on `mere` for the dtype; the limit on `mare` is ten times this.
    """

    mere: float
    mare: float
    threshold: float

    @property
    def passed(self) -> bool:
        """Whether both errors are below their limits."""
        return self.mere < self.threshold and self.mare < 10 * self.threshold


@np.errstate(all="ignore")
def relative_errors(actual: np.ndarray, golden: ulp.Floats) -> ulp.Floats:
    """CANN's relative error; a NaN or infinity counts 0 where it is right, else infinity."""
    got = ulp.widen(actual)
    error = np.abs(got - golden) / (np.abs(golden) + 1e-7)
    special = ulp.distance(actual, ulp.Exact(golden, np.zeros_like(golden)), allow_flush=False)
    return np.where(np.isfinite(got) & np.isfinite(golden), error, special)


def cann_check(actual: Any, golden: Any) -> CannResult:
    """Applies CANN's test, on the relative error |actual - golden| / (|golden| + 1e-7).

    Args:
      actual: A float16, bfloat16 or float32 array; its dtype sets the threshold.
      golden: The expected values, of the same shape and any precision.
    """
    actual, golden = np.asarray(actual), ulp.widen(golden)
    if actual.dtype.name not in THRESHOLDS:
        raise TypeError(f"CANN's test is defined for {', '.join(THRESHOLDS)}, not {actual.dtype}")
    if actual.shape != golden.shape:
        raise ValueError(f"actual has shape {actual.shape} but golden has shape {golden.shape}")
    if actual.size == 0:
        raise ValueError("the arrays are empty, so there is nothing to judge")
    error = relative_errors(actual.ravel().astype(actual.dtype.name), golden.ravel())
    return CannResult(float(error.mean()), float(error.max()), THRESHOLDS[actual.dtype.name])
