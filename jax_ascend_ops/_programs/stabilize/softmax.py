"""logsumexp and log_softmax, in forms that keep what the smaller terms add to the largest.

After a shift by the maximum, the largest term is 1. The usual forms add the others to it, and so
round them away. These leave that 1 out of the sum, and take log1p.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ascend_ops._core.definition import Rule

Axis = tuple[int, ...]

# With a maximum in this range no exponential overflows, and a shift would be cancelled by the
# logarithm when the terms are log-probabilities.
_UNSHIFTED = -20.0, -1.0
# A probability above this has a complement that is best found as the sum of the others.
_DOMINANT = 0.75


def _total(x: Array, axis: Axis) -> Array:
    return jnp.sum(x, axis, keepdims=True)


def _widened(x: Array) -> Array:
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


def _largest(x: Array, axis: Axis) -> Array:
    """The maximum if it is finite, and otherwise 0."""
    top = jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=-jnp.inf)
    return jnp.where(jnp.isfinite(top), top, 0)


def _log_total(shifted: Array, terms: Array, axis: Axis) -> Array:
    """The logarithm of the sum of `terms`, which are exp(shifted)."""
    ones = (shifted == 0).astype(terms.dtype)
    rest, count = _total(terms - ones, axis), _total(ones, axis)
    some = count > 0
    beside_one = jnp.log1p(jnp.where(some, rest + (count - 1), 0))
    return jnp.where(some, beside_one, jnp.log(jnp.where(some, 1, rest)))


def logsumexp(x: Array, axis: Axis) -> Array:
    wide = _widened(x)
    top = _largest(wide, axis)
    shift = jnp.where((top > _UNSHIFTED[0]) & (top < _UNSHIFTED[1]), 0, top)
    shifted = wide - shift
    return (shift + _log_total(shifted, jnp.exp(shifted), axis)).astype(x.dtype)


def _with_terms(x: Array, axis: Axis) -> tuple[Array, Array]:
    shifted = x - _largest(x, axis)
    terms = jnp.exp(shifted)
    return shifted - _log_total(shifted, terms, axis), terms


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log_softmax(x: Array, axis: Axis) -> Array:
    return _with_terms(x, axis)[0]


@_log_softmax.defjvp
def _(axis: Axis, operands: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """t - Σ p · t, in which the dominant class's own share is taken out before it can cancel."""
    (x,), (t,) = operands, tangents
    y, terms = _with_terms(x, axis)
    p = terms / _total(terms, axis)
    dominant = p > _DOMINANT
    first, others = jnp.where(dominant, p, 0), jnp.where(dominant, 0, p)
    own = jnp.where(dominant, _total(others, axis) * t, t - _total(first * t, axis))
    return y, own - _total(others * t, axis)


def log_softmax(x: Array, axis: Axis) -> Array:
    return _log_softmax(_widened(x), axis).astype(x.dtype)


RULES = {
    logsumexp: (Rule("log(sum(exp(x)))"), Rule("jax.nn.logsumexp(x)")),
    log_softmax: (
        Rule("x - log(sum(exp(x)))"),
        Rule("x - jax.nn.logsumexp(x)"),
        Rule("log(exp(x) / sum(exp(x)))"),
        Rule("log(jax.nn.softmax(x))"),
        Rule("jax.nn.log_softmax(x)"),
    ),
}
