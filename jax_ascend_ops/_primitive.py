"""One JAX primitive that stands for a whole kernel until the program is lowered.

A kernel is a hundred operations on floats and their bits. Hiding them from JAX's transformations
means that only the target platform's kernel is ever traced, and only once, and that nothing can
differentiate the bit operations, which would silently give zero. That is no idle worry: jax 0.10
drops `custom_jvp` rules inside a differentiated `scan`, and `jet` never uses them.
"""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._dispatch import Platform


class Operation(Protocol):
    """A hashable elementwise function whose results are shaped and typed as its first operand."""

    @property
    def name(self) -> str: ...

    @property
    def result_count(self) -> int: ...

    def run(self, platform: Platform, *operands: Array) -> Sequence[Array]: ...

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]: ...


_kernel = Primitive("ascend_kernel")
_kernel.multiple_results = True


def bind(operation: Operation, *operands: Array) -> tuple[Array, ...]:
    """Applies `operation` to operands of one shape."""
    return tuple(_kernel.bind(*operands, operation=operation))


_jitted = jax.jit(bind, static_argnums=0)


def _evaluate(*operands: Array, operation: Operation) -> Sequence[Array]:
    # On finding a NaN, `jit` reruns its function eagerly, which would lead back here for ever.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _jitted(operation, *operands)
    for flag, test, word in (jax.debug_nans, jnp.isnan, "nan"), (jax.debug_infs, jnp.isinf, "inf"):
        if flag.value and any(test(y).any() for y in results):
            raise FloatingPointError(f"invalid value ({word}) encountered in {operation.name}")
    return results


def _types(first: Any, *_: Any, operation: Operation) -> list[Any]:
    return [first.update(weak_type=False)] * operation.result_count


def _lower(platform: Platform, *operands: Array, operation: Operation) -> Sequence[Array]:
    return operation.run(platform, *operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, operation: Operation) -> Any:
    return operation.jvp(primals, tangents)


def _batch(
    axis: Any, operands: Sequence[Array], dims: Sequence[Any], *, operation: Operation
) -> Any:
    dim = dims[0]
    if len(set(dims)) > 1:
        dim = 0
        operands = [
            batching.bdim_at_front(x, d, axis.size, mesh_axis=axis.explicit_mesh_axis)
            for x, d in zip(operands, dims, strict=True)
        ]
    return bind(operation, *operands), [dim] * operation.result_count


_kernel.def_impl(_evaluate)
_kernel.def_abstract_eval(_types)
ad.primitive_jvps[_kernel] = _jvp
batching.fancy_primitive_batchers[_kernel] = _batch
mlir.register_lowering(_kernel, mlir.lower_fun(functools.partial(_lower, "cpu")), platform="cpu")
mlir.register_lowering(_kernel, mlir.lower_fun(functools.partial(_lower, "accelerator")))
