"""A language model of GPT-2's design, and bugs that can be planted in it, each on a marked line."""

import functools
import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

HEAD = 64


class Model:
    """The healthy model. Its weights are float32, and its activations have this dtype."""

    def __init__(self, dtype):
        self.dtype = jnp.dtype(dtype)

    def embedded(self, weights, tokens):
        return weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[1]]

    def standardized(self, x):
        return jax.nn.standardize(x.astype("float32"), algorithm="stable")

    def allowed(self, tokens):
        return np.tri(tokens.shape[1], dtype=bool)

    def masked(self, scores, allowed):
        return jnp.where(allowed, scores, -jnp.inf)

    def shares(self, scores):
        return jax.nn.softmax(scores)

    def activation(self, x):
        return jax.nn.gelu(x)

    def log_shares(self, logits):
        return jax.nn.log_softmax(logits)

    def total(self, losses, hidden):
        return losses.mean()

    def _normalized(self, x, weights, name):
        y = self.standardized(x).astype("float32")
        return (y * weights[f"{name}.weight"] + weights[f"{name}.bias"]).astype(self.dtype)

    def _dense(self, x, weights, name):
        w, b = (weights[f"{name}.{part}"].astype(self.dtype) for part in ("weight", "bias"))
        return x @ w + b

    def _layer(self, x, own, allowed):
        heads = self._dense(self._normalized(x, own, "ln_1"), own, "attn.c_attn")
        q, k, v = jnp.unstack(heads.reshape(*x.shape[:2], 3, -1, HEAD), axis=2)
        scores = jnp.einsum("bthe,buhe->bhtu", q, k, preferred_element_type="float32") / 8
        shares = self.shares(self.masked(scores, allowed)).astype(self.dtype)
        mixed = jnp.einsum("bhtu,buhe->bthe", shares, v).reshape(x.shape)
        x += self._dense(mixed, own, "attn.c_proj")
        hidden = self.activation(self._dense(self._normalized(x, own, "ln_2"), own, "mlp.c_fc"))
        return x + self._dense(hidden.astype(self.dtype), own, "mlp.c_proj")

    def forward(self, weights, tokens):
        """The logits, and the last layer's results."""
        x = self.embedded(weights, tokens).astype(self.dtype)
        for own in weights["layers"]:
            x = self._layer(x, own, self.allowed(tokens))
        last, table = self._normalized(x, weights, "ln_f"), weights["wte.weight"].astype(self.dtype)
        return jnp.einsum("btd,vd->btv", last, table, preferred_element_type="float32"), x

    def scored(self, weights, tokens):
        """The mean loss, and the logarithm of each next token's probability."""
        logits, hidden = self.forward(weights, tokens)
        logs = self.log_shares(logits[:, :-1])
        chosen = jnp.take_along_axis(logs, tokens[:, 1:, None], -1)[..., 0]
        return self.total(-chosen, hidden.astype("float32")), chosen, logits

    def step(self, weights, momenta, tokens):
        """One step of gradient descent with momentum."""
        loss, slopes = jax.value_and_grad(lambda w: self.scored(w, tokens)[0])(weights)
        momenta = jax.tree.map(lambda m, slope: 0.9 * m + slope, momenta, slopes)
        return loss, jax.tree.map(lambda w, m: w - 0.01 * m, weights, momenta), momenta


class FullyMaskedRow(Model):
    def allowed(self, tokens):
        return np.tri(tokens.shape[1], k=-1, dtype=bool)

    def shares(self, scores):
        return jax.nn.softmax(scores)  # Bug.


class SoftmaxWithNoShift(Model):
    def shares(self, scores):
        powers = jnp.exp(scores + 90)  # Bug.
        return powers / powers.sum(-1, keepdims=True)


class MaskByMultiplying(Model):
    def masked(self, scores, allowed):
        return scores - jnp.inf * (1 - jnp.float32(allowed))  # Bug.


class LogOfSoftmax(Model):
    def log_shares(self, logits):
        shares = jax.nn.softmax(logits * 40)  # Bug.
        return jnp.log(shares)


class SoftplusFromExp(Model):
    def activation(self, x):
        power = jnp.exp(50 * x)  # Bug.
        return jnp.log(1 + power) / 50


