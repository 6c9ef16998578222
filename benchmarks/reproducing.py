"""What `reproducible` costs beside `jax.jit`: python -m benchmarks.reproducing."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import programs, timing


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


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


def measure_all():
    print("Time and memory as multiples of those of jax.jit, and the seconds spent compiling.")
    for label, fn, arguments in cases():
        arguments = jax.device_put(arguments)
        plain, ours = (timing.compiled(f, *arguments) for f in (fn, ops.reproducible(fn)))
        times = timing.race({"plain": plain, "ours": ours})
        held = sum(x.nbytes for x in jax.tree.leaves((arguments, plain.start())))
        row = {
            "label": label,
            "cost": timing.ratio(times["ours"], times["plain"]),
            "memory": round((held + ours.temporary_bytes) / (held + plain.temporary_bytes), 2),
            "compile_s": round(ours.compile_seconds, 1),
        }
        print(
            f"{label:32}{timing.show(row['cost']):22}{row['memory']:6}{row['compile_s']:6}",
            flush=True,
        )
        yield row


if __name__ == "__main__":
    timing.run(measure_all)
