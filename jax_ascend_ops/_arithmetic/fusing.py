"""Fused multiply-add, for a jax that has it (`features.HAS_FMA`)."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs


def fma(a: Any, b: Any, c: Any) -> Array:
    """a · b + c, rounded once. Python numbers take the dtype of the others."""
    dtype = next(x.dtype for x in (a, b, c) if hasattr(x, "dtype"))
    return lax.fma(*(jnp.asarray(x, dtype) for x in (a, b, c)))  # type: ignore[attr-defined]


def product(a: Any, b: Any) -> Array:
    """a · b, rounded, in a form that no compiler can contract into a later sum."""
    return fma(a, b, 0.0)


def contracted(function: Callable[..., Sequence[Array]]) -> Callable[..., Sequence[Array]]:
    """`function` of scalars, with each product that only a sum reads fused into that sum.

    A CPU's compiler does this unasked, and a GPU's does not.
    """

    def run(*operands: Array) -> Sequence[Array]:
        with jax.disable_jit():  # One flat program.
            program = jax.make_jaxpr(function)(*operands)
        products = _lone_products(program.eqns, program.jaxpr.outvars)
        steps: dict[JaxprEqn, jaxprs.Step] = {}
        for eqn in program.eqns:
            found = [None if isinstance(x, Literal) else products.get(x) for x in eqn.invars]
            side = 1 if found[1:] and found[1] else 0
            if eqn.primitive in (lax.add_p, lax.sub_p) and (term := found[side]):
                steps[eqn] = functools.partial(_fused_sum, eqn, side, term)
        return jaxprs.evaluate(program, operands, steps)

    return run


def _fused_sum(eqn: JaxprEqn, side: int, term: JaxprEqn, read: jaxprs.Read) -> list[Array]:
    """A sum or a difference whose operand on this side is the product `term`."""
    (a, b), c = map(read, term.invars), read(eqn.invars[1 - side])
    if eqn.primitive is lax.sub_p:
        a, c = (-a, c) if side else (a, -c)
    return [fma(a, b, c)]


def _lone_products(eqns: Sequence[JaxprEqn], results: Sequence[Any]) -> dict[Any, JaxprEqn]:
    """The products of floats that one live operation reads."""
    readers = collections.Counter(map(id, results))
    for eqn in reversed(eqns):
        if any(readers[id(y)] for y in eqn.outvars):
            readers.update(map(id, eqn.invars))
    products = {eqn.outvars[0]: eqn for eqn in eqns if eqn.primitive is lax.mul_p}
    return {
        y: eqn
        for y, eqn in products.items()
        if readers[id(y)] == 1 and jnp.issubdtype(y.aval.dtype, jnp.floating)  # type: ignore[attr-defined]
    }
