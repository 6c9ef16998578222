"""A reduction with the steps that lead to it, as one primitive until the program is lowered.

XLA's CPU backend feeds its own functions into a reduction without storing them, but stores our
kernels' results first. A large reduction must therefore run in blocks. Only when it is lowered is
its size known, since `vmap` may yet multiply it. So every transformation of this primitive gives
the same primitive, holding the transformed steps. A derivative recomputes them, and where nothing
runs in blocks XLA merges the copies.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core.interop import sparse
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs import blocks, graph

reduction_p = Primitive(graph.DEFERRED)
reduction_p.multiple_results = True


def call(fn: Callable[..., Sequence[Any]], *operands: Any) -> Sequence[Any]:
    """`fn(*operands)`, for a function that has no effects and closes over no tracer."""
    wide = jax.enable_x64.value or any(jaxprs.is_64_bit(jax.typeof(x)) for x in operands)
    with jax.enable_x64(wide):
        return reduction_p.bind(*operands, jaxpr=jax.make_jaxpr(fn)(*operands))


def _evaluate(*operands: Any, jaxpr: Any) -> list[Any]:
    return jaxprs.evaluate(jaxpr, operands)


def merged(chosen: Sequence[bool], picked: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`others`, with the items of `picked` in turn where `chosen` is set."""
    rest = iter(picked)
    return [next(rest) if flag else x for flag, x in zip(chosen, others, strict=True)]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any) -> Any:
    results, count = reduction_p.bind(*operands, jaxpr=jaxpr), len(operands)
    moving = [not isinstance(t, ad.Zero) for t in tangents]
    inexact = [jax.dtypes.issubdtype(y.dtype, jax.numpy.inexact) for y in jaxpr.out_avals]

    def slopes(*arguments: Any) -> Any:
        def varied(*xs: Any) -> list[Any]:
            ys = jaxprs.evaluate(jaxpr, merged(moving, xs, arguments[:count]))
            return [y for y, flag in zip(ys, inexact, strict=True) if flag]

        starts = tuple(x for x, flag in zip(arguments, moving, strict=False) if flag)
        return jax.jvp(varied, starts, arguments[count:])[1]

    given = [t for t in tangents if not isinstance(t, ad.Zero)]
    zeros = [ad.Zero(y.to_tangent_aval()) for y in jaxpr.out_avals]
    return results, merged(inexact, call(slopes, *operands, *given) if any(inexact) else [], zeros)


def transposed(
    jaxpr: Any, operands: Sequence[Any], cotangents: Sequence[Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """A program's transpose in its undefined operands, and the arguments for that function."""
    linear = list(map(ad.is_undefined_primal, operands))
    known = [x for x in operands if not ad.is_undefined_primal(x)]
    types = [x.aval for x in operands if ad.is_undefined_primal(x)]

    def backward(*arguments: Any) -> Any:
        filled = merged([not flag for flag in linear], arguments, [None] * len(linear))

        def forward(*xs: Any) -> list[Any]:
            return jaxprs.evaluate(jaxpr, merged(linear, xs, filled))

        return jax.linear_transpose(forward, *types)(list(arguments[len(known) :]))

    return backward, [*known, *map(ad.instantiate_zeros, cotangents)]


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any) -> list[Any]:
    backward, arguments = transposed(jaxpr, operands, cotangents)
    linear = list(map(ad.is_undefined_primal, operands))
    return merged(linear, call(backward, *arguments), [None] * len(linear))


def _batch(operands: Sequence[Any], dims: Sequence[int | None], *, jaxpr: Any) -> Any:
    results = call(jax.vmap(lambda *xs: jaxprs.evaluate(jaxpr, xs), tuple(dims)), *operands)
    return results, [0] * len(results)


def _without_high_level_steps(*operands: Any, jaxpr: Any) -> Sequence[Any]:
    traced = jax.jit(lambda *xs: jaxprs.evaluate(jaxpr, xs)).trace(*operands)
    return reduction_p.bind(*operands, jaxpr=traced.lojax.jaxpr)


def _lower_for_cpu(context: Any, *operands: Any, jaxpr: Any) -> Any:
    # A slice of an array that the compiler shards would be gathered first.
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        alone = set(axes.manual_axes) >= set(axes.mesh.axis_names)
    else:
        alone = getattr(axes, "num_devices", None) == 1
    alone &= not compiler.has_explicit_axes(*context.avals_in)
    run = blocks.evaluate if alone else jaxprs.evaluate
    return mlir.lower_fun(lambda *xs: run(jaxpr, xs))(context, *operands)


reduction_p.def_impl(_evaluate)
reduction_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
reduction_p.to_lojax = _without_high_level_steps  # type: ignore[method-assign]
ad.primitive_jvps[reduction_p] = _jvp
ad.primitive_transposes[reduction_p] = _transpose
batching.primitive_batchers[reduction_p] = _batch
mlir.register_lowering(reduction_p, _lower_for_cpu, platform="cpu")
mlir.register_lowering(reduction_p, mlir.lower_fun(_evaluate))
sparse.CALLS.append(reduction_p)
