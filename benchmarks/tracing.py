"""What a wrapped function costs with no `jit` outside it: python -m benchmarks.tracing."""

import functools
import warnings

import jax
import jax.numpy as jnp

import jax_ascend_ops as ops
from benchmarks import programs, timing


def network(activation):
    def loss(layers, x):
        for weights in layers:
            x = activation(x @ weights)
        return jnp.log(1 + jnp.exp(x)).mean()

    return loss, ([jnp.full((32, 32), 0.03)] * 6, jnp.ones((8, 32)))


def cases():
    """A label, what stands outside the wrapper, a function and its arguments."""
    yield "one formula", lambda f: f, lambda x: jnp.log(1 + jnp.exp(x)).sum(), [jnp.ones(8)]
    yield "network", lambda f: f, *network(jax.nn.relu)
    yield "network, gradient", jax.grad, *network(jnp.tanh)
    yield "network with `relu`'s rule, gradient", jax.grad, *network(jax.nn.relu)
    yield "transformer, training step", lambda f: f, *programs.transformer(0.25)


def traced_afresh(outside, fn, arguments):
    jax.make_jaxpr(outside(lambda *xs: fn(*xs)))(*arguments)


def measure_all():
    print("The time beyond the jitted run, over that of make_jaxpr.")
    warnings.filterwarnings("ignore", ".* traced again and again")
    for label, outside, fn, arguments in cases():
        arguments, wrapped = jax.device_put(arguments), outside(ops.stabilize(fn))
        runs = {
            "tracing": functools.partial(traced_afresh, outside, fn, arguments),
            "eager": functools.partial(wrapped, *arguments),
            "jitted": functools.partial(jax.jit(wrapped), *arguments),
        }
        times = timing.race({name: timing.Candidate(run) for name, run in runs.items()})
        cost = timing.ratio(times["eager"] - times["jitted"], times["tracing"])
        print(f"{label:42}{timing.show(cost)}", flush=True)
        yield {"label": label, "cost": cost}


if __name__ == "__main__":
    timing.run(measure_all)
