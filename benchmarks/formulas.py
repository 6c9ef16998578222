"""Times `stabilize` beside plain JAX and the typed call: python -m benchmarks.formulas."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import programs, timing


def cross_entropy(x, label):
    return jnp.maximum(x, 0) - x * label + jnp.log1p(jnp.exp(-abs(x)))


# Each formula as it is written, and as our operator is typed, if there is one.
FORMULAS = {
    "gelu(a) * b": (lambda a, b: jax.nn.gelu(a) * b, lambda a, b: ops.gelu(a) * b),
    "silu(a) * b": (lambda a, b: jax.nn.silu(a) * b, lambda a, b: ops.silu(a) * b),
    "log(1 + exp(a))": (lambda a, _: jnp.log(1 + jnp.exp(a)), lambda a, _: ops.softplus(a)),
    "sin(pi * a)": (lambda a, _: jnp.sin(jnp.pi * a), lambda a, _: ops.sinpi(a)),
    "1 - cos(a)": (lambda a, _: 1 - jnp.cos(a), None),
    "cross-entropy": (cross_entropy, None),
    "logsumexp(a, 1)": (lambda a, _: jax.nn.logsumexp(a, 1), None),
    "softmax(a)": (lambda a, _: jax.nn.softmax(a), None),
    "log_softmax(a)": (lambda a, _: jax.nn.log_softmax(a), None),
}


def single_formulas(dtype):
    """A label, the functions to race, and their arguments."""
    shape = (2**10 if jax.default_backend() == "cpu" else 2**13,) * 2
    rng = np.random.default_rng(0)
    operands = [x.astype(jnp.dtype(dtype)) for x in (rng.normal(0, 2, shape), rng.random(shape))]
    for label, (written, typed) in FORMULAS.items():
        functions = {"stabilize": ops.stabilize(written), "plain": written, "typed": typed}
        yield f"`{label}`, {dtype}", {k: f for k, f in functions.items() if f}, operands


def cases():
    yield from single_formulas("bfloat16")
    yield from single_formulas("float32")
    for name, (kind, build) in programs.LIBRARY_PROGRAMS.items():
        (plain, arguments), (stable, _) = build(1), build(1, ops.stabilize)
        yield f"{name.replace('_', ' ')}, {kind}", {"stabilize": stable, "plain": plain}, arguments


def measure_all():
    print("How many times faster `stabilize` is, as median (quartiles).")
    for label, functions, arguments in cases():
        arguments = jax.device_put(arguments)
        times = timing.race({name: timing.compiled(f, *arguments) for name, f in functions.items()})
        ours = times.pop("stabilize")
        ratios = {peer: timing.ratio(seconds, ours) for peer, seconds in times.items()}
        print(
            f"{label:42}", *(f"{peer} {timing.show(r)}" for peer, r in ratios.items()), flush=True
        )
        yield {"label": label, "times_faster": ratios}


if __name__ == "__main__":
    timing.run(measure_all)
