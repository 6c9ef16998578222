"""Judges each result of a program, with as few runs as that takes.

The reference compiles once, and a sound program needs no more. Only a wrong one is put on a tape.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._programs.audit import dataflow, reference
from jax_ascend_ops._programs.audit.judging import Judge
from jax_ascend_ops._programs.audit.reference import Reference
from jax_ascend_ops._programs.ir.program import Program

# A jitter of several rounding errors also shows what a kink or a decision would do.
_UNITS = 4
# It is drawn again and again while few elements are left unexplained, since those may be chance.
_DRAWS, _MANY = (4, 12), 0.25


class Examination:
    """A program on these arrays.

    Attributes:
      actual: Its results.
      judges: One for each result.
      distrusted: For each result, the elements that rest on a step with no float64 form.
    """

    def __init__(
        self, closed: Any, arrays: Sequence[Any], tolerance: Any, advance: Callable[[str], Any]
    ) -> None:
        self._closed, self._arrays, self._advance = closed, arrays, advance
        self._stable: Callable[[], list[np.ndarray]] | None = None
        advance("running the program, and its float64 form")
        actual = reference.started(Program.of(closed), arrays)
        self.reference, self.actual = Reference(closed, arrays), actual()
        parts = zip(self.reference.exact, self.actual, dataflow.origins(closed), strict=True)
        self.judges = [Judge(exact, y.dtype, origin, tolerance) for exact, y, origin in parts]
        self._draws = dict.fromkeys((judge.unit for judge in self.judges), 0)
        self.misses = self._explained(self.actual)
        self._doubt()
        self.distrusted = [np.zeros(judge.exact.shape, bool) for judge in self.judges]
        if self.reference.foreign:
            moved = self._moved(self.reference.distrusted)
            self.distrusted = [judge.is_off(each) for judge, each in moved]

    def _moved(self, run: Callable[[], Sequence[np.ndarray]]) -> Iterator[tuple[Judge, np.ndarray]]:
        """A check in the program may stop a run that has been changed. Then all has moved."""
        try:
            results = run()
        except jax.errors.JaxRuntimeError:
            return ((judge, np.full(judge.exact.shape, np.inf)) for judge in self.judges)
        return zip(self.judges, map(Judge.moved, self.judges, results), strict=True)

    def _doubt(self) -> None:
        """Only a result that is not finite, or that the rough test doubts, needs the exact one."""
        self._advance("testing float64 itself")
        infinite = any(judge.is_float and np.isinf(judge.exact).any() for judge in self.judges)
        for roughly in [False] if infinite else [True, False]:
            for judge, moved in self._moved(functools.partial(self.reference.doubted, roughly)):
                judge.set_doubt(moved)
            self._jitter(Judge.is_doubted, 2)
            if not any(judge.is_doubted().any() for judge in self.judges):
                return

    def _explained(self, results: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The errors of these results, once the jitter has had its chance to explain them."""
        misses = dict(zip(self.judges, map(Judge.miss, self.judges, results), strict=True))
        self._jitter(lambda j: j.is_wrong(misses[j]) & (misses[j] < np.inf), _DRAWS[1])
        return list(misses.values())

    def _jitter(self, unexplained: Callable[[Judge], np.ndarray], most: int) -> None:
        for unit in self._draws:
            judges = [judge for judge in self.judges if judge.unit == unit]
            while judges and (draw := self._draws[unit]) < most:
                shares = {
                    judge: unexplained(judge).sum() / (judge.exact.size or 1) for judge in judges
                }
                judges = [judge for judge in judges if shares[judge]]
                hopeless = all(shares[j] > _MANY and j.exact.size > 64 for j in judges)
                if not judges or (hopeless and draw >= _DRAWS[0]):
                    break
                self._advance("testing the conditioning")
                self._draws[unit] += 1
                amount = min(_UNITS * unit, 2.0**-5)
                run = functools.partial(self.reference.jittered, amount, draw)
                for judge, moved in self._moved(run):
                    if judge.unit == unit:
                        judge.add_noise(moved, amount / unit)

    def start_stabilized(self) -> Callable[[], list[np.ndarray]]:
        self._stable = self._stable or reference.stabilized(self._closed, self._arrays)
        return self._stable

    @functools.cached_property
    def stable_misses(self) -> list[np.ndarray]:
        """The errors under `stabilize`."""
        self._advance("trying stabilize")
        return self._explained(self.start_stabilized()())
