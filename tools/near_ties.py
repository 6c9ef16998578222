"""Finds every float32 at which a function's true value lies near a tie. It runs no kernel."""

import pathlib

import numpy as np

from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.sweeps import float32_chunks, float32_targets
from jax_ascend_ops._testing.sweeps.float32_chunks import BINADE

CACHE = pathlib.Path(__file__).parents[1] / "build" / "near_ties"
NEAR = 2.0**-17  # In ULP. No screen errs by more than half of this.
_PROBES = 2**10


def _is_plain(part, chunk):
    """Whether this binade's results are constant or x times a power of two, or known otherwise."""
    if not (short := float32_targets.shortcut(part, chunk)):
        return False
    step = (BINADE - 1) // (_PROBES - 1)
    probes = chunk._replace(length=_PROBES, step=step, whole_binade=False)
    (target,) = float32_targets.targets([part], probes, _PROBES)
    rises = set(np.diff(np.asarray(target.bits)).tolist())
    far = np.abs(target.offset).max() < 0.49
    return short.screen_error == 0 or (far and rises in ({0}, {step}))


def _sweep(part):
    size = float32_chunks.chunk_size(1)
    for binade in float32_chunks.by_binade(float32_chunks.plan([], [part])):
        for chunk in [] if _is_plain(part, binade[0]) else binade:
            offset = np.asarray(float32_targets.targets([part], chunk, size)[0].offset)
            if offset.max() > 0.5 - NEAR or offset.min() < NEAR - 0.5:
                positions = np.flatnonzero(np.abs(offset[: chunk.length]) > 0.5 - NEAR)
                yield (chunk.first + positions).astype(np.int32) | np.int32(chunk.signs[0])


def inputs(name: str) -> np.ndarray:
    """For a function with one result; only x ≥ 0 if it has a symmetry. Kept for the next run."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        (part,) = references.resolve(name)
        found = np.concatenate(list(_sweep(part))).view(np.float32)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, found)
    return np.load(path)
