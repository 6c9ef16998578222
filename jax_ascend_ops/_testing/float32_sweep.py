"""Runs candidates over float32 bit patterns, a chunk at a time, sharing one screen among them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing import float32_chunks, float32_errors, judge, references, ulp
from jax_ascend_ops._testing.float32_chunks import BINADE, Chunk, on_cpu, plan
from jax_ascend_ops._testing.float32_errors import INFINITY, MAGNITUDE, SIGN, WIDE_VECTORS, Target
from jax_ascend_ops._testing.references import BuiltIn, Reference
from jax_ascend_ops._testing.tally import EDGES, Tally
from jax_ascend_ops._testing.terms import Candidate

__all__ = ["plan", "run"]

_LINE_CHUNK = 1 << 20  # Checking a line stores only a byte an input, so more fit in the cache.


def _for_reducing(values: Array, length: int) -> Any:
    """The first `length` values; on a CPU as a NumPy view, which reduces faster than XLA."""
    array = np.asarray(values) if on_cpu(values) else values
    return array if length == array.size else array[:length]


def _shortcut(reference: Reference, chunk: Chunk) -> Reference | None:
    if isinstance(reference, BuiltIn) and chunk.binade < 128:
        for low, high, screen, negative, decisive in reference.shortcuts:
            inside = low <= 2.0**chunk.binade and 2.0 ** (chunk.binade + 1) <= high
            # The lowest binade holds the zeros, which are on neither side.
            if (
                screen
                and inside
                and (not negative or (chunk.signs == (SIGN,) and chunk.binade > -127))
            ):
                return Reference(
                    screen, reference.precise, 0 if decisive else reference.screen_error
                )
    return None


@np.errstate(all="ignore")
def _quickest(reference: Reference, chunk: Chunk) -> Reference:
    if (shortcut := _shortcut(reference, chunk)) or not isinstance(reference, BuiltIn):
        return shortcut or reference
    if reference.bulk and chunk.whole_binade and 0 <= chunk.binade < 128 and not chunk.signs[0]:
        return Reference(reference.bulk, reference.precise, reference.screen_error)
    if reference.bare and chunk.whole_binade:
        ends = np.array([chunk.input(i, chunk.signs[0]) for i in (0, chunk.length - 1)])
        if np.array_equal(reference.bare(ends), reference.screen(ends)):
            return Reference(reference.bare, reference.precise, reference.screen_error)
    return reference


def _target(reference: Reference, chunk: Chunk, size: int) -> Target:
    """The chunk's exact values, with near ties settled precisely. Needs 64-bit types."""
    wide = _wide_inputs(np.array(chunk[:3], np.int32), size, chunk.signs[0])
    reference = _quickest(reference, chunk)
    exact = references.screen_on_device(reference, wide)
    target = _rounded(exact)
    offset = _for_reducing(target.offset, wide.size)
    safe = 0.5 - reference.screen_error * 2.0**24 - 2.0**-25
    if reference.screen_error == 0 or (offset.max() < safe and offset.min() > -safe):
        return target
    close = np.flatnonzero(np.asarray(abs(offset) >= safe)[: chunk.length])
    if close.size == 0:
        return target
    at = np.array([chunk.input(position, chunk.signs[0]) for position in close.tolist()])
    settled = ulp.rounded_to_odd(references.precise_values(reference, at))
    room = max(64, 1 << (close.size - 1).bit_length())
    return _amended_target(exact, np.resize(close, room), np.resize(settled, room))


_rounded = jax.jit(float32_errors.target, compiler_options=WIDE_VECTORS)


@functools.partial(jax.jit, static_argnums=(1, 2), compiler_options=WIDE_VECTORS)
def _wide_inputs(chunk: Array, size: int, sign: int) -> Array:
    return float32_errors.widen(float32_chunks.inputs(chunk, size, sign), size)


