"""Everyday failures under `stabilize`, and what a cure costs: python -m benchmarks.cures."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import exp, log, sqrt, where
from jax.scipy import stats

import jax_ascend_ops as ops
from benchmarks import programs, timing

WRAPPERS = {
    "JAX": lambda fn: fn,
    "`stabilize`": ops.stabilize,
    "`wide=True`": functools.partial(ops.stabilize, wide=True),
}


class Failure(NamedTuple):
    """A function to a scalar, an argument, and by hand the exact value or the first slope."""

    label: str
    fn: object
    x: object
    exact: float
    slope: bool = False
    dtype: str = "float32"

    def wrapped(self, wrapper):
        fn = wrapper(self.fn)
        return jax.grad(fn) if self.slope else fn

    def argument(self):
        return np.asarray(self.x, jnp.dtype(self.dtype))

    def answer(self, wrapper):
        return float(jax.jit(self.wrapped(wrapper))(self.argument()).ravel()[0])


def distances(points):
    squares = ((points[:, None] - points[None]) ** 2).sum(-1)
    return where(np.eye(len(points), dtype=bool), 0, sqrt(squares)).sum()


def attention(scores):
    allowed = np.array([[False, False], [True, True]])
    shares = jax.nn.softmax(where(allowed, scores[0] * scores, -jnp.inf) + scores[0, 0])
    return where(allowed.any(1, keepdims=True), shares, 0)[:, 0].sum()


def missing(weight):
    target = np.float32([3, np.nan])
    return where(jnp.isnan(target), 0, (weight - target) ** 2).sum()


def entropy(logits):
    p = jax.nn.softmax(logits)
    return -(p * log(p)).sum()


def by_a_product(pair):
    a, b = pair
    return a @ a + b @ b - 2 * a @ b


def determinant(x):
    return jnp.linalg.slogdet(exp(-((x[:, None] - x[None]) ** 2) * 2.0**-14))[1]


FAILURES = [
    Failure(
        "slope of `where(x > 0, sqrt(x), x / 4)` at -4",
        lambda x: where(x > 0, sqrt(x), x / 4),
        -4,
        0.25,
        True,
    ),
    Failure("slope of distances with the diagonal masked", distances, [[0, 0], [3, 4]], -1.2, True),
    Failure("slope of attention with a row wholly masked", attention, [[1, 1], [2, 2]], 0.5, True),
    Failure("slope of a squared error with a target missing", missing, 1, -4, True),
    Failure("slope of `linalg.norm` at 0", jnp.linalg.norm, [0, 0], 0, True),
    Failure("`linalg.norm` of (3e-25, 4e-25)", jnp.linalg.norm, [3e-25, 4e-25], 5e-25),
    Failure(
        "`linalg.norm` of (300, 400) in float16", jnp.linalg.norm, [300, 400], 500, dtype="float16"
    ),
    Failure(
        "`mean(x * x) - mean(x)**2` of 10000 ± 1",
        lambda x: (x * x).mean() - x.mean() ** 2,
        [9999, 10001] * 4,
        1,
    ),
    Failure(
        "entropy of logits (0, 1, -inf)",
        entropy,
        [0, 1, -np.inf],
        math.log1p(math.e) - 1 / (1 + 1 / math.e),
    ),
    Failure(
        "slope of a bfloat16 row that is read 2048 times",
        lambda x: x[np.zeros(2048, int)].sum(),
        [[1] * 8] * 64,
        2048,
        True,
        "bfloat16",
    ),
    Failure("`log(1 - sigmoid(x))` at 20", lambda x: log(1 - jax.nn.sigmoid(x)), 20, -20),
    Failure("`tanh` from `exp`, at 100", lambda x: (exp(x) - exp(-x)) / (exp(x) + exp(-x)), 100, 1),
    Failure(
        "`log(x + sqrt(x * x + 1))` at -1e4",
        lambda x: log(x + sqrt(x * x + 1)),
        -1e4,
        -math.asinh(1e4),
    ),
    Failure("`sqrt(x + 1) - sqrt(x)` at 1e8", lambda x: sqrt(x + 1) - sqrt(x), 1e8, 5e-5),
    Failure("`(1 + x)**1e8` at 1e-8", lambda x: (1 + x) ** 1e8, 1e-8, math.e),
    Failure(
        "`poisson.logpmf(1e6, 1e6)`",
        lambda x: stats.poisson.logpmf(x, x),
        1e6,
        -math.log(2e6 * math.pi) / 2,
    ),
    Failure(
        "a squared distance by matrix products",
        by_a_product,
        [[1000.25, 2000.5], [1000.5, 2000.5]],
        0.0625,
    ),
    Failure("`x - sin(x)` at 1e-4", lambda x: x - jnp.sin(x), 1e-4, 1e-12 / 6),
    Failure(
        "the log-determinant of a smooth kernel matrix",
        determinant,
        [0, 1, 2],
        math.log(16 * 2.0**-42),
    ),
]


def failures():
    for each in FAILURES:
        x = each.argument()
        batch = jnp.asarray(np.broadcast_to(x, (2**18 // max(x.size, 1), *x.shape)))
        runs = {k: timing.compiled(jax.vmap(each.wrapped(w)), batch) for k, w in WRAPPERS.items()}
        times = timing.race(runs)
        plain = times.pop("JAX")
        yield {
            "label": each.label,
            "exact": each.exact,
            "values": {name: repr(each.answer(wrapper)) for name, wrapper in WRAPPERS.items()},
            "cost": {name: timing.ratio(seconds, plain) for name, seconds in times.items()},
        }


def whole_programs():
    """A label, a function of a wrapper that gives the program, and its arguments."""
    for name in "siren", "fourier_sum", "kuramoto":
        program, arguments = programs.PROGRAMS[name](1)

        def loss(*arguments, program=program):
            return (program(jnp, *arguments) ** 2).sum()

        yield name.replace("_", " "), lambda w, f=loss: jax.value_and_grad(w(f)), arguments
    for name, (_, build) in programs.LIBRARY_PROGRAMS.items():
        yield name.replace("_", " "), lambda w, build=build: build(1, w)[0], build(1)[1]


def widths():
    for label, under, arguments in whole_programs():
        arguments = jax.device_put(arguments)
        runs = {k: timing.compiled(under(WRAPPERS[k]), *arguments) for k in ("JAX", "`wide=True`")}
        with jax.enable_x64(True):
            doubles = jax.tree.map(lambda x: x.astype(float) if x.dtype == "f4" else x, arguments)
            runs["x64"] = timing.compiled(under(WRAPPERS["JAX"]), *doubles)
        runs["x64"].start = jax.enable_x64(True)(runs["x64"].start)
        times = timing.race(runs)
        peers = {"x64": times["x64"], "float32": times["JAX"]}
        yield {
            "label": label,
            "cost": {k: timing.ratio(times["`wide=True`"], t) for k, t in peers.items()},
        }


def measure_all():
    for row in (row for rows in (failures, widths) for row in rows()):
        costs = (f"{name} {timing.show(cost)}" for name, cost in row["cost"].items())
        print(f"{row['label']:52}", *row.get("values", {}).values(), *costs, flush=True)
        yield row


if __name__ == "__main__":
    timing.run(measure_all)