class SquaresInFloat16(Model):
    def standardized(self, x):
        x = 256 * (x - x.mean(-1, keepdims=True)).astype("float16")
        squares = x * x  # Bug.
        return x * lax.rsqrt(squares.mean(-1, keepdims=True) + 0.6)


class LostEpsilon(Model):
    def embedded(self, weights, tokens):
        return super().embedded(weights, tokens).at[:, -1].set(0)

    def standardized(self, x):
        x = (x - x.mean(-1, keepdims=True)).astype("float32")
        deviation = x.std(-1, keepdims=True) / 64
        scale = lax.stop_gradient(deviation).astype("float16") + 1e-8
        return (x / 64).astype("float16") / scale  # Bug.


class OnePassVariance(Model):
    def standardized(self, x):
        x = x + lax.stop_gradient(x.std(-1, keepdims=True)) * (16 if x.itemsize == 2 else 2048)
        mean, square = x.mean(-1, keepdims=True), (x * x).mean(-1, keepdims=True)
        variance = square - mean * mean  # Bug.
        return (x - mean) * lax.rsqrt(jnp.maximum(variance, 0) + 1e-5)


class RoundedPositions(Model):
    def embedded(self, weights, tokens):
        x = super().embedded(weights, tokens)
        positions = jnp.arange(tokens.shape[1]) + (3000 if self.dtype.itemsize == 2 else 2**24)
        rates = np.geomspace(1, 0.01, x.shape[-1]).astype(self.dtype)
        waves = jnp.sin(positions.astype(self.dtype)[:, None] * rates)  # Bug.
        return x + x.std() * waves.astype(x.dtype)


class NarrowRunningTotal(Model):
    def total(self, losses, hidden):
        terms = jnp.tile(losses.ravel(), 4096 // losses.size + 1).astype("bfloat16")
        total, _ = lax.scan(lambda total, x: (total + x, None), terms[0] * 0, terms)  # Bug.
        return total.astype("float32") / terms.size


class RootAtZero(Model):
    """Only the gradient is wrong."""

    def total(self, losses, hidden):
        gaps = hidden[0, :, None] - hidden[0, None]
        distances = jnp.sqrt((gaps * gaps).sum(-1))  # Bug.
        return losses.mean() - 1e-3 * distances.mean()


class Case(NamedTuple):
    label: str
    fn: object
    arguments: tuple
    line: int | None


def marked_line(model):
    lines, first = inspect.getsourcelines(model)
    return next((first + i for i, text in enumerate(lines) if text.endswith("# Bug.\n")), None)


def random_weights(layers=2, width=128, words=256, length=64):
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)

    def norm(name):
        return {f"{name}.weight": 1 + normal(width) / 9, f"{name}.bias": normal(width) / 9}

    def layer():
        own = norm("ln_1") | norm("ln_2")
        shapes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
        for name, (a, b) in (shapes | {"mlp.c_proj": (4, 1)}).items():
            own[f"{name}.weight"] = normal((a * width, b * width)) / (a * width) ** 0.5
            own[f"{name}.bias"] = normal(b * width) / 50
        return own

    tables = {"wte.weight": normal((words, width)) / 9, "wpe.weight": normal((length, width)) / 9}
    return tables | norm("ln_f") | {"layers": [layer() for _ in range(layers)]}


def training_steps(batch=4, **sizes):
    """The healthy mixed-precision step, and then each with a bug."""
    weights = random_weights(**sizes)
    words, length = len(weights["wte.weight"]), len(weights["wpe.weight"])
    tokens = np.random.default_rng(1).integers(0, words, (batch, length), np.int32)
    arguments = weights, jax.tree.map(np.zeros_like, weights), tokens
    for model in Model, *Model.__subclasses__():
        yield Case(model.__name__, model("bfloat16").step, arguments, marked_line(model))


def distilgpt2():
    """The same for the published weights, in float32, without a gradient."""
    from examples import distilgpt2

    tokenizer, weights = distilgpt2.load()
    stacked = weights["layers"]
    weights["layers"] = [{k: x[i] for k, x in stacked.items()} for i in range(distilgpt2.LAYERS)]
    tokens = np.int32([tokenizer.encode(f"{distilgpt2.PROMPT} machine, and in every year.").ids])
    for model in Model, *Model.__subclasses__():
        if model is not RootAtZero:
            yield Case(
                model.__name__, model("float32").scored, (weights, tokens), marked_line(model)
            )
