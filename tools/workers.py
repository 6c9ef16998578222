"""A pool with one process on each core, for sweeps."""

import concurrent.futures
import multiprocessing
import os
import sys

import jax

# glibc would otherwise return each chunk's buffers to the system, and fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 24), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}

CORES = list(os.sched_getaffinity(0)) if sys.platform == "linux" else [None] * (os.cpu_count() or 1)


def _start(cores):
    """Confines a worker to one core, where XLA runs without handing work between threads."""
    if (core := cores.get()) is not None:
        os.sched_setaffinity(0, {core})
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def pool() -> concurrent.futures.ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    for core in CORES:
        queue.put(core)
    os.environ.update(_KEEP_MEMORY)
    return concurrent.futures.ProcessPoolExecutor(len(CORES), context, _start, (queue,))
