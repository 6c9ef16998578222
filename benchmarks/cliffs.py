"""Long programs and awkward shapes, where speed can collapse: python -m benchmarks.cliffs."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import timing

# Without this, the longest series exhausts the memory on some processors: see docs/performance.md.
WHOLE_REGIONS = "--xla_backend_extra_options=-dag-maps-huge-region=1000000"


def chain(calls, m, x):
    for _ in range(calls):
        x = m.sin(x)
    return x


def series(calls, m, x):
    return sum(m.sin(k * x) / k for k in range(1, calls + 1))


def steps(calls, m, x):
    def end(x):
        for _ in range(calls):
            x = x + 0.1 * m.sin(x)
        return jnp.sum(x * x)

    return jax.grad(end)(x)


def coupled(calls, m, x):
    def end(x, p):
        for _ in range(calls):
            p = p + 0.3 * m.sin(x)
            x = x + p
        return jnp.sum(x * p)

    return jax.grad(end, (0, 1))(x, 0.5 * x)


def pairs(calls, m, x):
    for _ in range(calls):
        sine, cosine = m.sincos(x) if m is ops else (jnp.sin(x), jnp.cos(x))
        x = x + sine * cosine
    return x


def uniform(*shape):
    return np.random.default_rng(0).uniform(-100, 100, shape).astype(np.float32)


def cases():
    """A label, the number of calls, a program of a library and an array, and that array."""
    for program, label, counts in (
        (chain, "chain of {} sines", (8, 256)),
        (series, "Fourier series of {} terms", (8, 256)),
        (steps, "gradient of {} unrolled steps", (40, 100)),
        (coupled, "gradient of {} coupled steps", (48,)),
        (pairs, "{} steps with sincos", (100,)),
    ):
        for calls in counts:
            yield label.format(calls), calls, functools.partial(program, calls), uniform(2**16)
    yield "argmax of cos", 1, lambda m, x: jnp.argmax(m.cos(x)), uniform(2**20)
    for shape in ((1000,), (2**20,), (1000003,), (333333, 3), (2**18, 3)):
        yield f"cos of shape {shape}", 1, lambda m, x: m.cos(x), uniform(*shape)
    constant = uniform(10**7)
    yield "cos of a constant of 1e7", 1, lambda m, x: x + m.cos(constant), constant


def measure_all():
    print("Times faster than jnp, time for each call and element, and compile time: ours / jnp's.")
    for label, calls, program, x in cases():
        x = jnp.asarray(x)
        ours, peer = (timing.compiled(functools.partial(program, m), x) for m in (ops, jnp))
        times = timing.race({"ours": ours, "jnp": peer})
        row = {
            "label": label,
            "times_faster": timing.ratio(times["jnp"], times["ours"]),
            "ns": float(f"{np.median(times['ours']) / calls / x.size * 1e9:.3g}"),
            "compile_ms": [round(c.compile_seconds * 1e3) for c in (ours, peer)],
        }
        print(
            f"{label:36}{timing.show(row['times_faster'])}{row['ns']:8.3g} ns",
            "  {}/{} ms".format(*row["compile_ms"]),
            flush=True,
        )
        yield row


if __name__ == "__main__":
    if jax.__version_info__ < (0, 11):
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {WHOLE_REGIONS}"
    timing.run(measure_all)
