"""Runs candidates over float32 bit patterns, a chunk at a time, sharing one screen among them."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing import float32_errors, judge, references, ulp
from jax_ascend_ops._testing.float32_errors import FRACTION_BITS, INFINITY, MAGNITUDE, SIGN, Target
from jax_ascend_ops._testing.references import BuiltIn, Reference
from jax_ascend_ops._testing.tally import Tally
from jax_ascend_ops._testing.terms import Candidate, Terms

_BINADE = 1 << FRACTION_BITS
_CPU_CHUNK = 1 << 17  # Small enough for the cache, large enough to hide the cost of a call.


class Chunk(NamedTuple):
    """`length` magnitudes of one binade, as bit patterns `step` apart, with one sign or both."""

    first: int
    length: int
    step: int
    signs: tuple[int, ...]
    whole_binade: bool

    @property
    def binade(self) -> int:
        return (self.first >> FRACTION_BITS) - 127

    def input(self, position: int, sign: int = 0) -> float:
        bits = (self.first + position * self.step) | sign
        return float(ulp.widen(np.int32(bits).view(np.float32)))


def _magnitude(value: float, toward: float) -> int:
    """The bits of the first float32 from `value` >= 0 in the direction of `toward`."""
    with np.errstate(over="ignore"):
        near = np.float32(abs(value))
    overshot = float(near) < value if toward > 0 else float(near) > value
    return int(near.view(np.int32)) + (int(toward) if overshot else 0)


def _spans(
    mirror: bool, bounds: tuple[float, float] | None
) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    if bounds is None:
        for signs in [(0, SIGN)] if mirror else [(0,), (SIGN,)]:
            yield 0, MAGNITUDE, signs
        return
    low, high = bounds
    for near, far, sign in ((low, high, 0), (-high, -low, SIGN)):
        if far >= 0:
            yield _magnitude(max(near, 0.0), 1), _magnitude(far, -1), (sign,)


def _on_cpu(array: Array) -> bool:
    return next(iter(array.devices())).platform == "cpu"


def _chunk_size(stride: int) -> int:
    largest = _CPU_CHUNK if _on_cpu(jnp.zeros(())) else _BINADE
    return min(largest, 1 << ((_BINADE - 1) // stride).bit_length())


def plan(
    candidates: Sequence[Candidate],
    parts: Sequence[Reference],
    stride: int = 1,
    bounds: tuple[float, float] | None = None,
) -> list[Chunk]:
    """Cuts the inputs into chunks, none of which straddles a binade or a candidate's limit."""
    mirror = all(isinstance(part, BuiltIn) and part.symmetry for part in parts)
    cuts = {*range(_BINADE, MAGNITUDE + 2, _BINADE)}
    cuts |= {_magnitude(candidate.terms.limit, -1) + 1 for candidate in candidates}
    size, chunks = _chunk_size(stride), []
    for first, last, signs in _spans(mirror, bounds):
        start = first
        for cut in sorted(cuts):
            while first < (stop := min(cut, last + 1)):
                length = min(size, len(range(first, stop, stride)))
                whole = stride == 1 and start <= first & -_BINADE and first | (_BINADE - 1) <= last
                chunks.append(Chunk(first, length, min(stride, _BINADE), signs, whole))
                first += length * stride
    return chunks


@functools.partial(jax.jit, static_argnames=("size", "signs"))
def _inputs(chunk: Array, size: int, signs: tuple[int, ...]) -> Array:
    """The chunk's inputs, `size` for each sign; the last one fills any room that is left."""
    index = lax.iota(jnp.int32, size * len(signs))
    magnitude = chunk[0] + jnp.minimum(index & (size - 1), chunk[1] - 1) * chunk[2]
    sign = jnp.where(index < size, jnp.int32(signs[0]), jnp.int32(signs[-1]))
    return lax.bitcast_convert_type(magnitude | sign, jnp.float32)


def _for_reducing(values: Array, length: int) -> Any:
    """The first `length` values; on a CPU as a NumPy view, which reduces faster than XLA."""
    array = np.asarray(values) if _on_cpu(values) else values
    return array if length == array.size else array[:length]


def _shortcut(reference: Reference, binade: int) -> Reference | None:
    if isinstance(reference, BuiltIn) and binade < 128:
        for low, high, screen in reference.shortcuts:
            if low <= 2.0**binade and 2.0 ** (binade + 1) <= high:
                return Reference(screen, reference.precise, reference.screen_error)
    return None


def _quickest(reference: Reference, chunk: Chunk) -> Reference:
    bulk = reference.bulk if isinstance(reference, BuiltIn) else None
    if bulk and chunk.whole_binade and chunk.binade >= 0:
        return Reference(bulk, reference.precise, reference.screen_error)
    return _shortcut(reference, chunk.binade) or reference


