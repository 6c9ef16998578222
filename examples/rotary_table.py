"""A rotary table's error against position, two ways: python -m examples.rotary_table."""

import jax
import jax.numpy as jnp
import matplotlib.figure
import numpy as np
from absl import app, flags, logging

import jax_ascend_ops as ops

POSITIONS = flags.DEFINE_integer("positions", 2**20, "The table's length.", lower_bound=2)
OUTPUT = flags.DEFINE_string("output", "rotary_table.png", "Where to save the plot.")

# float64 NumPy values, closed over below. Passed as an argument, `jit` would round them to float32.
FREQUENCIES = 10000.0 ** -np.linspace(0, 1, 32, endpoint=False)[None, :]


@jax.jit
def exact_table(positions):
    return ops.sincos_product(positions[:, None], FREQUENCIES)


@jax.jit
def usual_table(positions):
    angles = positions[:, None].astype(jnp.float32) * FREQUENCIES.astype(np.float32)
    return jnp.sin(angles), jnp.cos(angles)


def main(_):
    logging.set_verbosity(logging.WARNING)
    positions = np.arange(POSITIONS.value, dtype=np.int32)
    angles = positions[:, None] * FREQUENCIES  # In float64, good to 1e-10 at 2^20 positions.
    truth = np.sin(angles), np.cos(angles)
    starts = np.unique(np.geomspace(1, positions[-1], 200).astype(int))

    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    tables = {"jnp.sin(a * b), jnp.cos(a * b)": usual_table, "sincos_product(a, b)": exact_table}
    for label, table in tables.items():
        pairs = zip(table(positions), truth, strict=True)
        error = np.maximum(*(np.abs(np.asarray(got) - true).max(axis=1) for got, true in pairs))
        axes.loglog(starts, np.maximum.reduceat(error, starts), label=label)
        print(f"{label}: largest error {error.max():.1e}")
    axes.set(xlabel="position", ylabel="largest absolute error")
    axes.legend()
    figure.savefig(OUTPUT.value)
    print(f"saved {OUTPUT.value}")


if __name__ == "__main__":
    app.run(main)
