"""Pickles made by version 0.1.0 look for `SweepResult` in this module."""

from jax_ascend_ops._testing.sweeps.tally import SweepResult

__all__ = ["SweepResult"]
