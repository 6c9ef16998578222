"""What `audit` costs beside the program itself, on a CPU: python -m benchmarks.audits."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

import jax_ascend_ops as ops
from benchmarks import planted, timing

SIZE = 2**25  # So that the arrays outweigh what compiling needs.
PRETRAINED = flags.DEFINE_bool("pretrained", False, "Also distilgpt2; needs the examples extra.")


def uniform(low, high, *shape):
    return jax.random.uniform(jax.random.key(0), shape, minval=low, maxval=high)


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


def large_arrays():
    """The line is that of the `exp` in `softplus`."""
    line = softplus.__code__.co_firstlineno + 1
    yield planted.Case("Model", softplus, (uniform(-3, 30, SIZE),), None)
    yield planted.Case("Overflow", softplus, (uniform(-3, 100, SIZE),), line)


SUITES = {
    "a bfloat16 training step": planted.training_steps,
    "distilgpt2": planted.distilgpt2,
    "2^25 elements of a softplus": large_arrays,
}


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(suite):
    """Runs in a process of its own, as a peak of memory cannot be reset."""
    for dtype in "float32", "bfloat16":  # Loads the compiler and the rules.
        ops.audit(softplus, jnp.full(1, 100, dtype))
    base, ratios, memory = peak_bytes(), [], []
    for case in SUITES[suite]():
        arguments = jax.block_until_ready(jax.device_put(case.arguments))
        jax.clear_caches()
        began = time.perf_counter()
        program = jax.jit(case.fn).lower(*arguments).compile()
        jax.block_until_ready(program(*arguments))
        plain = time.perf_counter() - began
        jax.clear_caches()
        began = time.perf_counter()
        report = ops.audit(case.fn, *arguments)
        ratios.append(round((time.perf_counter() - began) / plain, 1))
        if next((finding.line for finding in report.findings), None) != case.line:
            raise SystemExit(f"{suite}, {case.label}: the first line is not {case.line}:\n{report}")
        if case.line is None:
            report.assert_sound()
        sizes = program.memory_analysis()
        own = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        memory.append(round((peak_bytes() - base) / own))
        del report
    sound, *faulty = ratios
    times = {"sound": sound, "median": float(np.median(faulty)), "worst": max(faulty)}
    return {"label": suite, "bugs": len(faulty), **times, "memory": [memory[0], memory[-1]]}


def measure_all():
    for suite in SUITES:
        if suite != "distilgpt2" or PRETRAINED.value:
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(row := pool.submit(measure, suite).result(), flush=True)
            yield row


if __name__ == "__main__":
    timing.run(measure_all)
