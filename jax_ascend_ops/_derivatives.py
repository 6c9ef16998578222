"""Derivative rules. Each is written in our own kernels, so it can be differentiated again.

Where the textbook formula would cancel, overflow or round too often, the slope has a kernel of its
own, named after the operator, and that kernel has a rule here too.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ascend_ops import _dispatch, _primitive, _tiling
from jax_ascend_ops._contract import Mode

# f(name) is that kernel at the same x, in the same mode and blocks.
Sibling = Callable[[str], Array]


def _times(factor: float, y: Array) -> Array:
    return y * y.dtype.type(factor)


def _finite(x: Array) -> Array:
    """For a factor whose partner vanishes at infinity, and faster."""
    return jnp.where(jnp.isinf(x), x.dtype.type(0), x)


def _cubed(factor: Array, y: Array) -> Array:
    """factor · y³, in an order that neither overflows nor underflows early."""
    return factor * y * y * y


SLOPES: dict[str, Callable[[Array, Sibling], Array]] = {
    "sin": lambda x, f: f("cos"),
    "cos": lambda x, f: -f("sin"),
    "tan": lambda x, f: f("tan_slope"),
    "tan_slope": lambda x, f: _times(2, f("tan")) * f("tan_slope"),
    "sinpi": lambda x, f: _times(math.pi, f("cospi")),
    "cospi": lambda x, f: f("cospi_slope"),
    "cospi_slope": lambda x, f: _times(-(math.pi**2), f("cospi")),
    "asin": lambda x, f: f("asin_slope"),
    "acos": lambda x, f: -f("asin_slope"),
    "asin_slope": lambda x, f: _cubed(x, f("asin_slope")),
    "atan": lambda x, f: f("atan_slope"),
    "atan_slope": lambda x, f: _times(-2, _finite(x) * f("atan_slope")) * f("atan_slope"),
    "sinh": lambda x, f: f("cosh"),
    "cosh": lambda x, f: f("sinh"),
    "tanh": lambda x, f: f("tanh_slope"),
    "tanh_slope": lambda x, f: _times(-2, f("tanh")) * f("tanh_slope"),
    "asinh": lambda x, f: f("asinh_slope"),
    "asinh_slope": lambda x, f: _cubed(-_finite(x), f("asinh_slope")),
    "acosh": lambda x, f: f("acosh_slope"),
    "acosh_slope": lambda x, f: _cubed(-_finite(x), f("acosh_slope")),
    "atanh": lambda x, f: f("atanh_slope"),
    "atanh_slope": lambda x, f: _times(2, x * f("atanh_slope")) * f("atanh_slope"),
    "square": lambda x, f: x + x,
}


@dataclasses.dataclass(frozen=True)
class Call:
    """A kernel, and the options that a user's call fixes for it and for its derivatives.

    Calling it gives a tuple of results. The first operand is the promoted argument, which is
    differentiated. Only `sincos_product` has more: its factors' exact bits, laid out as `formats`.
    """

    name: str
    mode: Mode
    soc: _tiling.Soc | None = None
    planned_as: str = ""
    formats: tuple[str, ...] = ()

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        return _differentiable(self, *operands)

    @property
    def result_count(self) -> int:
        return len(_dispatch.parts(self.name))

    def run(self, platform: _dispatch.Platform, *operands: Array) -> Sequence[Array]:
        return _dispatch.run(self.name, self.mode, platform, *operands, formats=self.formats)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
        results, x, tangent = self(*primals), primals[0], tangents[0]
        if self.name == "trunc" or not jnp.issubdtype(x.dtype, jnp.inexact):
            return results, (jnp.zeros_like(tangent),)
        if self.result_count == 2:
            sine, cosine = results
            return results, (tangent * cosine, -tangent * sine)

        @functools.cache
        def sibling(name: str) -> Array:
            return results[0] if name == self.name else dataclasses.replace(self, name=name)(x)[0]

        return results, (tangent * SLOPES[self.name](x, sibling),)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(call: Call, *operands: Array) -> tuple[Array, ...]:
    kernel = functools.partial(_primitive.bind, Call(call.name, call.mode, formats=call.formats))
    if call.soc is None:
        return kernel(*operands)
    return _tiling.run_operator(kernel, call.planned_as, call.soc, *operands)


_differentiable.defjvp(Call.jvp)
