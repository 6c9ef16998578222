"""What the README claims, shown on this machine: `make demo`."""

import functools
import math
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import timing
from jax_ascend_ops import testing

SIZE = 2**20
RNG = np.random.default_rng(0)

# A formula `f`, its use in plain JAX, what to type in its place, and the exact value.
WRONG_ANSWERS = [
    (
        "jnp.where(x > 0, jnp.sqrt(x), x / 4)",
        "jax.grad(f)(-4.0)",
        "jax.grad(ops.stabilize(f))(-4.0)",
        0.25,
    ),
    ("jnp.linalg.norm(x)", "jax.grad(f)(0.0)", "jax.grad(ops.stabilize(f))(0.0)", 0),
    ("jnp.log(1 + jnp.exp(x))", "f(100.0)", "ops.stabilize(f)(100.0)", 100),
    ("jnp.tanh(x)", "jax.grad(f)(10.0)", "jax.grad(ops.tanh)(10.0)", math.cosh(10) ** -2),
    (
        "jnp.sum(x)",
        "f(jnp.array([1e30, 1, -1e30]))",
        "ops.reproducible(f)(jnp.array([1e30, 1, -1e30]))",
        1,
    ),
]


def answer(formula, expression):
    names = {"jax": jax, "jnp": jnp, "ops": ops}
    return f"{float(eval(expression, names | {'f': eval(f'lambda x: {formula}', names)})):.3g}"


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


def right_answers():
    for formula, plain, cure, exact in WRONG_ANSWERS:
        theirs, ours = answer(formula, plain), answer(formula, cure)
        print(f"{formula:38}{plain:31}{theirs:>4}   ours {ours:9} exact {exact:.3g}")

    def loss(logits):
        return -jnp.log(1 - jax.nn.sigmoid(logits)).mean()

    print(f"\n{ops.audit(loss, np.float32([-3, 0.5, 20]))}")


def speed():
    def gate(a, b):
        return jax.nn.gelu(a) * b

    a = RNG.normal(size=SIZE).astype(jnp.bfloat16)
    print(f"ops.tune of gelu(a) * b in bfloat16: {ops.tune(gate, a, a).report}")


def same_bits():
    x, weights = (RNG.normal(size=shape).astype(np.float32) for shape in ((64, 512), (512, 512)))
    print("The results that change when a row is run alone, and when a summed batch is shuffled:")
    for wrapper in jax.jit, ops.reproducible:
        model, moments = wrapper(lambda x: jnp.tanh(x @ weights / 20)), wrapper(lambda x: x.T @ x)
        alone, shuffled = model(x)[0] != model(x[0]), moments(x) != moments(RNG.permutation(x))
        print(f"  {wrapper.__name__:14}{np.mean(alone):4.0%}{np.mean(shuffled):6.0%}")


def ascend_kernel():
    with tempfile.TemporaryDirectory() as folder:

        def command(arguments):
            print(f"$ jax-ascend-ops {arguments}", flush=True)
            subprocess.run([sys.executable, "-m", "jax_ascend_ops", *arguments.split()], cwd=folder)

        x = np.linspace(-10, 10, 100_003, dtype=np.float32)
        np.save(f"{folder}/x.npy", x)
        np.save(f"{folder}/y.npy", np.where(np.arange(x.size) < 100_000, ops.cos(x), 0))
        command("check cos x.npy y.npy --soc=Ascend910B1")


def operators():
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
    compare("trunc", ops.trunc, jnp.trunc, x, np.trunc(x))

    n = RNG.integers(-(2**31), 2**31, SIZE, dtype=np.int32)
    compare("square of int32, wrapping", ops.square, jnp.square, n, n * n)


def main():
    print(
        f"jax {jax.__version__}, Python {sys.version.split()[0]}, on {jax.devices()[0].device_kind}"
    )
    parts = {
        "Right values and gradients": right_answers,
        "Speed": speed,
        "Single operators": operators,
        "The same bits": same_bits,
        "An Ascend kernel that drops its last three elements": ascend_kernel,
    }
    for title, part in parts.items():
        print(f"\n== {title}\n", flush=True)
        part()


if __name__ == "__main__":
    main()
