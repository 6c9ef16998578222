"""A short greedy search: from all of our operators, give back to JAX what it does faster."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.substitute import policy
from jax_ascend_ops._programs.tune import choices, timing
from jax_ascend_ops._programs.tune.agreement import Agreement
from jax_ascend_ops._programs.tune.candidates import Candidates
from jax_ascend_ops._programs.tune.choices import Choice

MOST_CANDIDATES = 12  # For operators and formulas. Blocks and products may add a few.
# In elements. The first is tried first, and the search goes on in whichever direction pays.
BLOCK, _SMALLER, _LARGER = 2**20, (2**18, 2**16), (2**21,)
_MOST_STRETCHES = 4  # So many are each tried whole.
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
        finalists.append(self._with_compiler_options(None, plain.choice))
        best = plain
        for entry in finalists:
            if entry and entry.gain > 1:
                found = timing.gains(best.run, entry.run, _FINAL_ROUNDS, 2 * self._share)
                if timing.wins(found, _MARGIN):
                    best = entry._replace(gain=best.gain * float(np.median(found)))
        return best.choice, best.functions, best.gain

    def _with_compiler_options(self, best: _Entry | None, choice: Choice) -> _Entry | None:
        """XLA's library is within 4 ULP, and so is tried only where that accuracy was asked for."""
        if not self._candidates.jitted or jax.default_backend() != "cpu":
            return best
        best = self._better(best, choice.changed(wide=True))
        closed = self._candidates.closed
        if choice.mode == "high_performance" and not choices.has(closed, choices.is_reproducible):
            best = self._better(best, (best.choice if best else choice).changed(library=True))
        return best

    def _best_of_ours(self) -> _Entry | None:
        plain = self._plain.choice
        parts = choices.parts_of(self._candidates.program, plain.mode)
        best = self._better(None, plain.changed(only=parts.primitives))
        if parts.formulas:
            everything = parts.primitives | parts.formulas
            best = self._better(best, plain.changed(only=everything, stabilizes=True))
        before = len(self.trials)
        if jax.default_backend() == "cpu":
            best = self._with_products(self._with_blocks(best))
        most = MOST_CANDIDATES + len(self.trials) - before
        choice = best.choice if best else plain.changed(only=parts.primitives)
        if best:
            best = self._with_compiler_options(best, choice)
        for names in parts.summed, *parts.groups:
            choice = best.choice if best else choice
            if (
                names
                and names.isdisjoint(choice.only)
                and (choice.blocks or names <= parts.formulas)
            ):
                stabilizes = choice.stabilizes or not names <= parts.primitives
                changed = choice.changed(only=choice.only | names, stabilizes=stabilizes)
            else:
                changed = choice.changed(only=choice.only - names)
            if changed.rewrites and len(self.trials) < most - 1:
                best = self._better(best, changed)
        return best

    def _with_products(self, best: _Entry | None) -> _Entry | None:
        if not choices.has(self._candidates.closed, policy.is_narrow_product):
            return best
        return self._better(best, (best or self._plain).choice.changed(widen_products=True))

    def _with_blocks(self, best: _Entry | None) -> _Entry | None:
        """Finds the best way to run in blocks, which then meets the best way without."""
        lengths = functools.cache(functools.partial(choices.row_lengths, self._candidates.closed))
        sizes = [size for size in (BLOCK, *_SMALLER[:1]) if lengths(size)]
        if not sizes:
            return best
        found = None
        for each in filter(None, (best, self._plain)):
            found = self._better(found, each.choice.changed(blocks=(sizes[0], ())))
        for direction in _SMALLER, _LARGER:
            for size in (size for size in direction if size != sizes[0] and lengths(size)):
                earlier = found
                found = found and self._better(found, found.choice.changed(blocks=(size, ())))
                if found is earlier:
                    break
        size = found.choice.blocks[0] if found and found.choice.blocks else BLOCK
        if found:  # At its best size, the program may no longer gain from our operators.
            found = self._better(found, self._plain.choice.changed(blocks=found.choice.blocks))
        kept = every = lengths(size)
        for row in every[:_MOST_STRETCHES]:
            if found and (others := [n for n in kept if n != row]):
                earlier = found
                found = self._better(found, found.choice.changed(blocks=(size, tuple(others))))
                kept = kept if found is earlier else others
        return found if found and (not best or found.gain > best.gain * _STEP) else best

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
