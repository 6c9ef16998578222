"""A direct Fourier sum and its gradient in bounded memory: `python -m examples.fourier_sum`.

At 2^18 points and 1024 frequencies, the table of phases alone is 1 GiB. `blockwise` builds it
512 points at a time, in the backward pass too.
"""

import jax
import jax.numpy as jnp

import jax_ascend_ops as ops

POINTS = 2**18
FREQUENCIES = 1024
TILE_SIZE = 512


def fourier_sum(amplitudes: jax.Array, frequencies: jax.Array, times: jax.Array) -> jax.Array:
    """Σₖ amplitudes[k] · cos(frequencies[k] · t), for each t in `times`."""

    def on_tile(t: jax.Array) -> jax.Array:
        return ops.cos(jnp.outer(t, frequencies)) @ amplitudes

    return ops.blockwise(on_tile, tile_size=TILE_SIZE)(times)


def power(amplitudes: jax.Array, frequencies: jax.Array, times: jax.Array) -> jax.Array:
    return jnp.mean(fourier_sum(amplitudes, frequencies, times) ** 2)


def inputs(points: int = POINTS) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One period of a triangle wave that swings between -1 and 1, so that its power is 1/3."""
    frequencies = jnp.arange(1, 2 * FREQUENCIES, 2, dtype=jnp.float32)
    amplitudes = 8 / (jnp.pi * frequencies) ** 2
    return amplitudes, frequencies, jnp.linspace(0, 2 * jnp.pi, points, endpoint=False)


def main() -> None:
    args = inputs()
    value = jax.jit(fourier_sum).lower(*args).compile()
    gradient = jax.jit(jax.grad(power, argnums=(0, 1, 2))).lower(*args).compile()

    error = jnp.abs(value(*args) - (2 * jnp.abs(args[2] / jnp.pi - 1) - 1)).max()
    print(f"largest distance from the triangle wave: {error:.1e}")
    # By Parseval, the power is Σ amplitude² / 2, so its gradient is the amplitudes.
    error = jnp.abs(gradient(*args)[0] - args[0]).max()
    print(f"largest error in the amplitudes' gradient: {error:.1e}")

    print(f"one whole intermediate: {POINTS * FREQUENCIES * 4 / 2**20:.0f} MiB")
    for name, program in (("value", value), ("gradient", gradient)):
        temporaries = program.memory_analysis().temp_size_in_bytes
        print(f"temporaries of the {name}: {temporaries / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
