"""Instruments that measure the accuracy of an elementwise function, ours or anyone's."""

from jax_ascend_ops._testing.ascend_checker.cann import CannResult, cann_check
from jax_ascend_ops._testing.references import Reference
from jax_ascend_ops._testing.references.judge import assert_ulp
from jax_ascend_ops._testing.references.ulp import ulp_error
from jax_ascend_ops._testing.sweeps.measure import sweep
from jax_ascend_ops._testing.sweeps.tally import SweepResult

__all__ = [
    "CannResult",
    "Reference",
    "SweepResult",
    "assert_ulp",
    "cann_check",
    "sweep",
    "ulp_error",
]
