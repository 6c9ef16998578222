"""Instruments that measure the accuracy of an elementwise function, ours or anyone's."""

from jax_ascend_ops._testing.cann import CannResult, cann_check
from jax_ascend_ops._testing.judge import assert_ulp
from jax_ascend_ops._testing.references import Reference
from jax_ascend_ops._testing.sweeps import sweep
from jax_ascend_ops._testing.tally import SweepResult
from jax_ascend_ops._testing.ulp import ulp_error

__all__ = [
    "CannResult",
    "Reference",
    "SweepResult",
    "assert_ulp",
    "cann_check",
    "sweep",
    "ulp_error",
]
