"""Lets `checkify` see a NaN that a kernel produces."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr


def witnessed(results: Sequence[Array]) -> tuple[Array, ...]:
    """`results`, each also given to an addition that nothing reads.

    `checkify` tests the results of a fixed list of JAX's primitives, used or not. y + y is NaN
    only where y is, and is dropped before any program is compiled.
    """
    for y in results:
        if isinstance(y, jax.core.Tracer) and jnp.issubdtype(y.dtype, jnp.inexact):
            lax.add(y, y)
    return tuple(results)


def without_witnesses(jaxpr: Jaxpr) -> Jaxpr:
    read = {id(x) for x in (*jaxpr.outvars, *(x for eqn in jaxpr.eqns for x in eqn.invars))}
    return jaxpr.replace(
        eqns=[e for e in jaxpr.eqns if e.primitive is not lax.add_p or id(e.outvars[0]) in read]
    )
