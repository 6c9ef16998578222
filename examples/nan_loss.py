"""A loss whose training turns to NaN, found and cured: python -m examples.nan_loss."""

import jax
import jax.numpy as jnp
import matplotlib.figure
import numpy as np
from absl import app, flags, logging

import jax_ascend_ops as ops

OUTPUT = flags.DEFINE_string("output", "nan_loss.png", "Where to save the plot.")
STEPS = 300

X = np.random.default_rng(0).normal(size=(256, 2)).astype(np.float32)
LABELS = (X[:, 0] > X[:, 1]).astype(np.float32)


def loss(weights):
    """Logistic regression, as the textbooks write it."""
    p = 1 / (1 + jnp.exp(-X @ weights))
    return -jnp.mean(LABELS * jnp.log(p) + (1 - LABELS) * jnp.log(1 - p))


def train(loss):
    """The weights and the loss at each step of gradient descent."""

    def step(weights, _):
        value, slope = jax.value_and_grad(loss)(weights)
        return weights - slope, (weights, value)

    return jax.lax.scan(step, jnp.zeros(2), length=STEPS)[1]


def main(_):
    logging.set_verbosity(logging.WARNING)
    weights, written = train(loss)
    failure = int(np.argmax(~np.isfinite(written)))
    print(f"As written, the loss is {written[failure]} at step {failure}. The audit says why:\n")
    print(ops.audit(loss, weights[failure]))

    _, stable = train(ops.stabilize(loss))
    print(f"\nUnder stabilize, the loss is {stable[-1]:.4f} at step {STEPS}.")

    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(stable, label="ops.stabilize(loss)")
    axes.semilogy(written, linestyle="--", linewidth=3, label="loss")
    axes.axvline(failure, color="black", linewidth=0.8)
    axes.annotate(" NaN from here on", (failure, 0.8), xycoords=("data", "axes fraction"))
    axes.set(xlabel="step", ylabel="cross-entropy")
    axes.legend()
    figure.savefig(OUTPUT.value)
    print(f"saved {OUTPUT.value}")


if __name__ == "__main__":
    app.run(main)
