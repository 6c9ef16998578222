"""Counts each default kernel's H100 instructions: python -m benchmarks.gpu_model.

It fails if a correctly rounded kernel holds an instruction that approximates, or flushes.
It needs the `gpu-model` extra and no GPU. Run it with JAX_PLATFORMS=cpu.
"""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend_ops as ops
from benchmarks import cases, gpu_compiler, programs, timing
from jax_ascend_ops import _table
from jax_ascend_ops._core import modes

DTYPES = ("float32", "bfloat16", "float16")


def check_rounding(name, x):
    text = gpu_compiler.ptx(_table.public_function(name, modes.ROUNDED), x)
    if found := re.findall(r"\w[\w.]*\.(?:approx|full|ftz)[\w.]*", text):
        raise SystemExit(f"{name} cannot round correctly with {', '.join(sorted(set(found)))}")


def check_reproducible(x):
    """No step may approximate or flush, or be left for the assembler to contract."""

    def steps(a, b):
        rounded = jnp.tanh(a).astype("bfloat16").astype("f4")
        return (a * b + a) / 3 + jnp.sqrt(a) / b + a**b + rounded + a % b

    text = gpu_compiler.ptx(ops.reproducible(steps), x, x)
    loose = r"\w[\w.]*\.(?:approx|full|ftz)[\w.]*|\b(?:mul|add|sub)\.f\d+|\bfma\.rn\.f32"
    if found := re.findall(loose, text):
        raise SystemExit(f"reproducible cannot fix its bits with {', '.join(sorted(set(found)))}")


def layer_norm(x):
    centred = x - x.mean(1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(1, keepdims=True) + 1e-5)


def mlp_gradient(x, *weights):
    return jax.grad(lambda w: (jnp.tanh(x @ w[0]) @ w[1]).var())(weights)


def kernels(label, functions, arguments):
    """Those in branches and loops count too."""
    texts = (gpu_compiler.compiled(function, *arguments).as_text() for function in functions)
    counts = [text.count(" fusion(") for text in texts]
    print("{}: {} kernels, and jnp {}".format(label, *counts))
    return {"program": label, "kernels": counts}


def measure_all():
    x = jax.ShapeDtypeStruct((2**22,), np.float32)
    check_reproducible(x)
    for name in _table.ROUNDABLE:
        check_rounding(name, x)
    for dtype, (name, operator) in itertools.product(DTYPES, _table.OPERATORS.items()):
        if not cases.cases(name, dtype):
            continue
        operands = [jax.ShapeDtypeStruct(x.shape, jnp.dtype(dtype))] * operator.arity
        total, integer = gpu_compiler.instruction_counts(_table.public_function(name), *operands)
        print(f"{name:16}{dtype:9}{total:7.1f} instructions an element, {integer:.1f} integer")
        yield {"name": name, "dtype": dtype, "instructions": total, "integer": integer}

    program, arguments = programs.positional_encoding(1)
    for kind, function in (("value", program), ("gradient", programs.gradient_of(program))):
        pair = (functools.partial(function, m) for m in (ops, jnp))
        yield kernels(f"positional encoding, {kind}", pair, arguments)
    rows = [jax.ShapeDtypeStruct((4096, 1024), np.float32)]
    for wrap, fn in itertools.product(
        (ops.substitute, ops.stabilize), (jax.nn.softmax, jax.nn.log_softmax, layer_norm)
    ):
        yield kernels(f"`{wrap.__name__}({fn.__name__})`", (wrap(fn), fn), rows)
    matrices = [jax.ShapeDtypeStruct((1024, 1024), np.float32)] * 3
    for label, fn in ("a product", lambda x, w, _: x @ w), ("an MLP's gradient", mlp_gradient):
        yield kernels(f"`reproducible`, {label}", (ops.reproducible(fn), fn), matrices)


if __name__ == "__main__":
    timing.run(measure_all)
