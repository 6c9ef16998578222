"""Pickles made by version 0.1.0 look for `CannResult` in this module."""

from jax_ascend_ops._testing.ascend_checker.cann import CannResult

__all__ = ["CannResult"]
