"""What `reproducible` costs beside `jax.jit`: python -m benchmarks.reproducing."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

import jax_ascend_ops as ops
from benchmarks import programs, timing

ONLY = flags.DEFINE_string("only", "", "A pattern for the programs to run.")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def llama(tokens, layers=30, width=576, heads=9, shared=3, hidden=1536, words=49152):
    """A Llama of 135M parameters, which reads so many more tokens into a cache of 64."""
    size = width // heads
    widths = {"q": width, "k": shared * size, "v": shared * size, "o": width}
    shapes = {name: (width, n) for name, n in (widths | {"up": hidden, "gate": hidden}).items()}
    rng = np.random.default_rng(0)
    weights = {
        name: rng.standard_normal((layers, *shape), np.float32) / 32
        for name, shape in (shapes | {"down": (hidden, width)}).items()
    }

    def norm(x):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def forward(weights, table, cache, ids):
        places = 32 + jnp.arange(tokens)
        angles = places[:, None, None] * 1e4 ** -jnp.linspace(0, 1, size // 2, endpoint=False)

        def rotated(x):
            a, b = jnp.split(x, 2, -1)
            cos, sin = jnp.cos(angles), jnp.sin(angles)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

        def layer(x, state):
            w, cached = state
            q, k, v = ((norm(x) @ w[name]).reshape(tokens, -1, size) for name in "qkv")
            k, v = cached = cached.at[:, 32 : 32 + tokens].set(jnp.stack([rotated(k), v]))
            scores = jnp.einsum("tghe,uge->ghtu", rotated(q).reshape(tokens, shared, -1, size), k)
            shares = jax.nn.softmax(jnp.where(jnp.arange(64) <= places[:, None], scores / 8, -1e9))
            x += jnp.einsum("ghtu,uge->tghe", shares, v).reshape(x.shape) @ w["o"]
            return x + jax.nn.silu(norm(x) @ w["gate"]) * (norm(x) @ w["up"]) @ w["down"], cached

        x, cache = jax.lax.scan(layer, table[ids], (weights, cache))
        return norm(x) @ table.T, cache

    table = rng.standard_normal((words, width), np.float32)
    return forward, (weights, table, normal(layers, 2, 64, shared, size), np.arange(tokens))


def unrolled(weights, x):
    for w in weights:
        x += jnp.tanh(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) @ w)
    return x


def lennard_jones(positions):
    squares = ((positions[:, None] - positions) ** 2).sum(-1) + jnp.eye(len(positions))
    return (squares**-6 - squares**-3).sum()


def decompositions():
    square, wide = normal(256, 256), normal(256, 1024)
    definite, z = square @ square.T + np.eye(256, dtype=np.float32), wide.view(np.complex64)
    yield "complex product and quotient", lambda x, y: x * y / (x + 2), (z, z[::-1])
    yield "complex `exp`", jnp.exp, (z,)
    yield "`fft`, 256 × 512", jnp.fft.fft, (z,)
    yield "`fft`, 256 × 500", jnp.fft.fft, (z[:, :500],)
    yield "`cholesky`, 256 × 256", jnp.linalg.cholesky, (definite,)
    yield "`lu`, 256 × 256", jax.lax.linalg.lu, (square,)
    yield "`solve_triangular`, 256 × 256", jax.scipy.linalg.solve_triangular, (definite, square)
    yield "`prod`", lambda x: x.prod(1), (1 + wide / 64,)
    yield "`cumprod`", lambda x: x.cumprod(1), (1 + wide / 64,)
    yield "`cumlogsumexp`", lambda x: jax.lax.cumlogsumexp(x, 1), (wide,)
    yield "`polygamma`", lambda x: jax.scipy.special.polygamma(2, x), (abs(square),)
    sizes = np.full(4, 64, np.int32)
    yield "`ragged_dot`, 4 groups", jax.lax.ragged_dot, (square, normal(4, 256, 256), sizes)
    yield (
        "convolution, 3 × 3 × 32 × 32",
        lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
        (normal(8, 32, 32, 32), normal(32, 32, 3, 3)),
    )


def cases():
    a, b = normal(512, 768), normal(768, 3072)
    yield "product, 512 × 768 × 3072", jnp.matmul, (a, b)
    yield "product, 512 × 3072 × 768", jnp.matmul, (normal(512, 3072), b.T)
    yield "product, 8 × 768 × 3072", jnp.matmul, (a[:8], b)
    yield "product in bfloat16", jnp.matmul, (a.astype(jnp.bfloat16), b.astype(jnp.bfloat16))
    yield "product of small integers", jnp.matmul, (np.round(a / 2), np.round(b / 8))
    yield (
        "product that cancels to zero",
        jnp.matmul,
        (np.hstack([a, -a])[:, ::2], np.vstack([b, b])[::2]),
    )
    yield "row sums, 4096 × 1024", lambda x: x.sum(1), (normal(4096, 1024),)
    yield "row sums of zeros", lambda x: x.sum(1), (np.zeros((4096, 1024), np.float32),)
    yield "a * b + c", lambda a, b, c: a * b + c, (b, -b, 2 * b)
    yield "transformer, training step", *programs.transformer(1)
    yield "Llama, 135M, a prompt of 32 tokens", *llama(32)
    yield "Llama, 135M, one more token", *llama(1)
    yield "50 unrolled layers", unrolled, (list(normal(50, 256, 256) / 16), normal(32, 256))
    yield "Lennard-Jones force", jax.grad(lennard_jones), (normal(512, 3) * 8,)
    yield from decompositions()


def measure_all():
    print("Time over that of jax.jit; then MiB of temporaries, and seconds to compile, for both.")
    for label, fn, arguments in cases():
        if not re.search(ONLY.value, label):
            continue
        arguments = jax.device_put(arguments)
        plain, ours = (timing.compiled(f, *arguments) for f in (fn, ops.reproducible(fn)))
        times = timing.race({"plain": plain, "ours": ours})
        row = {
            "label": label,
            "cost": timing.ratio(times["ours"], times["plain"]),
            "temporary_mib": [round(each.temporary_bytes / 2**20) for each in (ours, plain)],
            "compile_s": [round(each.compile_seconds, 2) for each in (ours, plain)],
        }
        pairs = (" ".join(f"{x:6}" for x in row[key]) for key in ("temporary_mib", "compile_s"))
        print(f"{label:36}{timing.show(row['cost']):24}", *pairs, flush=True)
        yield row


if __name__ == "__main__":
    timing.run(measure_all)
