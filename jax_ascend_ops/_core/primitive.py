"""One JAX primitive that stands for a whole kernel until the program is lowered.

A kernel is a hundred operations on floats and their bits. Hiding them from JAX's transformations
means that only the target platform's kernel is ever traced, and only once, and that nothing can
differentiate the bit operations, which would silently give zero. That is no idle worry: jax 0.10
drops `custom_jvp` rules inside a differentiated `scan`, and `jet` never uses them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import derivatives, lowering, nan_checks, promotion, row_fusion
from jax_ascend_ops._core.dispatch import Kernel

kernel_p = Primitive("ascend_kernel")
kernel_p.multiple_results = True


def bind(kernel: Kernel, *operands: Array) -> tuple[Array, ...]:
    """Applies `kernel`, broadcasting. The results have the dtype of the first operand."""
    return tuple(kernel_p.bind(*promotion.broadcast(*operands), kernel=kernel))


_jitted = jax.jit(bind, static_argnums=0)


def _evaluate(*operands: Array, kernel: Kernel) -> Sequence[Array]:
    return nan_checks.checked_outside(kernel.function, lambda: _jitted(kernel, *operands))


def _types(first: Any, *_: Any, kernel: Kernel) -> list[Any]:
    return [first.update(weak_type=False)] * len(kernel.function.results)


def _on_cpu(context: Any, *operands: Any, kernel: Kernel) -> Any:
    compiler.refuse_fast_math()
    sharded = lowering.may_be_sharded(context)
    lower = mlir.lower_fun(lambda *arrays: lowering.for_cpu(kernel, *arrays, sharded=sharded))
    return lower(context, *operands)


def _on_gpu(context: Any, *operands: Any, kernel: Kernel) -> Any:
    return mlir.lower_fun(functools.partial(row_fusion.for_gpu, context, kernel))(
        context, *operands
    )


def _elsewhere(*operands: Array, kernel: Kernel) -> Sequence[Array]:
    """Writes the kernel out in the plainest operations, for a TPU or any other platform.

    A TPU has no fused multiply-add, and gathers slowly.
    """
    kernel.check_device("tpu")
    return kernel.run("accelerator", *operands)


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], *, kernel: Kernel) -> Any:
    given = [None if isinstance(t, ad.Zero) else t for t in tangents]
    results, totals = derivatives.jvp(bind, kernel, operands, given)
    zero = ad.Zero(jax.typeof(results[0]).to_tangent_aval())
    return results, [zero if total is None else total for total in totals]


def _batch(axis: Any, operands: Sequence[Array], dims: Sequence[Any], *, kernel: Kernel) -> Any:
    dim = dims[0]
    if len(set(dims)) > 1:
        dim = 0
        operands = [
            batching.bdim_at_front(x, d, axis.size, mesh_axis=axis.explicit_mesh_axis)
            for x, d in zip(operands, dims, strict=True)
        ]
    return kernel_p.bind(*operands, kernel=kernel), [dim] * len(kernel.function.results)


kernel_p.def_impl(_evaluate)
kernel_p.def_abstract_eval(_types)
ad.primitive_jvps[kernel_p] = _jvp
batching.fancy_primitive_batchers[kernel_p] = _batch
mlir.register_lowering(kernel_p, _on_cpu, platform="cpu")
mlir.register_lowering(kernel_p, _on_gpu, platform="cuda")
mlir.register_lowering(kernel_p, _on_gpu, platform="rocm")
mlir.register_lowering(kernel_p, mlir.lower_fun(_elsewhere))
