"""What `audit` costs beside the program itself, on a CPU: python -m benchmarks.audits."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import programs, timing

SIZE = 2**25  # So that the arrays outweigh what compiling needs.


def uniform(low, high, *shape):
    return jax.random.uniform(jax.random.key(0), shape, minval=low, maxval=high)


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


def network(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return jnp.mean(softplus(40 * x.sum(1)))


def layers(scale):
    return list(uniform(-scale, scale, 3, 512, 512)), uniform(-1, 1, SIZE // 1024, 512)


CASES = {
    "elementwise, sound": lambda: (softplus, (uniform(-3, 30, SIZE),)),
    "elementwise, a tenth overflows": lambda: (softplus, (uniform(-3, 100, SIZE),)),
    "network's loss, sound": lambda: (network, layers(0.01)),
    "network's loss, overflows": lambda: (network, layers(0.1)),
    "network's gradient, overflows": lambda: (jax.grad(network), layers(0.1)),
    "transformer's training step, sound": lambda: programs.transformer(32),
}


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def covered(spans):
    """The length of the union of these intervals."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
    return total


def measure(label, rounds):
    """Runs in a process of its own, as a peak of memory cannot be reset."""
    ops.audit(softplus, np.float32([100]))  # Loads the compiler.
    base, spans = peak_bytes(), []
    fn, arguments = CASES[label]()
    arguments = jax.device_put(arguments)
    program = jax.jit(fn).lower(*arguments).compile()
    sizes = program.memory_analysis()
    own = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    plain = timing.Candidate(lambda: program(*arguments))
    seconds = np.median([plain.seconds(1) for _ in range(rounds)])

    jax.monitoring.register_event_time_span_listener(lambda _, *span, **__: spans.append(span))
    began = time.perf_counter()
    findings = ops.audit(fn, *arguments).findings
    running = time.perf_counter() - began - covered(spans)
    if bool(findings) == label.endswith("sound"):
        raise SystemExit(f"{label}: the findings are {findings}")
    return {
        "label": label,
        "time": round(running / seconds, 1),
        "memory": round((peak_bytes() - base) / own, 1),
        "compile_s": round(covered(spans), 1),
    }


def measure_all():
    print(
        "Time beyond compiling and peak memory, as multiples of the program's; seconds compiling."
    )
    for label in CASES:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            row = pool.submit(measure, label, timing.ROUNDS.value).result()
        print("{label:38}{time:8}{memory:8}{compile_s:8}".format(**row), flush=True)
        yield row


if __name__ == "__main__":
    timing.run(measure_all)
