"""Finds which elements of a program's results are wrong, and which steps are to blame.

An element that is far from its shadow is a suspect. It is excused if moving the inputs by one
rounding error moves the shadow about as much, as happens to any small entry of a matrix product:
no formula could then do better.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.audit import examples
from jax_ascend_ops._programs.audit.inventory import Inventory
from jax_ascend_ops._programs.audit.shadowing import Jitter, Shadowing
from jax_ascend_ops._programs.audit.tracked import Tracked
from jax_ascend_ops._programs.ir.widening import widened

_BITS = 31  # How many groups of steps one run tells apart. Bit 0 stands for all other steps.
# An error is excused up to so many times the jitter's effect, in float32 and in narrower types.
_EXCUSED = {True: 64, False: 8}
# Chance alone never makes the jitter's effect this much smaller than an excusable error.
_BEYOND_CHANCE = 256
# The jitter is drawn again and again while few suspects are left, since those may be chance.
_DRAWS, _FEW = (2, 6), 32
# By default a CPU keeps the blame of every step until the end.
_FRUGAL = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class Cause(NamedTuple):
    """A step, and for each result, the flat indices of the elements that it has spoilt."""

    step: JaxprEqn
    kind: str
    example: examples.Record
    spoilt: list[np.ndarray]


@contextlib.contextmanager
def settings() -> Iterator[None]:
    """The settings under which a shadow is traced and run."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        yield


def error_of(actual: Array, shadow: Array, tolerance: float) -> Array:
    """A result's relative error. It is infinite for a NaN, and 0 where float64 cannot tell."""
    limits = jnp.finfo(actual.dtype)
    flushed = limits.minexp <= jnp.finfo(np.float32).minexp
    floor = float(limits.smallest_normal) / (tolerance if flushed else 1)
    ratio = abs(widened(actual) - shadow) / jnp.maximum(abs(shadow), floor)
    right = (actual == shadow.astype(actual.dtype)) | ~jnp.isfinite(shadow)
    return jnp.where(jnp.isnan(actual), np.inf, jnp.where(right, 0, ratio)).astype(np.float32)


class Result:
    """One result of the program, flat, with its suspect elements.

    Attributes:
      places: The suspects' indices. Apart from `actual`, `shadow` and `error`, each array has one
        entry for each suspect, in this order.
      noise: The most that the jitter has moved the shadow.
      certain: Where no excuse counts, as for a NaN.
      vanishing: Where the exact result is 0 for all that float64 can tell, and so is not judged.
    """

    def __init__(self, computed: Sequence[Array], inventory: Inventory) -> None:
        self.actual, self.shadow, self.error = map(np.asarray, computed)
        self._inventory = inventory
        self.suspect(np.flatnonzero(self.error > inventory.tolerance))

    @np.errstate(all="ignore")
    def suspect(self, places: np.ndarray) -> None:
        self.places, self.noise = places, np.zeros(places.size)
        shadow, error = self.shadow[places], self.error[places]
        self.miss = abs(self.actual[places].astype(shadow.dtype) - shadow)
        self.certain = ~np.isfinite(self.miss) | (error == 0)
        reach = float(jnp.finfo(self._inventory.coarsest).eps) / np.finfo(np.float64).eps / 128
        self.vanishing = ~self.certain & (self.miss > reach * abs(shadow))
        if self.vanishing.any():  # Beside larger elements, it can be judged by their size.
            self.vanishing &= ~(self.wrong_by_norm() & (self.miss < self._norm))

    def unexcused(self, margin: float = 1) -> np.ndarray:
        limit = margin * _EXCUSED[self._inventory.coarsest.itemsize >= 4] * self.noise
        return self.certain | ((self.miss > limit) & ~self.vanishing)

    def wrong_by_norm(self) -> np.ndarray:
        if not self.places.size:
            return np.zeros(0, bool)
        return self.miss > self._inventory.tolerance * self._norm

    @functools.cached_property
    def _norm(self) -> float:
        finite = np.where(np.isfinite(self.shadow), self.shadow, 0)
        return float(np.linalg.norm(finite) / np.sqrt(finite.size))


