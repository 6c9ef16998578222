"""Lets `checkify` and `jax_debug_nans` see a NaN that one of our primitives produces."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

_Tree = TypeVar("_Tree")


def checked_outside(name: object, run: Callable[[], _Tree]) -> _Tree:
    """The results of a jitted call, to which alone `jax_debug_nans` and `jax_debug_infs` apply.

    On finding a NaN, `jit` reruns its function eagerly. If that leads to the primitive whose own
    evaluation made the call, it would go on for ever.
    """
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = run()
    for flag, test, word in (jax.debug_nans, jnp.isnan, "nan"), (jax.debug_infs, jnp.isinf, "inf"):
        found = jax.tree.leaves(results) if flag.value else ()
        if any(test(y).any() for y in found if jnp.issubdtype(y.dtype, jnp.inexact)):
            raise FloatingPointError(f"invalid value ({word}) encountered in {name}")
    return results


def witnessed(results: _Tree) -> _Tree:
    """`results`, each also raised to the power 1 in an equation that nothing reads.

    `checkify` tests the results of a fixed list of JAX's primitives, used or not. Of those, this
    one cannot overflow and takes sparse matrices. It is dropped before a program is compiled.
    """
    for y in jax.tree.leaves(results):
        if isinstance(y, jax.core.Tracer) and jnp.issubdtype(y.dtype, jnp.inexact):
            lax.integer_pow_p.bind(y, y=1)
    return results
