"""A short greedy search: from all of our operators, give back to JAX what it does faster."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.tune import choices, timing
from jax_ascend_ops._programs.tune.agreement import Agreement
from jax_ascend_ops._programs.tune.candidates import Candidates
from jax_ascend_ops._programs.tune.choices import Choice

MOST_CANDIDATES = 12
_ROUNDS, _FINAL_ROUNDS = 9, 21
# The gain that moves the search on, and the one that it takes to displace the plain program.
_STEP, _MARGIN = 1.02, 1.04


class Trial(NamedTuple):
    """A candidate, with its gain over the plain program, or why it was rejected."""

    choice: Choice
    gain: float | None
    rejected: str | None = None


class _Entry(NamedTuple):
    choice: Choice
    functions: tuple[Any, Any]
    run: timing.Run
    gain: float


class Search:
    """The search for one call's fastest choice. `progress` is called after each candidate."""

    def __init__(
        self, candidates: Candidates, mode: Mode, budget: float, progress: Callable[[], Any]
    ) -> None:
        self._candidates, self._progress = candidates, progress
        self._end, self._share = time.perf_counter() + budget, budget / MOST_CANDIDATES / 2
        self.trials = [Trial(Choice(mode), 1.0)]
        self._plain = self._entry(Choice(mode))

    def winner(self) -> tuple[Choice, tuple[Any, Any], float]:
        """The best choice, its functions and its gain.

        The gain is timed afresh, so that it is not biased by the timings that made the choice.
        """
        plain, finalists = self._plain, [self._best_of_ours()]
        if self._can_widen:
            finalists.append(self._better(None, plain.choice.changed(wide=True)))
        best = plain
        for entry in finalists:
            if entry and entry.gain > 1:
                found = timing.gains(best.run, entry.run, _FINAL_ROUNDS, 2 * self._share)
                if timing.wins(found, _MARGIN):
                    best = entry._replace(gain=best.gain * float(np.median(found)))
        return best.choice, best.functions, best.gain

    @property
    def _can_widen(self) -> bool:
        return self._candidates.jitted and jax.default_backend() == "cpu"

    def _best_of_ours(self) -> _Entry | None:
        plain = self._plain.choice
        parts = choices.parts_of(self._candidates.program, plain.mode)
        best = self._better(None, plain.changed(only=parts.primitives))
        if parts.formulas:
            everything = parts.primitives | parts.formulas
            best = self._better(best, plain.changed(only=everything, stabilizes=True))
        choice = best.choice if best else plain.changed(only=parts.primitives)
        if best and self._can_widen:
            best = self._better(best, choice.changed(wide=True))
        for names in parts.summed, *parts.groups:
            choice = best.choice if best else choice
            if names <= parts.formulas - choice.only and names:
                changed = choice.changed(only=choice.only | names, stabilizes=True)
            else:
                changed = choice.changed(only=choice.only - names)
            if changed.only and len(self.trials) < MOST_CANDIDATES - 1:
                best = self._better(best, changed)
        return best

    def _entry(self, choice: Choice) -> _Entry:
        functions = self._candidates.functions(choice)
        return _Entry(choice, functions, self._candidates.run(choice, functions[0]), 1.0)

    @functools.cached_property
    def _agreement(self) -> Agreement:
        each = self._candidates
        return Agreement(each.closed, each.arrays, each.outcome(self._plain.run))

    def _better(self, best: _Entry | None, choice: Choice) -> _Entry | None:
        """The faster of the two, unless the choice was tried before or the time is up."""
        if any(trial.choice == choice for trial in self.trials) or time.perf_counter() >= self._end:
            return best
        rival, holder = self._entry(choice), best or self._plain
        if self._agreement.holds_for(self._candidates.outcome(rival.run)):
            found = timing.gains(holder.run, rival.run, _ROUNDS, self._share)
            rival = rival._replace(gain=holder.gain * float(np.median(found)))
            self.trials.append(Trial(choice, rival.gain))
            best = rival if best is None or timing.wins(found, _STEP) else best
        else:
            self.trials.append(Trial(choice, None, "its result differs from the plain one"))
        self._progress()
        return best
