"""What running a plan costs in time and temporaries: `python -m benchmarks.blocks`.

XLA spreads a fused call over the CPU's cores but runs a loop on one, so the ratios depend on
the number of cores. `taskset -c 0` in front of the command shows the loops' own overhead.
"""

import functools
import math
import time

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from examples import fourier_sum

SIZE = 2**22
SOC = "Ascend910B1"
ROUNDS = 30
MIB = 2**20


def compare_with_fused() -> None:
    x = jnp.asarray(np.random.default_rng(0).uniform(-80, 80, SIZE), jnp.float32)
    candidates = {
        "fused": ops.cos,
        "soc=": functools.partial(ops.cos, soc=SOC),
        "blockwise": ops.blockwise(ops.cos, ops.tiling.plan("cos", SIZE, x.dtype, SOC)),
    }
    # Each result reuses the last one's buffer, so that no page faults are timed.
    programs = {
        name: jax.jit(lambda x, _, fn=fn: fn(x), donate_argnums=1, keep_unused=True)
        .lower(x, x)
        .compile()
        for name, fn in candidates.items()
    }
    best = dict.fromkeys(programs, math.inf)
    result = jnp.zeros_like(x)
    for _ in range(ROUNDS):
        for name, program in programs.items():
            start = time.perf_counter()
            result = program(x, result).block_until_ready()
            best[name] = min(best[name], time.perf_counter() - start)

    print(f"cos of {SIZE} float32 on {SOC}; targets for soc=: 1.5 ×, {x.nbytes // MIB} MiB")
    for name, program in programs.items():
        print(
            f"  {name:<10}{best[name] / SIZE * 1e9:6.2f} ns per element"
            f"{best[name] / best['fused']:6.2f} ×{temporaries(program):8.2f} MiB"
        )


def measure_fourier_sum() -> None:
    args = fourier_sum.inputs()
    print(f"Fourier sum, {fourier_sum.POINTS} × {fourier_sum.FREQUENCIES}; target: 128 MiB")
    gradient = jax.grad(fourier_sum.power, argnums=(0, 1, 2))
    for name, fn in (("value", fourier_sum.fourier_sum), ("gradient", gradient)):
        print(f"  {name:<10}{temporaries(jax.jit(fn).lower(*args).compile()):6.2f} MiB")


def temporaries(program: jax.stages.Compiled) -> float:
    return program.memory_analysis().temp_size_in_bytes / MIB


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    compare_with_fused()
    measure_fourier_sum()
