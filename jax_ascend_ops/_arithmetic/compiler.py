"""Workarounds for XLA. Each is an identity in value, and costs nothing once LLVM has seen it."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _words(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.dtype(f"uint{jnp.finfo(x.dtype).bits}"))


def opaque(x: Array) -> Array:
    """`x`, hidden from XLA's algebraic simplifier.

    The simplifier rewrites (x + c) - c as x, which undoes rounding tricks and error-free sums, and
    removes a narrowing cast that a widening one follows. It does not know that w | (w & w') is w.
    """
    words = _words(x)
    return lax.bitcast_convert_type(words | (words & words.dtype.type(1)), x.dtype)


def sealed(x: Array) -> Array:
    """`x`, as the result of an operation that XLA's CPU backend thinks is expensive.

    XLA judges operations one at a time, and a kernel is many cheap ones. Unsealed, it is copied
    into every consumer, recomputed for each row of a broadcast, and torn into a dozen loops by the
    library fusion ahead of a reduction. An integer division is expensive and unknown to that
    library, so XLA treats the kernel as it treats its own cosine. LLVM sees that the divisor is 1.
    """
    words = _words(x)
    one = words.dtype.type(1)
    return lax.bitcast_convert_type(lax.div(words, (words | one) & one), x.dtype)


def in_one_loop(*results: Array) -> tuple[Array, ...]:
    """`results`, computed by a single CPU loop, so that what they share is computed once.

    XLA's CPU backend gives each array its own loop, except for the results of one variadic
    reduction. This one ORs each element with a copy of itself; an axis of length 1 would be
    simplified away.
    """
    shape = results[0].shape
    doubled = tuple(jnp.broadcast_to(_words(y)[..., None], (*shape, 2)) for y in results)
    zeros = tuple(np.zeros((), words.dtype) for words in doubled)
    merged = lax.reduce(
        doubled, zeros, lambda a, b: tuple(map(lax.bitwise_or, a, b)), (len(shape),)
    )
    return tuple(lax.bitcast_convert_type(w, y.dtype) for w, y in zip(merged, results, strict=True))
