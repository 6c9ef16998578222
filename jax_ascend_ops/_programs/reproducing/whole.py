"""A reproducible program, as one primitive until it is lowered.

Every transformation of the primitive gives the same primitive, holding the transformed program. So
the sums that `grad` adds, and the axes that `vmap` does, are inside when the steps are fixed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs import deferred
from jax_ascend_ops._programs.deferred import merged
from jax_ascend_ops._programs.reproducing import coverage, steps
from jax_ascend_ops._programs.reproducing.fixing import Fixing
from jax_ascend_ops._programs.widening import is_float

whole_p = Primitive(coverage.WHOLE)
whole_p.multiple_results = True


def bind(closed: Any, operands: Sequence[Any], allowed: frozenset[str]) -> Sequence[Any]:
    """Runs a program reproducibly. What it closes over becomes an operand."""
    if consts := closed.consts:
        jaxpr, operands = closed.jaxpr, [*consts, *operands]

        def opened(*xs: Any) -> list[Any]:
            values = dict(zip([*jaxpr.constvars, *jaxpr.invars], xs, strict=True))
            return list(map(jaxprs.run(jaxpr.eqns, values, {}), jaxpr.outvars))

        closed = jax.make_jaxpr(opened)(*operands)
    return whole_p.bind(*operands, jaxpr=closed, allowed=allowed)


def _call(fn: Callable[..., Any], operands: Sequence[Any], allowed: frozenset[str]) -> Any:
    return bind(jax.make_jaxpr(fn)(*operands), operands, allowed)


def _fixed(*operands: Any, jaxpr: Any, allowed: frozenset[str]) -> list[Any]:
    compiler.refuse_fast_math()
    coverage.check(jaxpr.jaxpr, allowed)  # A derivative may hold steps that the function did not.
    results = map(jax.numpy.asarray, Fixing().evaluate(jaxpr, *operands))
    return [steps.one_nan(y) if y.dtype.name in coverage.SERVED else y for y in results]


def _evaluate(*operands: Any, **params: Any) -> Sequence[Any]:
    with jax.disable_jit(False):
        return jax.jit(lambda *xs: whole_p.bind(*xs, **params))(*operands)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, allowed: Any) -> Any:
    """One call gives the results and the residuals, and a second, linear one reads those."""
    moving = [not isinstance(t, ad.Zero) for t in tangents]
    inexact = [is_float(y.dtype) for y in jaxpr.out_avals]
    structures: list[Any] = []

    def forward(*xs: Any) -> list[Any]:
        def varied(*picked: Any) -> Any:
            ys = jaxprs.evaluate(jaxpr, merged(moving, picked, xs))
            return [y for y, flag in zip(ys, inexact, strict=True) if flag], ys

        starts = (x for x, flag in zip(xs, moving, strict=True) if flag)
        _, linear, ys = jax.linearize(varied, *starts, has_aux=True)
        residuals, structure = jax.tree.flatten(linear)
        structures.append(structure)
        return [*ys, *residuals]

    found = _call(forward, operands, allowed)
    results, residuals = found[: len(inexact)], found[len(inexact) :]

    def slopes(*xs: Any) -> Any:
        return structures[0].unflatten(xs[: len(residuals)])(*xs[len(residuals) :])

    given = [t for t in tangents if not isinstance(t, ad.Zero)]
    zeros = [ad.Zero(y.to_tangent_aval()) for y in jaxpr.out_avals]
    return results, merged(inexact, _call(slopes, [*residuals, *given], allowed), zeros)


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any, allowed: Any) -> list[Any]:
    transposed, arguments = deferred.transposed(jaxpr, operands, cotangents)
    linear = list(map(ad.is_undefined_primal, operands))
    return merged(linear, _call(transposed, arguments, allowed), [None] * len(linear))


def _batch(axis: Any, operands: Sequence[Any], dims: Any, *, jaxpr: Any, allowed: Any) -> Any:
    named = any(getattr(effect, "name", None) == axis.name for effect in jaxpr.effects)
    if not named and all(dim is None for dim in dims):
        results = whole_p.bind(*operands, jaxpr=jaxpr, allowed=allowed)
        return results, [None] * len(results)
    options = {"axis_name": axis.name, "axis_size": axis.size, "spmd_axis_name": axis.spmd_name}
    batched = jax.vmap(lambda *xs: jaxprs.evaluate(jaxpr, xs), tuple(dims), **options)
    results = _call(batched, operands, allowed)
    return results, [0] * len(results)


def _without_high_level_steps(*operands: Any, jaxpr: Any, allowed: Any) -> Sequence[Any]:
    traced = jax.jit(lambda *xs: jaxprs.evaluate(jaxpr, xs)).trace(*operands)
    return bind(traced.lojax.jaxpr, operands, allowed)


whole_p.def_impl(_evaluate)
whole_p.def_effectful_abstract_eval(lambda *_, jaxpr, allowed: (jaxpr.out_avals, jaxpr.effects))
whole_p.to_lojax = _without_high_level_steps  # type: ignore[method-assign]
ad.primitive_jvps[whole_p] = _jvp
ad.primitive_transposes[whole_p] = _transpose
batching.fancy_primitive_batchers[whole_p] = _batch
mlir.register_lowering(whole_p, mlir.lower_fun(_fixed))
