"""Fused multiply-add, for a jax that has it (`jax_features.HAS_FMA`)."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal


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
        jaxpr = program.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *operands]))  # noqa: B905

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        products = _lone_products(jaxpr.eqns, jaxpr.outvars)
        for eqn in jaxpr.eqns:
            arguments = list(map(read, eqn.invars))
            found = [None if isinstance(x, Literal) else products.get(x) for x in eqn.invars]
            if eqn.primitive in (lax.add_p, lax.sub_p) and any(found):
                side = 1 if found[1] else 0
                (a, b), c = map(read, found[side].invars), arguments[1 - side]  # type: ignore[union-attr]
                if eqn.primitive is lax.sub_p:
                    a, c = (-a, c) if side else (a, -c)
                result = fma(a, b, c)
            else:
                result = eqn.primitive.bind(*arguments, **eqn.params)
            results = result if eqn.primitive.multiple_results else [result]
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    return run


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
