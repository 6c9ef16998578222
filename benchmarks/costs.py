"""What one way of calling costs relative to another: python -m benchmarks.costs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import timing
from examples import fourier_sum
from jax_ascend_ops._testing.sweeps import contract

SOC = "Ascend910B1"
MIB = 2**20


def uniform(power, dtype="float32", seed=0):
    return np.random.default_rng(seed).uniform(-80, 80, 2**power).astype(jnp.dtype(dtype))


def pairs():
    """A label, what is timed, and what it is compared with."""
    power = 20 if jax.default_backend() == "cpu" else 26
    x, on = jnp.asarray(uniform(power)), timing.compiled
    cos, sincos, copy = on(ops.cos, x), on(ops.sincos, x), on(jnp.negative, x)
    yield "sincos / cos", sincos, cos
    yield "sincos_product / sincos", on(ops.sincos_product, x, uniform(power, seed=1)), sincos
    frequencies = 10000.0 ** -np.linspace(0, 1, 64)[None, :]
    positions = np.arange(2**power // 64, dtype=np.int32)[:, None]
    table = on(lambda n: ops.sincos_product(n, frequencies), positions)
    yield "sincos_product of positions and float64 frequencies / sincos", table, sincos
    for operator in (ops.cos, ops.cosh):
        name, default = operator.__name__, on(operator, x)
        portable = on(functools.partial(operator, mode="portable"), x)
        through_float64 = on(contract.kernel_of(name, "high_precision", "cpu"), x)
        yield f"portable {name} / the CPU's default kernel", portable, through_float64
        for dtype in ("float16", "bfloat16"):
            yield f"{dtype} {name} / float32", on(operator, uniform(power, dtype)), default
    yield "square / copy", on(ops.square, x), copy
    yield "trunc / copy", on(ops.trunc, x), copy

    for small in (jnp.asarray(uniform(power)) for power in (3, 6, 12)):
        eager = [timing.Candidate(functools.partial(f, small)) for f in (ops.cos, jnp.cos)]
        yield f"eager cos of {small.size} elements / jnp's", *eager
    for name in ("cos", "cosh"):
        compiles = (functools.partial(compile_afresh, getattr(m, name), x) for m in (ops, jnp))
        yield f"compiling {name} / jnp's", *(timing.Candidate(f, lambda _: None) for f in compiles)

    x = jnp.asarray(uniform(22))
    fused = on(ops.cos, x)
    yield "cos with soc on 2^22 / fused", on(functools.partial(ops.cos, soc=SOC), x), fused
    blockwise = ops.blockwise(ops.cos, ops.tiling.plan("cos", x.size, x.dtype, SOC))
    yield "blockwise(cos) on 2^22 / fused", on(blockwise, x), fused


def compile_afresh(function, x):
    jax.clear_caches()
    jax.jit(function).lower(x).compile()


def measure_all():
    print("Ratios of time, as median (quartiles), and the first one's temporaries.")
    for label, first, second in pairs():
        times = timing.race({"first": first, "second": second})
        cost, temporaries = timing.ratio(times["first"], times["second"]), first.temporary_bytes
        memory = "" if temporaries is None else f"{temporaries / MIB:8.1f} MiB"
        print(f"{label:62}{timing.show(cost)}{memory}", flush=True)
        yield {"label": label, "cost": cost, "temporary_bytes": temporaries}

    gradient = jax.grad(fourier_sum.power, argnums=(0, 1, 2))
    for kind, function in (("value", fourier_sum.fourier_sum), ("gradient", gradient)):
        label = f"blockwise Fourier sum, {kind}"
        temporaries = timing.compiled(function, *fourier_sum.inputs()).temporary_bytes
        print(f"{label:78}{temporaries / MIB:8.1f} MiB")
        yield {"label": label, "cost": None, "temporary_bytes": temporaries}


if __name__ == "__main__":
    timing.run(measure_all)
