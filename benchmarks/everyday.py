"""Programs of the kinds that people run every day, written as a user would write them.

Each function returns a program with its arguments.
"""

import jax
import jax.numpy as jnp
import numpy as np


def _normal(seed, *shape, scale=1.0, dtype=np.float32):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def _squared_distances(a, b):
    return (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T


def option_price():
    """Monte Carlo for an Asian call, on 65,536 paths of 64 steps."""

    def price(key, volatility):
        steps = volatility * jax.random.normal(key, (2**16, 64)) / 8 - volatility**2 / 128
        paths = 100 * jnp.exp(jnp.cumsum(steps, 1))
        return jnp.maximum(paths.mean(1) - 100, 0).mean()

    return price, (jax.random.key(0), np.float32(0.2))


def metropolis():
    """Sixteen steps of 16,384 chains, in a banana-shaped density."""

    def log_density(x):
        return -(x[0] ** 2) / 2 - (x[1] - x[0] ** 2) ** 2

    def step(x, key):
        first, second = jax.random.split(key)
        proposal = x + 0.5 * jax.random.normal(first, x.shape)
        ratio = jnp.exp(log_density(proposal) - log_density(x))
        return jnp.where(jax.random.uniform(second, ratio.shape) < ratio, proposal, x), None

    def run(key, x):
        return jax.lax.scan(step, x, jax.random.split(key, 16))[0].mean(1)

    return run, (jax.random.key(0), _normal(0, 2, 2**14))


def token_sampling():
    """One token for each of 64 sequences, from a vocabulary of 32,000."""

    def sample(key, logits):
        return jax.random.categorical(key, logits / 0.8)

    return sample, (jax.random.key(0), _normal(0, 64, 32000, scale=3))


def dropout():
    def layer(key, x):
        return x + jnp.where(jax.random.bernoulli(key, 0.9, x.shape), jax.nn.relu(x) / 0.9, 0)

    return layer, (jax.random.key(0), _normal(0, 2048, 1024))


def kernel_regression():
    """Predictions at 4,000 points from 5,000, with a Gaussian kernel."""

    def predict(x, centres, weights):
        return jnp.exp(-_squared_distances(x, centres) / 16) @ weights

    return predict, (_normal(0, 4000, 8), _normal(1, 5000, 8), _normal(2, 5000))


def maximum_mean_discrepancy():
    def discrepancy(a, b):
        def mean(a, b):
            return jnp.exp(-_squared_distances(a, b) / 32).mean()

        return mean(a, a) + mean(b, b) - 2 * mean(a, b)

    return discrepancy, (_normal(0, 3000, 16), _normal(1, 3000, 16, scale=1.5))


def k_means():
    """One step, for 50,000 points and 256 centres."""

    def step(centres, x):
        nearest = _squared_distances(x, centres).argmin(1)
        counts = jnp.bincount(nearest, length=len(centres))
        return jax.ops.segment_sum(x, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

    return step, (_normal(0, 256, 16), _normal(1, 50_000, 16))


def _cross_entropy(weights, x, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ weights), labels[:, None], 1).mean()


def cross_entropy():
    """Over 16,384 classes."""
    labels = np.random.default_rng(0).integers(0, 2**14, 2000, np.int32)
    return _cross_entropy, (_normal(0, 64, 2**14, scale=0.1), _normal(1, 2000, 64), labels)


def cross_entropy_gradient():
    return jax.value_and_grad(_cross_entropy), cross_entropy()[1]


def _activations(seed=0):
    return _normal(seed, 2048, 1024, scale=2, dtype=jnp.bfloat16)


def mish_bfloat16():
    return jax.nn.mish, (_activations(),)


def soft_cap_bfloat16():
    return lambda logits: 30 * jnp.tanh(logits / 30), (_activations(),)


def snake_backward_bfloat16():
    def backward(x, cotangent):
        return jax.vjp(lambda x: x + jnp.sin(x) ** 2, x)[1](cotangent)

    return backward, (_activations(), _activations(1))


PROGRAMS = {
    build.__name__: build
    for build in (
        option_price,
        metropolis,
        token_sampling,
        dropout,
        kernel_regression,
        maximum_mean_discrepancy,
        k_means,
        cross_entropy,
        cross_entropy_gradient,
        mish_bfloat16,
        soft_cap_bfloat16,
        snake_backward_bfloat16,
    )
}