class _Plateau(NamedTuple):
    """A binade whose correct results are one constant for each sign, or else the inputs."""

    constants: np.ndarray | None
    rounding_error: float
    worst_input: float


@functools.cache
def _plateau(reference: Reference, binade: int, signs: tuple[int, ...]) -> _Plateau | None:
    first = (binade + 127) << FRACTION_BITS
    ends = [bits | sign for sign in signs for bits in (first, first + _BINADE - 1)]
    x = np.array(ends, np.int32).view(np.float32)
    exact = judge.exact_values(reference, x)
    wanted = ulp.nearest(exact, np.float32).astype(np.float32)
    errors = judge.errors(wanted, exact, allow_flush=False)
    worst = float(errors.max()), float(x[errors.argmax()])
    if np.array_equal(wanted[::2], wanted[1::2], equal_nan=True):
        return _Plateau(wanted[::2, None], *worst)
    return _Plateau(None, *worst) if np.array_equal(wanted, x) else None


def _record_plateau(tally: Tally, chunk: Chunk, x: Array, y: Array, part: Reference) -> bool:
    """Tallies `y` by comparison alone, if the chunk is on a plateau and every result is right."""
    if not (chunk.whole_binade and _shortcut(part, chunk.binade)):
        return False
    if (plateau := _plateau(part, chunk.binade, chunk.signs)) is None:
        return False
    got = _for_reducing(y, y.size)
    if plateau.constants is None:
        right = got.view(np.int32) == _for_reducing(x, x.size).view(np.int32)
    elif np.isnan(plateau.constants).all():
        right = got != got
    else:
        right = got.view(np.int32).reshape(len(chunk.signs), -1) == plateau.constants.view(np.int32)
    if not right.all():
        return False
    tally.count += chunk.length * len(chunk.signs)
    tally.add_binade(chunk.binade, plateau.rounding_error)
    tally.add_worst(plateau.rounding_error, plateau.worst_input)
    return True


def _target(reference: Reference, chunk: Chunk, x: Array) -> Target:
    """The chunk's exact values, with near ties settled precisely. Needs 64-bit types."""
    wide = float32_errors.widen(x, x.size // len(chunk.signs))
    exact = references.screen_on_device(_quickest(reference, chunk), wide)
    target = float32_errors.target(exact)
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


def _judge(
    tally: Tally, chunk: Chunk, y: Array, target: Target | None, terms: Terms, part: Any
) -> None:
    symmetry = part.symmetry if len(chunk.signs) == 2 else None
    judged = target is not None
    errors = _for_reducing(float32_errors.errors(y, target, terms, symmetry), chunk.length)
    if _record(tally, chunk, errors, chunk.signs, judged):
        return
    tally.asymmetric = (tally.asymmetric or 0) + int((errors != errors).sum())
    halves = float32_errors.errors_by_sign(y, target, terms, symmetry)
    for sign, half in zip(chunk.signs, halves, strict=True):
        _record(tally, chunk, _for_reducing(half, chunk.length), (sign,), judged)


def run(
    candidates: Sequence[Candidate],
    parts: Sequence[Reference],
    chunks: Iterable[Chunk],
    progress: Callable[[int], Any] = lambda done: None,
) -> list[Tally]:
    """One tally for each candidate. `progress` is told of each chunk's number of inputs."""
    tallies = [Tally() for _ in candidates]
    limits = [_magnitude(candidate.terms.limit, -1) for candidate in candidates]
    chunk_size = functools.cache(_chunk_size)
    for chunk in chunks:
        x = _inputs(np.array(chunk[:3], np.int32), chunk_size(chunk.step), chunk.signs)
        targets: dict[int, Target] = {}
        for (fn, terms), limit, tally in zip(candidates, limits, tallies, strict=True):
            beyond = limit < chunk.first < INFINITY
            if beyond and terms.peak is None:
                continue
            if len(chunk.signs) == 2 and tally.asymmetric is None:
                tally.asymmetric = 0
            for i, result in enumerate(judge.checked_results(fn(x), x, len(parts))):
                y = result if isinstance(result, Array) else jnp.asarray(result)
                if beyond:
                    _judge(tally, chunk, y, None, terms, parts[i])
                elif not _record_plateau(tally, chunk, x, y, parts[i]):
                    if i not in targets:
                        with jax.enable_x64(True):
                            targets[i] = _target(parts[i], chunk, x)
                    _judge(tally, chunk, y, targets[i], terms, parts[i])
        progress(chunk.length * len(chunk.signs))
    return tallies
