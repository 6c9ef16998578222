"""What the contract asks of an operator, in the form that the instruments apply."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy.typing as npt

from jax_ascend_ops import _table
from jax_ascend_ops._core import lowering, modes
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._core.modes import Mode, Platform
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge, ulp


@dataclasses.dataclass(frozen=True)
class Allowances:
    """What a function is allowed besides its bound in ULP: flushing, and a range.

    Attributes:
      allow_flush: Whether zero may stand for a subnormal result.
      limit: Finite inputs of larger magnitude are held only to `peak`.
      peak: If given, a result of larger magnitude is an infinite error.
    """

    allow_flush: bool = False
    limit: float = math.inf
    peak: float | None = None

    def apply(
        self, x: np.ndarray, got: np.ndarray, error: ulp.Floats
    ) -> tuple[ulp.Floats, npt.NDArray[np.bool_]]:
        """The errors under these allowances, and which of them count."""
        wide = ulp.widen(x)
        beyond = np.isfinite(wide) & (np.abs(wide) > self.limit)
        error = np.where(beyond, 0.0, error)
        if self.peak is not None:
            size = np.abs(ulp.widen(got))
            error[(size > self.peak) | (beyond & np.isnan(size))] = np.inf
        return error, ~beyond | (error > 0)


class Candidate(NamedTuple):
    """A function to measure, and its allowances. If `summed`, a sweep keeps a checksum."""

    fn: Callable[[jax.Array], Any]
    allowances: Allowances = Allowances()
    summed: bool = False


def breach(max_ulp: float, worst_input: float, asymmetric: int | None, bound: float) -> str | None:
    """How a measurement breaks the contract, or None if it does not."""
    if max_ulp > bound:
        return (
            f"{judge.spell_error(max_ulp)} ULP at x = {judge.spell(worst_input)} "
            f"is over the bound of {bound:g}"
        )
    if asymmetric:
        return f"f(-x) does not mirror f(x) at {asymmetric:,} inputs"
    return None


def allowances_for(
    name: str, mode: Mode, dtype: npt.DTypeLike, allow_flush: bool = False
) -> Allowances:
    """What the contract allows an operator. `allow_flush` accepts zero for any subnormal result."""
    operator = _table.operator_named(name)
    flushes = allow_flush or (mode != modes.ROUNDED and references.may_flush(name, dtype))
    return Allowances(flushes, operator.limit(mode), operator.peak)


def public_operator(name: str, mode: Mode) -> Callable[[jax.Array], Any]:
    """The operator as users call it, compiled."""
    return jax.jit(_table.public_function(name, mode))


def kernel_of(
    name: str, mode: Mode, platform: Platform, written_out: bool = False
) -> Callable[..., Any]:
    """What a CPU or a GPU runs for an operator, on the device at hand. It needs `jit`.

    If `written_out`, it is the plain form that a TPU runs, which works without `jit` too.
    """
    operator = _table.operator_named(name)
    kernel = Kernel(operator, mode)
    run = kernel.run if written_out else functools.partial(lowering.as_maps, kernel)

    def function(*operands: jax.Array) -> Any:
        results = run(platform, *operands)
        return tuple(results) if operator.parts else results[0]

    return function