@jax.jit
def _amended_target(exact: Array, positions: Array, values: Array) -> Target:
    return float32_errors.target(exact.at[positions].set(values))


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
        (self.fn, self.terms), self.parts, self.tally = candidate, parts, Tally()
        self.limit = float32_chunks.magnitude_bits(self.terms.limit, -1)
        compiled: Any = functools.partial(
            jax.jit, static_argnums=(0, 1), compiler_options=WIDE_VECTORS
        )
        self.errors = compiled(self._errors) if fused else self._errors
        self.strays = compiled(self._strays) if fused else self._strays

    def _results(self, size: int, signs: Sequence[int], chunk: Any) -> list[Array]:
        """Each result, for one sign after the other."""
        inputs = (float32_chunks.inputs(chunk, size, sign) for sign in signs)
        results = (judge.checked_results(self.fn(x), x, len(self.parts)) for x in inputs)
        return [jnp.concatenate(halves) for halves in zip(*results, strict=True)]

    def _symmetries(self, signs: Sequence[int]) -> list[Any]:
        return [getattr(part, "symmetry", None) if signs[1:] else None for part in self.parts]

    def _errors(self, size: int, signs: Sequence[int], chunk: Any, targets: Any) -> list[Array]:
        each = zip(self._results(size, signs, chunk), targets, self._symmetries(signs), strict=True)
        return [float32_errors.errors(y, t, self.terms, symmetry) for y, t, symmetry in each]

    def _strays(self, size: int, signs: Sequence[int], chunk: Any, lines: Any) -> Array:
        strays = []
        for j, sign in enumerate(signs):
            x, results = (
                float32_chunks.inputs(chunk, size, sign),
                self._results(size, [sign], chunk),
            )
            strays += [_off_line(y, x, lines[i, j]) for i, y in enumerate(results)]
        return functools.reduce(jnp.logical_or, strays)

    def record_line(self, chunk: Chunk) -> bool:
        """Tallies a featureless binade by its ends, if the results between lie on their line.

        The line is a constant, or x times a power of two. So are the true values, rounded, and the
        error, which is then monotonic, is largest at an end.
        """
        first, signs = chunk.first, chunk.signs
        if first + BINADE > self.limit + 1 or not all(_shortcut(p, chunk) for p in self.parts):
            return False
        ends = np.array([[first | sign, first + BINADE - 1 | sign] for sign in signs], np.int32)
        x, lines, worst = ends.view(np.float32).ravel(), [], []
        results = judge.evaluate(self.fn, x, len(self.parts))
        for part, symmetry, y in zip(self.parts, self._symmetries(signs), results, strict=True):
            exact = judge.exact_values(part, x)
            errors, _ = self.terms.apply(x, y, judge.errors(y, exact, self.terms.allow_flush))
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
            worst.append((errors[errors.argmax()], float(x[errors.argmax()])))
        for start in range(first, first + BINADE, _LINE_CHUNK):
            piece = np.array([start, _LINE_CHUNK, 1], np.int32)
            strays = self.strays(_LINE_CHUNK, signs, piece, np.array(lines, np.int32))
            if _for_reducing(strays, _LINE_CHUNK).any():
                return False
        for error, at in worst:
            self.tally.add_counts(np.array([error]), error, BINADE * len(signs))
            self.tally.add_binade(chunk.binade, float(error))
            self.tally.add_worst(float(error), at)
        return True

    def record(self, chunk: Chunk, size: int, targets: Callable[[], Sequence[Target]]) -> None:
        judged = not self.limit < chunk.first < INFINITY
        if not judged and self.terms.peak is None:
            return
        wanted = targets() if judged else [None] * len(self.parts)
        fields, tally = np.array(chunk[:3], np.int32), self.tally
        for i, errors in enumerate(self.errors(size, chunk.signs, fields, wanted)):
            errors = _for_reducing(errors, chunk.length)
            if _record(tally, chunk, errors, chunk.signs, judged):
                continue
            tally.asymmetric = (tally.asymmetric or 0) + int((errors != errors).sum())
            y, symmetry = (
                self._results(size, chunk.signs, fields)[i],
                self._symmetries(chunk.signs)[i],
            )
            halves = float32_errors.errors_by_sign(y, wanted[i], self.terms, symmetry)
            for sign, half in zip(chunk.signs, halves, strict=True):
                _record(tally, chunk, _for_reducing(half, chunk.length), (sign,), judged)


def _targets(parts: Sequence[Reference], chunk: Chunk, size: int) -> list[Target]:
    with jax.enable_x64(True):
        return [_target(part, chunk, size) for part in parts]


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
            targets = functools.cache(functools.partial(_targets, parts, chunk, size))
            for runner in left:
                runner.record(chunk, size, targets)
            progress(chunk.length * len(chunk.signs))
    return [runner.tally for runner in runners]
