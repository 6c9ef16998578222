"""Runs candidates over float32 bit patterns, a chunk at a time, sharing one screen among them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic.compiler import WIDE_VECTORS
from jax_ascend_ops._testing.references import Reference, judge, ulp
from jax_ascend_ops._testing.sweeps import (
    checksums,
    float32_chunks,
    float32_errors,
    float32_targets,
)
from jax_ascend_ops._testing.sweeps.contract import Candidate
from jax_ascend_ops._testing.sweeps.float32_chunks import BINADE, Chunk, plan
from jax_ascend_ops._testing.sweeps.float32_errors import INFINITY, MAGNITUDE, Target
from jax_ascend_ops._testing.sweeps.float32_targets import for_reducing, shortcut
from jax_ascend_ops._testing.sweeps.tally import EDGES, Tally

__all__ = ["plan", "run"]

_LINE_CHUNK = 1 << 20  # Checking a line stores only a byte an input, so more fit in the cache.


def _record(tally: Tally, chunk: Chunk, errors: Any, signs: tuple[int, ...], judged: bool) -> bool:
    """Tallies errors that hold for all of `signs`; returns False if they do not."""
    largest = float(errors.max())
    if math.isnan(largest):
        return False
    if judged or largest > 0:
        tally.add_counts(errors if judged else errors[errors > 0], largest, len(signs))
        tally.add_binade(chunk.binade, largest)
        if largest > tally.max_ulp:
            tally.add_worst(largest, chunk.input(int(errors.argmax()), signs[0]))
    return True


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int32)


@jax.jit
def _off_line(y: Array, x: Array, line: Array) -> Array:
    """Where the bits of y are not line[0] + line[1] · (those of x). Any NaN stands for another."""
    wanted = line[0] + line[1] * _bits(x)
    return (_bits(y) != wanted) & ~(jnp.isnan(y) & (wanted & MAGNITUDE > INFINITY))


class _Runner:
    """Sweeps one candidate.

    If `fused`, inputs, function and judgement are compiled as one loop. That is several times
    faster, not least because the compiler finds what f(x) and f(-x) share.
    """

    def __init__(self, candidate: Candidate, parts: Sequence[Reference], fused: bool) -> None:
        (self.fn, self.allowances, self.summed), self.parts, self.tally = candidate, parts, Tally()
        self.limit = float32_chunks.magnitude_bits(self.allowances.limit, -1)
        compiled: Any = functools.partial(
            jax.jit, static_argnums=(0, 1), compiler_options=WIDE_VECTORS
        )
        self.results = compiled(self._results) if fused else self._results
        self.errors = compiled(self._errors) if fused else self._errors
        self.line_mismatches = compiled(self._line_mismatches) if fused else self._line_mismatches

    def _results(self, size: int, signs: Sequence[int], chunk: Any) -> list[Array]:
        """The candidate's results on a chunk. Each array holds the chunk's signs in turn."""
        inputs = (float32_chunks.inputs(chunk, size, sign) for sign in signs)
        results = (judge.checked_results(self.fn(x), x, len(self.parts)) for x in inputs)
        return [jnp.concatenate(halves) for halves in zip(*results, strict=True)]

    def _symmetries(self, signs: Sequence[int]) -> list[Any]:
        return [getattr(part, "symmetry", None) if signs[1:] else None for part in self.parts]

    def _errors(self, size: int, signs: Sequence[int], chunk: Any, targets: Any) -> list[Array]:
        return self._judged(self._results(size, signs, chunk), signs, targets)

    def _judged(self, results: Sequence[Array], signs: Sequence[int], targets: Any) -> list[Array]:
        each = zip(results, targets, self._symmetries(signs), strict=True)
        return [float32_errors.errors(y, t, self.allowances, symmetry) for y, t, symmetry in each]

    def _line_mismatches(self, size: int, signs: Sequence[int], chunk: Any, lines: Any) -> Array:
        line_mismatches = []
        for j, sign in enumerate(signs):
            x, results = (
                float32_chunks.inputs(chunk, size, sign),
                self._results(size, [sign], chunk),
            )
            line_mismatches += [_off_line(y, x, lines[i, j]) for i, y in enumerate(results)]
        return functools.reduce(jnp.logical_or, line_mismatches)

    def record_line(self, chunk: Chunk) -> bool:
        """Tallies a binade by its ends, if the results between lie on the line through them.

        The line is a constant, or x times a power of two. So are the true values, rounded, and the
        error, which is then monotonic, is largest at an end.
        """
        first, signs = chunk.first, chunk.signs
        if first + BINADE > self.limit + 1 or not all(shortcut(p, chunk) for p in self.parts):
            return False
        ends = np.array([[first | sign, first + BINADE - 1 | sign] for sign in signs], np.int32)
        x, lines, worst, checksum = ends.view(np.float32).ravel(), [], [], 0
        results = judge.evaluate(self.fn, x, len(self.parts))
        for part, symmetry, y in zip(self.parts, self._symmetries(signs), results, strict=True):
            exact = judge.exact_values(part, x)
            errors, _ = self.allowances.apply(
                x, y, judge.errors(y, exact, self.allowances.allow_flush)
            )
            wanted = ulp.nearest(exact, np.float32).astype(np.float32)
            slopes = {*np.diff(y.view(np.int32))[::2], *np.diff(wanted.view(np.int32))[::2]}
            mirrored = not symmetry or np.array_equal(abs(y[:2]), abs(y[2:]), equal_nan=True)
            if (
                slopes not in ({0}, {BINADE - 1})
                or np.ptp(np.searchsorted(EDGES, errors))
                or not mirrored
            ):
                return False
            slope = np.int32(slopes != {0})
            lines.append([[start, slope] for start in y.view(np.int32)[::2] - slope * ends[:, 0]])
            checksum += checksums.of_line(x[::2], y[::2], int(slope)) if self.summed else 0
            worst.append((errors[errors.argmax()], float(x[errors.argmax()])))
        for start in range(first, first + BINADE, _LINE_CHUNK):
            piece = np.array([start, _LINE_CHUNK, 1], np.int32)
            line_mismatches = self.line_mismatches(
                _LINE_CHUNK, signs, piece, np.array(lines, np.int32)
            )
            if for_reducing(line_mismatches, _LINE_CHUNK).any():
                return False
        self.tally.checksum += checksum
        for error, at in worst:
            self.tally.add_counts(np.array([error]), error, BINADE * len(signs))
            self.tally.add_binade(chunk.binade, float(error))
            self.tally.add_worst(float(error), at)
        return True

    def record(self, chunk: Chunk, size: int, targets: Callable[[], Sequence[Target]]) -> None:
        judged = not self.limit < chunk.first < INFINITY
        if not judged and self.allowances.peak is None:
            return
        wanted = targets() if judged else [None] * len(self.parts)
        fields, tally = np.array(chunk[:3], np.int32), self.tally
        if self.summed:  # Stored, so that the very results that are judged are summed.
            results = self.results(size, chunk.signs, fields)
            found = self._judged(results, chunk.signs, wanted)
            tally.checksum += sum(checksums.of_chunk(chunk, y) for y in results)
        else:
            found = self.errors(size, chunk.signs, fields, wanted)
        for i, errors in enumerate(found):
            errors = for_reducing(errors, chunk.length)
            if _record(tally, chunk, errors, chunk.signs, judged):
                continue
            tally.asymmetric = (tally.asymmetric or 0) + int((errors != errors).sum())
            y, symmetry = (
                self._results(size, chunk.signs, fields)[i],
                self._symmetries(chunk.signs)[i],
            )
            halves = float32_errors.errors_by_sign(y, wanted[i], self.allowances, symmetry)
            for sign, half in zip(chunk.signs, halves, strict=True):
                _record(tally, chunk, for_reducing(half, chunk.length), (sign,), judged)


def run(
    candidates: Sequence[Candidate],
    parts: Sequence[Reference],
    chunks: Iterable[Chunk],
    progress: Callable[[int], Any] = lambda done: None,
    fused: bool = False,
) -> list[Tally]:
    """One tally for each candidate. `progress` is told of each chunk's number of inputs.

    Candidates are called as they are, unless `fused` lets them be traced.
    """
    runners = [_Runner(candidate, parts, fused) for candidate in candidates]
    chunk_size = functools.cache(float32_chunks.chunk_size)
    for group in float32_chunks.by_binade(chunks):
        for runner in runners if group[0].signs[1:] else ():
            runner.tally.asymmetric = runner.tally.asymmetric or 0
        whole = sum(chunk.length for chunk in group) == BINADE
        left = [runner for runner in runners if not (whole and runner.record_line(group[0]))]
        for chunk in group:
            size = chunk_size(chunk.step)
            targets = functools.cache(
                functools.partial(float32_targets.targets, parts, chunk, size)
            )
            for runner in left:
                runner.record(chunk, size, targets)
            progress(chunk.length * len(chunk.signs))
    return [runner.tally for runner in runners]
