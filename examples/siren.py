"""Fits a picture with a small SIREN, and draws the fit: python -m examples.siren."""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.figure
from absl import app, flags, logging

import jax_ascend_ops as ops

STEPS = flags.DEFINE_integer("steps", 400, "How many steps of Adam to take.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", "siren.png", "Where to save the picture.")

SIDE = 64
FREQUENCY = 30
WIDTHS = (2, 64, 64, 64, 1)


def picture(points):
    """A spiral whose rings crowd together towards the edge."""
    x, y = points.T
    return ops.cos(25 * (x * x + y * y) + 3 * jnp.arctan2(y, x)) * ops.tanh(6 * jnp.hypot(x, y))


def initial_layers(key):
    layers = []
    for i, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        reach = (6 / inputs) ** 0.5 / FREQUENCY if i else 1 / inputs
        values = jax.random.uniform(jax.random.fold_in(key, i), (inputs + 1, outputs))
        values = (2 * values - 1) * reach
        layers.append((values[:-1], values[-1:]))
    return layers


def network(layers, x):
    for weights, bias in layers[:-1]:
        x = ops.sin(FREQUENCY * (x @ weights + bias))
    weights, bias = layers[-1]
    return (x @ weights + bias)[:, 0]


def train(layers, points, target, steps):
    """The fitted layers, and the mean squared error before each step."""

    def step(state, count):
        layers, mean, spread = state
        loss, slope = jax.value_and_grad(lambda p: ops.square(network(p, points) - target).mean())(
            layers
        )
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slope)
        spread = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, spread, slope)
        rate = 5e-4 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        layers = jax.tree.map(lambda p, m, s: p - rate * m / (s**0.5 + 1e-8), layers, mean, spread)
        return (layers, mean, spread), loss

    zeros = jax.tree.map(jnp.zeros_like, layers)
    (layers, _, _), losses = jax.lax.scan(step, (layers, zeros, zeros), jnp.arange(1.0, steps + 1))
    return layers, losses


def main(_):
    logging.set_verbosity(logging.WARNING)
    axis = jnp.linspace(-1, 1, SIDE)
    points = jnp.stack(jnp.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    target = picture(points)
    layers, losses = train(initial_layers(jax.random.key(0)), points, target, STEPS.value)

    figure = matplotlib.figure.Figure(figsize=(10, 3.3), layout="constrained")
    *panels, curve = figure.subplots(1, 3)
    images = {"target": target, "fit": network(layers, points)}
    for panel, (title, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image.reshape(SIDE, SIDE), vmin=-1, vmax=1)
        panel.set(title=title, xticks=[], yticks=[])
    curve.semilogy(losses)
    curve.set(title="mean squared error", xlabel="step")
    figure.savefig(OUTPUT.value)
    print(f"mean squared error {losses[-1]:.2e}; saved {OUTPUT.value}")


if __name__ == "__main__":
    app.run(main)
