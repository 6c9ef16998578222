"""Times candidates side by side. They take turns, so that a noisy machine slows them all alike."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_TURN_SECONDS = 3e-3
_FEWEST_ROUNDS = 3
_CLEAR = 1.25  # No more rounds are needed if every one so far shows such a ratio.

# Makes one call, and gives its results and the seconds that it took.
Run = Callable[[], tuple[Any, float]]


def _seconds(run: Run, calls: int) -> float:
    return sum(run()[1] for _ in range(calls)) / calls


def gains(baseline: Run, rival: Run, rounds: int, seconds: float) -> np.ndarray:
    """How many times faster the rival is in each round. Past `seconds`, there are fewer rounds."""
    end, runs = time.perf_counter() + seconds, (baseline, rival)
    calls = [math.ceil(_TURN_SECONDS / max(_seconds(run, 1), 1e-6)) for run in runs]
    found: list[float] = []
    while len(found) < rounds and not _settled(found, time.perf_counter() > end):
        times = {i: _seconds(runs[i], calls[i]) for i in ((0, 1), (1, 0))[len(found) % 2]}
        found.append(times[0] / times[1])
    return np.array(found)


def _settled(found: Sequence[float], late: bool) -> bool:
    return len(found) >= _FEWEST_ROUNDS and (late or min(found) > _CLEAR or max(found) < 1 / _CLEAR)


def wins(found: np.ndarray, margin: float) -> bool:
    """Whether the median gain exceeds the margin, and three rounds in four show some gain."""
    return bool(np.median(found) > margin and np.percentile(found, 25) > 1)
