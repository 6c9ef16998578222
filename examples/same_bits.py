"""Trains a small transformer to the same bits on any machine: python -m examples.same_bits.

It prints a digest of the weights, and fails if that is not the one below. The batch is spread over
all the devices that JAX finds.
"""

import hashlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jax_ascend_ops as ops

DIGEST = "2cd348db1d02d17b"
TRACE_DIGEST = "93f2a63643059d06"
STEPS, BATCH, LENGTH, WIDTH, HEADS, WORDS = 3, 8, 12, 32, 2, 50
SHAPES = {
    "words": (WORDS, WIDTH),
    "attention": (3, WIDTH, HEADS, WIDTH // HEADS),
    "mix": (WIDTH, WIDTH),
    "up": (WIDTH, 2 * WIDTH),
    "down": (2 * WIDTH, WIDTH),
}


def normalized(x):
    return x * ops.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5)


def log_softmax(x):
    """Written out, since releases of jax differentiate their own in different ways."""
    x = x - jax.lax.stop_gradient(x.max(-1, keepdims=True))
    return x - ops.log(ops.exp(x).sum(-1, keepdims=True))


def loss(weights, tokens, key):
    x = weights["words"][tokens[:, :-1]]
    heads = jnp.einsum("btd,sdhe->sbhte", normalized(x), weights["attention"])
    q, k, v = heads[0], heads[1], heads[2]
    scores = jnp.einsum("bhte,bhue->bhtu", q, k) / 4
    shares = ops.exp(log_softmax(jnp.where(np.tri(LENGTH, dtype=bool), scores, -1e9)))
    x += jnp.einsum("bhtu,bhue->bthe", shares, v).reshape(x.shape) @ weights["mix"]
    hidden = ops.gelu(normalized(x) @ weights["up"])
    x += jnp.where(jax.random.bernoulli(key, 0.9, hidden.shape), hidden / 0.9, 0) @ weights["down"]
    logits = log_softmax(normalized(x) @ weights["words"].T)
    return -jnp.take_along_axis(logits, tokens[:, 1:, None], -1).mean()


def train(tokens):
    """Adam from random weights, with dropout."""
    *keys, dropout = jax.random.split(jax.random.key(0), len(SHAPES) + 1)
    pairs = zip(SHAPES.items(), keys, strict=True)
    weights = {name: 0.2 * jax.random.normal(key, shape) for (name, shape), key in pairs}

    def step(state, count):
        weights, mean, square = state
        slopes = jax.grad(loss)(weights, tokens, jax.random.fold_in(dropout, count))
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slopes)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, slopes)
        rate = 0.01 * jnp.sqrt(1 - 0.999 ** count.astype("f4")) / (1 - 0.9 ** count.astype("f4"))
        weights = jax.tree.map(
            lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), weights, mean, square
        )
        return (weights, mean, square), None

    zeros = jax.tree.map(jnp.zeros_like, weights)
    return jax.lax.scan(step, (weights, zeros, zeros), jnp.arange(1, STEPS + 1))[0][0]


def digests():
    """That of the trained weights, and that of the traced program."""
    tokens = (np.arange(BATCH * (LENGTH + 1), dtype=np.int32) ** 2 % WORDS).reshape(BATCH, -1)
    mesh = Mesh(jax.devices()[: np.gcd(BATCH, jax.device_count())], "batch")
    spread, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["batch"], []))
    batch = jax.make_array_from_callback(tokens.shape, spread, lambda index: tokens[index])
    reproducible = ops.reproducible(train)
    weights = jax.jit(reproducible, out_shardings=whole)(batch)
    data = b"".join(
        np.asarray(w.addressable_data(0)).astype("<f4").tobytes() for w in weights.values()
    )
    return hashlib.sha256(data).hexdigest()[:16], reproducible.trace_digest(tokens)


def main():
    weights, trace = digests()
    print(f"jax {jax.__version__} on {jax.device_count()} × {jax.devices()[0].device_kind}")
    print(f"weights {weights}: {'the same' if weights == DIGEST else f'NOT {DIGEST}'}")
    print(f"trace   {trace}: {'the same' if trace == TRACE_DIGEST else 'other operations'}")
    return weights != DIGEST


if __name__ == "__main__":
    sys.exit(main())
