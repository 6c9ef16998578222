"""Measures functions over every input of a type, or over a sample of float64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import Reference, judge, ulp
from jax_ascend_ops._testing.sweeps import checksums, float32_sweep, inputs
from jax_ascend_ops._testing.sweeps.contract import Allowances, Candidate
from jax_ascend_ops._testing.sweeps.tally import SweepResult, Tally

_SAMPLE_PIECE = 125_000


def tally_inputs(
    candidates: Sequence[Candidate],
    x: np.ndarray,
    exacts: Sequence[ulp.Exact],
    tallies: Sequence[Tally],
    *others: np.ndarray,
) -> None:
    """Adds each candidate's errors at `x` to its tally; `exacts` has one entry for each result."""
    ideals = [ulp.nearest(exact, x.dtype) for exact in exacts]
    roundings = [
        judge.errors(ideal.astype(x.dtype), exact, allow_flush=False)
        for ideal, exact in zip(ideals, exacts, strict=True)
    ]
    for (fn, allowances, summed), tally in zip(candidates, tallies, strict=True):
        results = judge.evaluate(fn, x, len(exacts), *others)
        for got, exact, ideal, rounding in zip(results, exacts, ideals, roundings, strict=True):
            tally.checksum += checksums.of_arrays(x, got) if summed else 0
            # Most results are the ideal ones, whose errors are known already.
            wide, error = ulp.widen(got), rounding.copy()
            odd = np.flatnonzero((wide != ideal) | (wide == 0))
            error[odd] = judge.errors(got[odd], exact.at(odd), allowances.allow_flush)
            error, counted = allowances.apply(x, got, error)
            tally.add(x[counted], error[counted], *(other[counted] for other in others))


def narrow_tallies(
    candidates: Sequence[Candidate],
    parts: Sequence[Reference],
    dtype: npt.DTypeLike,
    stride: int = 1,
    bounds: tuple[float, float] | None = None,
) -> list[Tally]:
    """One tally for each candidate, over a type of up to 16 bits."""
    x = inputs.every_value(dtype)
    if bounds:
        x = x[(bounds[0] <= ulp.widen(x)) & (ulp.widen(x) <= bounds[1])]
    x = x[::stride]
    tallies = [Tally() for _ in candidates]
    if x.size:
        tally_inputs(candidates, x, [judge.exact_values(part, x) for part in parts], tallies)
    return tallies


def sample_pieces(count: int) -> list[tuple[int, int]]:
    """The (size, seed) of each piece of a float64 sample; size 0 stands for the edge cases."""
    starts = range(0, count, _SAMPLE_PIECE)
    return [(0, 0)] + [(min(_SAMPLE_PIECE, count - at), seed) for seed, at in enumerate(starts)]


def sample_piece(name: str, size: int, seed: int) -> ulp.Floats:
    """The inputs of one of `sample_pieces`."""
    return inputs.sample(name, size, seed) if size else inputs.edge_cases(name)


def sweep(
    fn: Callable[[jax.Array], Any],
    reference: str | Reference,
    dtype: npt.DTypeLike = np.float32,
    *,
    low: float | None = None,
    high: float | None = None,
    stride: int = 1,
    allow_flush: bool = False,
) -> SweepResult:
    """Measures `fn` on every value of `dtype`, NaNs and infinities included.

    Args:
      fn: An elementwise function, called as it is with flat JAX arrays; jit it for speed.
      reference: An operator's name or a `Reference`. With "sincos", `fn` returns a pair, and
        both results are counted.
      dtype: float32 or a narrower floating-point type.
      low: If given, only inputs from this value up are tried.
      high: If given, only inputs up to and including this value are tried.
      stride: Tries one bit pattern in this many. An odd stride varies the low bits too.
      allow_flush: Whether zero is accepted where the true value is below the normal range.
    """
    parts = references.resolve_unary(reference)
    dtype = ulp.float_dtype(dtype, "dtype")
    if dtype == np.float64:
        raise ValueError("float64 has too many values to sweep; give a sample to assert_ulp")
    if not isinstance(stride, int | np.integer) or stride < 1:
        raise ValueError(f"stride must be a positive integer, not {stride!r}")
    bounds = None
    if low is not None or high is not None:
        bounds = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
    candidates = [Candidate(fn, Allowances(allow_flush))]
    if bounds and not bounds[0] <= bounds[1]:
        raise ValueError(f"low must be at most high, but they are {low} and {high}")
    if dtype == np.float32:
        chunks = float32_sweep.plan(candidates, parts, int(stride), bounds)
        (tally,) = float32_sweep.run(candidates, parts, chunks)
    else:
        (tally,) = narrow_tallies(candidates, parts, dtype, int(stride), bounds)
    if tally.count == 0:
        raise ValueError(f"no {dtype} value lies between {low} and {high}")
    return tally.result()