class Examination:
    """A program, run on these arrays. It is used under `settings`."""

    def __init__(self, closed: Any, arrays: Sequence[Array]) -> None:
        self.inventory = Inventory(closed)
        self._arrays = [*map(jnp.asarray, closed.consts), *arrays]
        self._compare = jax.jit(self._compared)
        self._blame = jax.jit(self._blamed, compiler_options=_FRUGAL)
        self.results = [
            Result(each, self.inventory) for each in self._compare(self._arrays, Jitter())
        ]

    def _floats(self, run: Shadowing, arrays: Sequence[Array]) -> list[Tracked]:
        results = (y for y in run.results(arrays) if y.shadow is not None)
        return [jax.tree.map(jnp.ravel, y) for y in results]

    def _compared(self, arrays: Sequence[Array], jitter: Jitter) -> list[tuple[Array, ...]]:
        results = self._floats(Shadowing(self.inventory, jitter), arrays)
        return [(y, s, error_of(y, s, self.inventory.tolerance)) for y, s, *_ in results]

    def _blamed(self, arrays: Sequence[Array], bits: Array) -> list[Array]:
        return [y.blame for y in self._floats(Shadowing(self.inventory, bits=bits), arrays)]

    def causes(self) -> list[Cause]:
        self._excuse()
        steps = list(self.inventory.steps)
        periodic = any(map(examples.is_periodic, steps))
        telling = [r.unexcused() | (periodic and r.wrong_by_norm()) for r in self.results]
        if not any(each.any() for each in telling):
            return []
        spoilt = {}
        for step, carried in self._suspected(steps, telling):
            if places := self._spoilt(step, carried):
                spoilt[step] = places
        return self._with_examples(spoilt) if spoilt else []

    def _excuse(self) -> None:
        amount = float(jnp.finfo(self.inventory.coarsest).eps) / 2
        for draw in range(_DRAWS[1]):
            left = sum(np.count_nonzero(r.unexcused() & ~r.certain) for r in self.results)
            if not left or (left >= _FEW and draw >= _DRAWS[0]):
                return
            moved = self._compare(self._arrays, Jitter(amount, np.uint32(draw)))
            for result, (_, shadow, _) in zip(self.results, moved, strict=True):
                with np.errstate(all="ignore"):
                    change = abs(np.asarray(shadow)[result.places] - result.shadow[result.places])
                result.noise = np.fmax(result.noise, change)

    def _suspected(
        self, steps: list[JaxprEqn], telling: Sequence[np.ndarray]
    ) -> Iterator[tuple[JaxprEqn, list[np.ndarray]]]:
        """Each step whose bit reaches a `telling` suspect, and all the suspects that it reaches.

        Steps share bits at first, and only the groups that are hit are split further.
        """
        waiting = [steps]
        while waiting:
            batch = waiting.pop()
            while waiting and len(batch) + len(waiting[-1]) <= _BITS**2 // 4:
                batch = batch + waiting.pop()
            size = -(-len(batch) // _BITS)
            groups = [batch[i : i + size] for i in range(0, len(batch), size or 1)]
            bits = np.ones(len(steps), np.uint32)
            for i, group in enumerate(groups):
                bits[[self.inventory.steps[step] for step in group]] = 2 << i
            found = zip(self.results, self._blame(self._arrays, bits), strict=True)
            blames = [np.asarray(blame)[result.places] for result, blame in found]
            pairs = zip(blames, telling, strict=True)
            hit = np.bitwise_or.reduce([np.bitwise_or.reduce(b[where]) for b, where in pairs])
            for i, group in enumerate(groups):
                if int(hit) & 2 << i and group[1:]:
                    waiting.append(group)
                elif int(hit) & 2 << i:
                    yield group[0], [blame & np.uint32(2 << i) != 0 for blame in blames]

    def _spoilt(self, step: JaxprEqn, carried: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The elements that a step has spoilt.

        The result is None if it is likely that the random jitter failed to excuse them by chance.
        """
        pairs = list(zip(self.results, carried, strict=True))
        sure = [has & r.unexcused(_BEYOND_CHANCE) for r, has in pairs]
        if examples.is_periodic(step):  # A large phase is ill-conditioned, but need not be rounded.
            sure = [s | has & r.wrong_by_norm() for s, (r, has) in zip(sure, pairs, strict=True)]
        left = [s | has & r.unexcused() for s, (r, has) in zip(sure, pairs, strict=True)]
        most = 2 * sum(map(np.count_nonzero, left)) >= sum(map(np.count_nonzero, carried))
        if not most and not any(s.any() for s in sure):
            return None
        return [r.places[where] for r, where in zip(self.results, left, strict=True)]

    def _with_examples(self, spoilt: dict[JaxprEqn, list[np.ndarray]]) -> list[Cause]:
        def records(arrays: Sequence[Array]) -> Any:
            bits = jnp.ones(len(self.inventory.steps), np.uint32)
            run = Shadowing(self.inventory, bits=bits, probed=list(spoilt))
            run.results(arrays)
            return run.records

        probe = jax.jit(records, compiler_options=_FRUGAL)
        found = zip(spoilt.items(), jax.device_get(probe(self._arrays)), strict=True)
        return [
            Cause(step, examples.kind(step, record, self.inventory.tolerance), record, places)
            for (step, places), record in found
        ]


def plain_results(closed: Any, arrays: Sequence[Array]) -> list[Array]:
    """A program's floating results, flat, with nothing printed."""
    inventory = Inventory(closed)

    def run(arrays: Sequence[Array]) -> list[Array]:
        return [
            y.actual.ravel() for y in Shadowing(inventory).results(arrays) if y.shadow is not None
        ]

    return jax.jit(run)([*map(jnp.asarray, closed.consts), *arrays])
