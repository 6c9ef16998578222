"""The chain rule, for any number of operands and results."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.dispatch import Kernel

# Runs a kernel on operands as the call that is being differentiated runs its own.
Run = Callable[..., Sequence[Array]]


@dataclasses.dataclass
class _Point:
    run: Run
    kernel: Kernel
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
        kernel = self.kernel.for_derivative(function, primal=False)
        return self.run(kernel, *(operands or [*self.operands, *self.extras]))[0]


def jvp(
    run: Run,
    kernel: Kernel,
    operands: Sequence[Array],
    tangents: Sequence[Array | None],
) -> tuple[Sequence[Array], list[Array | None]]:
    """The results and their tangents.

    None is a tangent that is known to be zero. Its partial derivative is never formed, so it
    cannot bring in a NaN.
    """
    function = kernel.function
    results = run(kernel.for_derivative(function, primal=True), *operands)
    totals: list[Array | None] = [None] * len(results)
    if not jnp.issubdtype(results[0].dtype, jnp.inexact):
        return results, totals
    arity = function.arity
    point = _Point(run, kernel, promotion.broadcast(*operands[:arity]), results, operands[arity:])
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
