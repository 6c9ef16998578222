"""A kernel in JAX's own primitives, protected from being differentiated as it stands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import derivatives, lowering, primitive
from jax_ascend_ops._core.dispatch import Kernel

Run = Callable[..., Sequence[Array]]


def for_default_backend(kernel: Kernel, *operands: Array) -> Sequence[Array]:
    kernel.check_device(jax.default_backend())
    on_cpu = jax.default_backend() == "cpu"
    if on_cpu:
        compiler.refuse_fast_math()
    return _run(kernel, "cpu" if on_cpu else "accelerator", *operands)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(kernel: Kernel, platform: Any, *operands: Array) -> Sequence[Array]:
    def run(*operands: Array) -> Sequence[Array]:
        return lowering.kept_rounded(kernel.run(platform, *tripwired(kernel, operands)))

    return with_derivatives(run, kernel, primitive.bind)(*operands)


def tripwired(kernel: Kernel, operands: Sequence[Array]) -> list[Array]:
    """The operands, through a primitive that JAX refuses to differentiate.

    `jet` ignores `custom_jvp` rules, and jax 0.10 drops them in a differentiated `scan`. Without
    this guard, both would silently take the derivative of a bit operation to be zero.
    """

    def wired(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.complexfloating):
            return lax.complex(wired(lax.real(x)), wired(lax.imag(x)))
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return x
        wide = x.astype(np.float32) if x.dtype.itemsize < 4 else x
        return lax.select(lax.ne(x, x), lax.nextafter(wide, wide).astype(x.dtype), x)

    arity = kernel.function.arity
    with jax.enable_x64(operands[0].dtype.itemsize >= 8):
        return [*map(wired, operands[:arity]), *operands[arity:]]


def with_derivatives(run: Run, kernel: Kernel, bind: Run, symbolic_zeros: bool = True) -> Run:
    """`run`, which computes `kernel`, with derivatives made of the kernels that `bind` applies."""

    def rule(operands: Sequence[Array], tangents: Sequence[Any]) -> Any:
        given = [None if isinstance(t, SymbolicZero) else t for t in tangents]
        results, totals = derivatives.jvp(bind, kernel, operands, given)
        aval = jax.typeof(results[0]).to_tangent_aval()
        zero = SymbolicZero(aval) if symbolic_zeros else np.zeros(aval.shape, aval.dtype)
        return tuple(results), tuple(zero if total is None else total for total in totals)

    function = jax.custom_jvp(lambda *operands: tuple(run(*operands)))
    function.defjvp(rule, symbolic_zeros=symbolic_zeros)
    return function
