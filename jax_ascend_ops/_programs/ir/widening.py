"""Runs one equation in float64."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import modes
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import type_of

_KNOWN = Kind.ELEMENTWISE | Kind.MOVE | Kind.REDUCTION | Kind.SUM | Kind.PRODUCT | Kind.EXTREME
_KNOWN |= Kind.ORDERING | Kind.BILINEAR | Kind.OTHER_ALGEBRA


def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def wide_type(dtype: Any) -> np.dtype:
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, jnp.complexfloating) else np.float64)


def widened(x: jax.Array) -> jax.Array:
    return x.astype(wide_type(x.dtype))


def can_be_widened(eqn: JaxprEqn) -> bool:
    """Whether `run` can compute this equation in float64.

    It cannot for a callback, a collective, or a factorisation whose result is not unique.
    """
    prepared = eqn.primitive is kernel_p and eqn.params["kernel"].layout is not None
    return kinds.has(eqn, _KNOWN) and not kinds.has(eqn, Kind.COLLECTIVE) and not prepared


def run(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """The equation's results, from operands whose floats are 64 bits wide."""
    if eqn.primitive.name == "reduce_precision":
        return operands
    params = {name: _parameter(name, value) for name, value in eqn.params.items()}
    return jaxprs.bind(eqn.replace(params=params), operands)


def _parameter(name: str, value: Any) -> Any:
    if name == "kernel":
        return dataclasses.replace(value, mode=modes.DEFAULT_MODE)
    if name == "precision":  # It may name an algorithm for a narrow type.
        return None
    if isinstance(value, np.dtype) and is_inexact(value):
        return wide_type(value)
    return _reducer(value) if walking.is_jaxpr(value) else value


def _reducer(body: Any) -> Any:
    """The scalar function of a scatter or a reduction, in float64."""

    def step(eqn: JaxprEqn) -> jaxprs.Step:
        return lambda read: run(eqn, [_wide(read(x), type_of(x)) for x in eqn.invars])

    jaxpr = jaxprs.opened(body)
    steps = {eqn: step(eqn) for eqn in jaxpr.eqns}
    zeros = [_wide(0, type_of(var)) for var in jaxpr.invars]
    closed = jax.make_jaxpr(lambda *xs: jaxprs.evaluate(body, xs, steps))(*zeros)
    return closed if isinstance(body, core.ClosedJaxpr) else closed.jaxpr


def _wide(x: Any, aval: Any) -> Any:
    dtype = wide_type(aval.dtype) if is_inexact(aval.dtype) else aval.dtype
    return jax.lax.convert_element_type(x, dtype)
