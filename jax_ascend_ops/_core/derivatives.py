"""The chain rule, for any number of operands and results."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.definition import Function, Operator, Point
from jax_ascend_ops._core.dispatch import Kernel

# Runs a kernel on operands, in the same way as the call that is being differentiated runs its own
# kernel.
Run = Callable[..., Sequence[Array]]


@dataclasses.dataclass
class _Point(Point):
    run: Run
    kernel: Kernel
    operands: Sequence[Array]
    extras: Sequence[Array]
    values: Sequence[Array]

    @property
    def results(self) -> Sequence[Array]:
        return self.values

    def __call__(self, function: Function, *operands: Array) -> Array:
        kernel = self.kernel.for_derivative(function, primal=False)
        return self.run(kernel, *(operands or [*self.operands, *self.extras]))[0]


def jvp(
    run: Run,
    kernel: Kernel,
    operands: Sequence[Array],
    tangents: Sequence[Array | None],
) -> tuple[Sequence[Array], list[Array | None]]:
    """The results and their tangents. None is a tangent that is known to be zero."""
    function, arity = kernel.function, kernel.function.arity
    with promotion.keeping_64_bits(operands[0]):
        results = run(kernel.for_derivative(function, primal=True), *operands)
        dtype = results[0].dtype
        if not jnp.issubdtype(dtype, jnp.inexact):
            return results, [None] * len(results)
        if dtype.itemsize < 4 and (arity > 1 or not isinstance(function, Operator)):
            # These partial derivatives, or their steps, would overflow a narrow type.
            _, totals = jvp(run, kernel, *jax.tree.map(in_float32, (operands, tangents)))
            return results, jax.tree.map(lambda total: total.astype(dtype), totals)
        if operands[1:]:
            tangents = jax.tree.map(lambda t: promotion.broadcast(t, results[0])[0], tangents)
        own, extras = promotion.broadcast(*operands[:arity]), operands[arity:]
        return results, _Point(run, kernel, own, extras, results).chain_rule(function, tangents)


def in_float32(x: Array) -> Array:
    return x.astype(jnp.float32)


def times(factor: float, y: Array) -> Array:
    return y * y.dtype.type(factor)


def has_short_range(x: Array) -> bool:
    """Whether its type overflows before float32 does, as float16 and the 8-bit floats do.

    In such a type 1 / x overflows where t / x does not, so a quotient is taken in float32.
    """
    return bool(jnp.finfo(x.dtype).maxexp < jnp.finfo(jnp.float32).maxexp)


def finite(x: Array) -> Array:
    """`x`, with infinities replaced by zero.

    Use it where x is multiplied by a factor that vanishes at infinity faster than x grows, so that
    the product there is 0 and not NaN.
    """
    return jnp.where(jnp.isinf(x), x.dtype.type(0), x)


@jax.custom_jvp
def quotient(a: Array, b: Array) -> Array:
    """a / b, whose slope does not square b as JAX's does, and so does not overflow early."""
    return a / b


@quotient.defjvp
def _(operands: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    y, b = quotient(*operands), operands[1]
    return y, quotient(1, b) * tangents[0] - quotient(y, b) * tangents[1]


def cubed(factor: Array, y: Array) -> Array:
    """factor · y³, in an order that neither overflows nor underflows early."""
    return factor * y * y * y
