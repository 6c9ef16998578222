"""Four operators on real input, under jit, vmap and grad, beside jnp: `make demo`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import timing
from jax_ascend_ops import testing

SIZE = 2**20
RNG = np.random.default_rng(0)


def compare(label, ours, theirs, x, exact):
    """Prints both libraries' largest error, and how many times faster ours is."""
    candidates = {"ours": timing.compiled(ours, x), "jnp": timing.compiled(theirs, x)}
    times = timing.race(candidates, rounds=5)
    errors = []
    for candidate in candidates.values():
        y = np.asarray(candidate.start())
        if y.dtype.kind == "f":
            errors.append(f"{testing.ulp_error(y, exact).max():.2f}")
        else:
            errors.append("exact" if np.array_equal(y, exact) else "wrong")
    speed = timing.ratio(times["jnp"], times["ours"])["median"]
    print(f"{label:48}{errors[0]:>7}{errors[1]:>7}{speed:13.1f}", flush=True)


def slope(function):
    return jax.vmap(jax.grad(function))


def main():
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"{'':48}{'error in ULP':>14}{'times faster':>15}\n{'':48}{'ours':>7}{'jnp':>7}")

    frequencies = (10000.0 ** -np.linspace(0, 1, 64, endpoint=False)).astype(np.float32)
    angles = np.outer(np.arange(131_072, dtype=np.float32), frequencies)
    exact = np.cos(angles.astype(float))
    label = "vmap(cos), rotary table for 131,072 positions"
    compare(label, jax.vmap(ops.cos), jax.vmap(jnp.cos), angles, exact)
    on_chip = functools.partial(ops.cos, soc="Ascend910B1")
    compare("  in the 48 blocks of soc='Ascend910B1'", on_chip, jnp.cos, angles, exact)

    x = (3e38 ** RNG.random(SIZE)).astype(np.float32)
    compare("cos, arguments up to 3e38", ops.cos, jnp.cos, x, np.cos(x.astype(float)))
    compare("  its grad", slope(ops.cos), slope(jnp.cos), x, -np.sin(x.astype(float)))

    x = np.linspace(-1, 1, SIZE, dtype=np.float32) * np.float32(89.41598)
    compare("cosh, to the edge of overflow", ops.cosh, jnp.cosh, x, np.cosh(x.astype(float)))
    compare("  its grad", slope(ops.cosh), slope(jnp.cosh), x, np.sinh(x.astype(float)))
    compare("trunc", ops.trunc, jnp.trunc, x, np.trunc(x))

    n = RNG.integers(-(2**31), 2**31, SIZE, dtype=np.int32)
    compare("square of int32, wrapping", ops.square, jnp.square, n, n * n)


if __name__ == "__main__":
    main()
