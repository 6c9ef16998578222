"""What each pass that steers XLA adds to `substitute`: python -m benchmarks.passes."""

import functools

import jax
import jax.numpy as jnp

from benchmarks import cliffs, everyday, programs, timing
from jax_ascend_ops._programs.calling import wrapping
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Policy


def workload(build, gradient=False):
    program, arguments = build(1)
    return functools.partial(programs.gradient_of(program) if gradient else program, jnp), arguments


def both(x):
    return jnp.sin(x), jnp.cos(x)


def density(x):
    return jnp.exp(-((x[:, None] - x) ** 2)).sum(1)


def dropout(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def cases():
    """For each pass, programs that it is meant for: a label, a function and its arguments."""
    x = cliffs.uniform(2**20)
    square = x.reshape(1024, 1024).astype(jnp.bfloat16)
    return {
        "share_operands": [
            ("sine and cosine", both, [x]),
            ("fourier sum, value", *workload(programs.fourier_sum)),
        ],
        "flatten_short_rows": [("sine and cosine, rows of 3", both, [x[4:].reshape(-1, 3)])],
        "fuse_sums": [
            ("fourier sum, value", *workload(programs.fourier_sum)),
            ("fourier sum, gradient", *workload(programs.fourier_sum, gradient=True)),
        ],
        "cut_loops": [
            ("chain of 64 sines", functools.partial(cliffs.chain, 64, jnp), [x[: 2**16]]),
            ("argmax of cos, rows of 32", lambda x: jnp.cos(x).argmax(1), [x.reshape(-1, 32)]),
        ],
        "round_products": [
            ("softmax of a product", lambda x: jax.nn.softmax(x * 0.3), [x.reshape(-1, 1024)])
        ],
        "defer_reductions": [
            ("density of 8191 points", density, [x[:8191] / 50]),
            ("argmax of rows of 4096", lambda x: x.argmax(1), [x.reshape(-1, 4096)]),
        ],
        "defer_stretches": [("kernel regression", *everyday.kernel_regression())],
        "widen_products": [
            (f"bfloat16, {n} × 1024 × 1024", jnp.matmul, [square[:n], square]) for n in (1, 512)
        ],
        "fuse_draws": [
            ("random bits", lambda key: jax.random.bits(key, x.shape), [jax.random.key(0)]),
            ("dropout", dropout, [jax.random.key(0), x]),
            ("categorical", jax.random.categorical, [jax.random.key(0), x.reshape(-1, 4096)]),
        ],
    }


# These passes run only on request.
OPTIONS = {"defer_stretches": {"blocks": 2**20}, "widen_products": {"widens_products": True}}


def with_passes(passes, policy, fn):
    return wrapping.transformed(fn, lambda: Job(policy, passes))


def measure_all():
    print("Times faster with the pass, and the temporaries with it and without.")
    every, found = pipeline.passes(), cases()
    for each in filter(lambda each: each.__name__ in found, every):
        others = tuple(other for other in every if other is not each)
        policy = Policy(**OPTIONS.get(each.__name__, {}))
        for label, fn, arguments in found[each.__name__]:
            arguments = jax.device_put(arguments)
            pair = [
                timing.compiled(with_passes(p, policy, fn), *arguments) for p in (every, others)
            ]
            times = timing.race(dict(enumerate(pair)))
            row = {
                "pass": each.__name__,
                "label": label,
                "times_faster": timing.ratio(times[1], times[0]),
                "temporary_bytes": [candidate.temporary_bytes for candidate in pair],
            }
            memory = " / ".join(f"{size / 2**20:.1f}" for size in row["temporary_bytes"])
            print(f"{row['pass']:20}{label:28}{timing.show(row['times_faster'])}  {memory} MiB")
            yield row


if __name__ == "__main__":
    timing.run(measure_all)
