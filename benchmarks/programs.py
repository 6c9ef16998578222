"""Whole programs, written as a user would write them. `m` is `jnp`, or something like it.

Each function takes a size factor and returns a program with its arguments. A gradient is taken
with respect to the first argument.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np


def _normal(seed, *shape, scale=1.0, dtype=np.float32):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def rotary(size, dtype=np.float32):
    def program(m, q, positions):
        frequencies = 10000.0 ** -jnp.linspace(0, 1, 64, endpoint=False)
        angles = positions[:, None] * frequencies[None, :]
        sin, cos = (f(angles)[:, None, :].astype(q.dtype) for f in (m.sin, m.cos))
        a, b = q[..., :64], q[..., 64:]
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)

    n = int(1024 * size)
    return program, (_normal(0, n, 32, 128, dtype=dtype), np.arange(n, dtype=np.float32))


def rotary_bfloat16(size):
    return rotary(size, jnp.bfloat16)


def _siren_layers():
    widths = (2, 128, 128, 128, 1)
    return [
        (_normal(i, a, b, scale=1.4 / np.sqrt(a) / (30 if i else 2)), _normal(9, 1, b, scale=0.01))
        for i, (a, b) in enumerate(itertools.pairwise(widths))
    ]


def _siren(m, layers, x):
    for weights, bias in layers[:-1]:
        x = m.sin(30 * (x @ weights + bias))
    weights, bias = layers[-1]
    return x @ weights + bias


def siren(size):
    def program(m, layers, x, target):
        return jnp.mean((_siren(m, layers, x) - target) ** 2)

    n = int(4096 * size)
    return program, (_siren_layers(), _normal(1, n, 2, scale=0.5), _normal(2, n, 1))


def siren_laplacian(size):
    def program(m, layers, x):
        def field(point):
            return _siren(m, layers, point[None, :])[0, 0]

        return jax.vmap(lambda point: jnp.trace(jax.hessian(field)(point)))(x)

    return program, (_siren_layers(), _normal(1, int(1024 * size), 2, scale=0.5))


def positional_encoding(size):
    def program(m, x):
        return jnp.concatenate([f(x * 2.0**k) for k in range(16) for f in (m.sin, m.cos)], axis=-1)

    return program, (_normal(0, int(16384 * size), 3),)


def fourier_features(size):
    def program(m, x, weights, phases):
        return m.cos(x @ weights + phases) * (2 / 1024) ** 0.5

    return program, (_normal(0, int(2048 * size), 32), _normal(1, 32, 1024), _normal(2, 1, 1024))


def fourier_sum(size):
    def program(m, t, frequencies, a, b):
        phases = t[:, None] * frequencies[None, :]
        return jnp.sum(a[None, :] * m.cos(phases) + b[None, :] * m.sin(phases), axis=1)

    return program, (_normal(0, int(1024 * size)), *(_normal(i, 2048, scale=5) for i in (1, 2, 3)))


def kuramoto(size):
    def program(m, phases, rates):
        def step(theta, _):
            pull = jnp.mean(m.sin(theta[None, :] - theta[:, None]), axis=1)
            return theta + 0.01 * (rates + pull), None

        return jax.lax.scan(step, phases, length=int(200 * size))[0]

    return program, (_normal(0, 100, scale=2), _normal(1, 100))


def log_cosh(size):
    def program(m, weights, x, y):
        def loss(weights, x, y):
            return jnp.sum(jnp.log(m.cosh(x @ weights - y)))

        return jax.vmap(jax.grad(loss), (None, 0, 0))(weights, x, y)

    n = int(4096 * size)
    return program, (_normal(0, 4, 64), _normal(1, n, 8, 4), _normal(2, n, 8, 64))


PROGRAMS = {
    build.__name__: build
    for build in (
        rotary,
        rotary_bfloat16,
        siren,
        siren_laplacian,
        positional_encoding,
        fourier_features,
        fourier_sum,
        kuramoto,
        log_cosh,
    )
}


def _as_it_is(fn):
    return fn


def transformer(size, inside=_as_it_is):
    """One step of gradient descent on a block with softmax attention and a GELU layer."""
    width, heads, length = 128, 4, 128

    def normalized(x):
        return jax.nn.standardize(x, axis=-1)

    def loss(weights, x, labels):
        attention, mix, up, down, classes = weights
        q, k, v = jnp.einsum("btd,sdhe->sbhte", normalized(x), attention)
        scores = jax.nn.softmax(jnp.einsum("bhte,bhue->bhtu", q, k) / (width // heads) ** 0.5)
        x += jnp.einsum("bhtu,bhue->bthe", scores, v).reshape(x.shape) @ mix
        x += jax.nn.gelu(normalized(x) @ up) @ down
        return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(x @ classes), labels, axis=-1))

    def program(weights, x, labels):
        slopes = jax.grad(inside(loss))(weights, x, labels)
        return jax.tree.map(lambda w, slope: w - 0.1 * slope, weights, slopes)

    shapes = [(3, width, heads, width // heads), (width, width), (width, 4 * width)]
    shapes += [(4 * width, width), (width, 256)]
    weights = [_normal(i, *shape, scale=width**-0.5) for i, shape in enumerate(shapes)]
    batch = max(1, int(4 * size))
    labels = np.random.default_rng(0).integers(0, 256, (batch, length, 1), np.int32)
    return program, (weights, _normal(9, batch, length, width), labels)


def logistic_regression(size, inside=_as_it_is):
    def loss(weights, x, signs):
        return -jnp.mean(jax.nn.log_sigmoid(signs * (x @ weights)))

    n = int(16384 * size)
    arguments = _normal(0, 32, scale=0.3), _normal(1, n, 32), np.sign(_normal(2, n))
    return jax.hessian(inside(loss)), arguments


def periodic_box(size, inside=_as_it_is):
    """The distance between each two particles, by the nearest of their periodic images."""
    side = 3.7

    def distances(points):
        offsets = (points[:, :, None] - points[:, None, :] + side / 2) % side - side / 2
        return jnp.sqrt(offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2)

    return inside(distances), (_normal(0, 3, int(512 * size**0.5), scale=5),)


def _regression(size, inside, log_likelihood, responses):
    """The log likelihood and its gradient, for a linear model of a mean and of a concentration."""

    def total(weights, x, y):
        return jnp.sum(log_likelihood(*(weights @ x), y))

    n = int(65536 * size)
    y = responses(np.random.default_rng(0), n).astype(np.float32)
    return jax.value_and_grad(inside(total)), (_normal(0, 2, 8, scale=0.2), _normal(1, 8, n), y)


def negative_binomial(size, inside=_as_it_is):
    from numpyro import distributions

    def log_likelihood(first, second, counts):
        model = distributions.NegativeBinomial2(jnp.exp(first + 2), jnp.exp(second + 1))
        return model.log_prob(counts)

    return _regression(
        size, inside, log_likelihood, lambda rng, n: rng.negative_binomial(3, 0.3, n)
    )


def beta_regression(size, inside=_as_it_is):
    from numpyro import distributions

    def log_likelihood(first, second, shares):
        model = distributions.BetaProportion(jax.nn.sigmoid(first), jnp.exp(second + 2))
        return model.log_prob(shares)

    return _regression(size, inside, log_likelihood, lambda rng, n: rng.beta(3, 4, n))


# Their operators stand inside a library or `%`, so they take no `m`. Each computes what is named.
# `inside` wraps the function whose derivative they take.
LIBRARY_PROGRAMS = {
    "transformer": ("training step", transformer),
    "logistic_regression": ("Hessian", logistic_regression),
    "periodic_box": ("distances", periodic_box),
    "negative_binomial": ("value and gradient", negative_binomial),
    "beta_regression": ("value and gradient", beta_regression),
}


def gradient_of(program):
    """The gradient of a program's squared distance from 1. From 0, a rotation's would vanish."""

    def loss(first, m, *rest):
        return jnp.sum((program(m, first, *rest).astype(jnp.float32) - 1) ** 2)

    return lambda m, first, *rest: jax.grad(loss)(first, m, *rest)
