"""The chain rule, for any number of operands and results."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.definition import Function

# Runs any function as the call that is being differentiated runs its own.
Evaluate = Callable[[Function, Sequence[Array]], Sequence[Array]]


@dataclasses.dataclass
class _Point:
    evaluate: Evaluate
    operands: Sequence[Array]
    results: Sequence[Array]
    extras: Sequence[Array]

    @property
    def x(self) -> Array:
        return self.operands[0]

    @property
    def y(self) -> Array:
        return self.results[0]

    def __call__(self, function: Function, *operands: Array) -> Array:
        return self.evaluate(function, operands or [*self.operands, *self.extras])[0]


def jvp(
    evaluate: Evaluate,
    function: Function,
    operands: Sequence[Array],
    tangents: Sequence[Array | None],
) -> tuple[Sequence[Array], list[Array | None]]:
    """The results and their tangents.

    None is a tangent that is known to be zero. Its partial derivative is never formed, so it
    cannot bring in a NaN.
    """
    results = evaluate(function, operands)
    totals: list[Array | None] = [None] * len(results)
    if not jnp.issubdtype(results[0].dtype, jnp.inexact):
        return results, totals
    arity = function.arity
    point = _Point(evaluate, promotion.broadcast(*operands[:arity]), results, operands[arity:])
    for partial, tangent in zip(function.partials, tangents, strict=False):
        if tangent is not None:
            tangent = promotion.broadcast(tangent, results[0])[0] if operands[1:] else tangent
            terms = partial(point, tangent) if function.parts else [partial(point, tangent)]
            totals = [b if a is None else a + b for a, b in zip(totals, terms, strict=True)]
    return results, totals


def times(factor: float, y: Array) -> Array:
    return y * y.dtype.type(factor)


def finite(x: Array) -> Array:
    """For a factor whose partner vanishes at infinity, and faster."""
    return jnp.where(jnp.isinf(x), x.dtype.type(0), x)


def cubed(factor: Array, y: Array) -> Array:
    """factor · y³, in an order that neither overflows nor underflows early."""
    return factor * y * y * y
