"""A sum that XLA's CPU backend computes in the same loop as its terms.

That backend hands an ordinary sum to a library, or cuts it into windows. Either way our kernels'
results are stored first. A reduction stays in XLA's own loop if its reducer is not a bare addition,
and if none of its axes is longer than a window of 32. Everywhere else, and to every transformation,
this primitive is `reduce_sum`.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import nan_checks

Axes = tuple[int, ...]

# The innermost loop is vectorised, 8 elements at a time. These lengths leave at most one over.
_RUNS = (32, 24, 16, 8, 25, 17, 9)
# A shorter loop is unrolled, and the one around it is vectorised, if that is long.
_UNROLLED, _LONG = 4, 64
_SMALLEST = 4096

sum_p = Primitive("ascend_sum")


def can_replace(eqn: JaxprEqn) -> bool:
    if eqn.primitive is not lax.reduce_sum_p or eqn.params.get("out_sharding") is not None:
        return False
    terms: Any = eqn.invars[0].aval
    return bool(eqn.params["axes"]) and terms.dtype in (np.float32, np.float64)


def in_loop(terms: Array, axes: Sequence[int], widen: bool) -> Array:
    """The sum over `axes`. It may add float32 terms in float64 only if `widen` is true."""
    return nan_checks.witnessed(sum_p.bind(terms, axes=tuple(map(int, axes)), widen=widen))


def plain(terms: Array, *, axes: Axes, widen: bool = False) -> Array:
    return lax.reduce_sum(terms, axes)


def _run_length(shape: Sequence[int], axis: int) -> int | None:
    """How many terms along `axis` one loop adds up; None if every choice would be slow."""
    n = shape[axis]
    if axis < len(shape) - 1:
        return _UNROLLED if n % _UNROLLED == 0 and shape[-1] >= _LONG else None
    if n <= _UNROLLED:
        return n if axis and shape[-2] >= _LONG else None
    return next((run for run in _RUNS if n % run == 0), None)


def _fused(terms: Array, *, axes: Axes, widen: bool) -> Array:
    """Adds up short runs in the terms' own loop, and then their totals, in float64 if it may.

    A vector's lane adds its terms one after another, and a large one swallows those that follow.
    In a run of 32 a lane has only four.
    """
    shape, axis = terms.shape, max(axes)
    static = all(isinstance(n, int) for n in shape)
    if not (static and math.prod(shape) >= _SMALLEST and (run := _run_length(shape, axis))):
        return plain(terms, axes=axes)
    wide = np.float64 if widen and shape[axis] > 8 * run else terms.dtype
    with jax.enable_x64(wide == np.float64):
        runs = terms.reshape(*shape[:axis], -1, run, *shape[axis + 1 :])
        zero = terms.dtype.type(0)
        totals = lax.reduce(runs, zero, lambda a, b: compiler.opaque(a + b), [axis + 1])
        return plain(totals.astype(wide), axes=axes).astype(terms.dtype)


def _lower_for_cpu(context: Any, terms: Any, **params: Any) -> Any:
    # Several devices cannot combine their partial sums by a reducer that they do not know.
    alone = getattr(context.module_context.axis_context, "num_devices", None) == 1
    alone &= not compiler.has_explicit_axes(*context.avals_in)
    return mlir.lower_fun(_fused if alone else plain, False)(context, terms, **params)


def _type(terms: Any, *, axes: Axes, widen: bool) -> Any:
    return jax.make_jaxpr(lambda terms: plain(terms, axes=axes))(terms).out_avals[0]


def _transpose(cotangent: Any, terms: Any, *, axes: Axes, widen: bool) -> Any:
    if isinstance(cotangent, ad.Zero):
        return [None]
    return jax.linear_transpose(lambda terms: plain(terms, axes=axes), terms.aval)(cotangent)


def _batch(operands: Sequence[Array], dims: Sequence[int], *, axes: Axes, widen: bool) -> Any:
    (terms,), (dim,) = operands, dims
    total = sum_p.bind(terms, axes=tuple(axis + (axis >= dim) for axis in axes), widen=widen)
    return total, dim - sum(axis < dim for axis in axes)


sum_p.def_impl(plain)
sum_p.def_abstract_eval(_type)
ad.defjvp(sum_p, lambda tangent, _, **params: plain(tangent, **params))
ad.primitive_transposes[sum_p] = _transpose
batching.primitive_batchers[sum_p] = _batch
mlir.register_lowering(sum_p, _lower_for_cpu, platform="cpu")
mlir.register_lowering(sum_p, mlir.lower_fun(plain, False))
