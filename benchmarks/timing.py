"""Side-by-side timing. Candidates take turns, so that a noisy machine slows them all alike."""

import dataclasses
import json
import math
import os
import pathlib
import time

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags, logging

from tools import machines

BATCH_SECONDS = 3e-3
ROUNDS = flags.DEFINE_integer("rounds", 21, "How many turns each candidate gets.", lower_bound=1)
JSON = flags.DEFINE_string("json", None, "Where to write the results.")


@dataclasses.dataclass
class Candidate:
    """Something to time: `start` begins one call, and `wait` waits for what that returned."""

    start: object
    wait: object = jax.block_until_ready
    compile_seconds: float | None = None
    temporary_bytes: int | None = None

    def seconds(self, calls):
        self.wait(self.start())  # Refills the caches, and wakes this candidate's threads.
        began = time.perf_counter()
        for _ in range(calls):
            result = self.start()
        self.wait(result)
        return (time.perf_counter() - began) / calls


_outputs = {}


def compiled(function, *arguments):
    """A jitted call that writes over the last result, as page faults would hide the kernel.

    Candidates share that buffer, and any argument that is already a JAX array: with buffers of
    their own they push one another out of the cache. The compile time includes tracing and
    lowering.
    """
    arguments = jax.device_put(arguments)
    shapes, tree = jax.tree.flatten(jax.eval_shape(function, *arguments))
    key = tuple((shape.shape, shape.dtype) for shape in shapes)
    if key not in _outputs:
        _outputs[key] = [jnp.zeros(*shape) for shape in key]
    jitted = jax.jit(
        lambda _, *inputs: jax.tree.leaves(function(*inputs)), donate_argnums=0, keep_unused=True
    )
    jax.clear_caches()
    began = time.perf_counter()
    executable = jitted.lower(_outputs[key], *arguments).compile()
    compile_seconds = time.perf_counter() - began

    def start():
        _outputs[key] = executable(_outputs[key], *arguments)
        return tree.unflatten(_outputs[key])

    temporary_bytes = executable.memory_analysis().temp_size_in_bytes
    return Candidate(start, compile_seconds=compile_seconds, temporary_bytes=temporary_bytes)


def race(candidates, rounds=None):
    """Each candidate's seconds per call, in each round."""
    calls = {name: math.ceil(BATCH_SECONDS / c.seconds(2)) for name, c in candidates.items()}
    names, rng = list(candidates), np.random.default_rng(0)
    times = {name: [] for name in names}
    for _ in range(rounds or ROUNDS.value):
        for index in rng.permutation(len(names)):
            name = names[index]
            times[name].append(candidates[name].seconds(calls[name]))
    return {name: np.array(seconds) for name, seconds in times.items()}


def ratio(numerator, denominator):
    """The median and quartiles of a ratio taken within each round."""
    low, median, high = np.percentile(numerator / denominator, [25, 50, 75])
    return {"median": round(median, 3), "low": round(low, 3), "high": round(high, 3)}


def show(ratio):
    return f"{ratio['median']:.2f} ({ratio['low']:.2f}-{ratio['high']:.2f})"


def machine():
    return {
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "cpu": machines.cpu_name(),
        "cores": os.cpu_count(),
    }


def run(measure):
    """Runs a benchmark: `measure` prints and yields rows, which --json keeps, one to a line."""

    def main(_):
        logging.set_verbosity(logging.WARNING)
        print(machine())
        rows = ",\n".join(map(json.dumps, measure()))
        if JSON.value:
            text = f'{{"machine": {json.dumps(machine())}, "rows": [\n{rows}\n]}}\n'
            pathlib.Path(JSON.value).write_text(text)

    app.run(main)
