"""Lets `checkify` see a NaN that one of our primitives produces, and blame the right line."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

_Tree = TypeVar("_Tree")


def witnessed(results: _Tree) -> _Tree:
    """`results`, each also raised to the power 1 in an equation that nothing reads.

    `checkify` tests the results of a fixed list of JAX's primitives, used or not. Of those, this
    one cannot overflow and takes sparse matrices. It is dropped before a program is compiled.
    """
    for y in jax.tree.leaves(results):
        if isinstance(y, jax.core.Tracer) and jnp.issubdtype(y.dtype, jnp.inexact):
            lax.integer_pow_p.bind(y, y=1)
    return results
