"""Derivative rules. Each is written in our own kernels, so it can be differentiated again.

Where the textbook formula would cancel, overflow or round too often, the slope has a kernel of its
own, named after the operator, and that kernel has a rule here too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_ascend_ops import _dispatch, _tiling
from jax_ascend_ops._contract import Mode

# f(name) is that kernel at the same x, in the same mode and blocks.
Sibling = Callable[[str], Any]


def _times(factor: float, y: Array) -> Array:
    return y * y.dtype.type(factor)


SLOPES: dict[str, Callable[[Array, Sibling], Any]] = {
    "sin": lambda x, f: f("cos"),
    "cos": lambda x, f: -f("sin"),
    "sincos": lambda x, f: (f("sincos")[1], -f("sincos")[0]),
    "tan": lambda x, f: f("tan_slope"),
    "tan_slope": lambda x, f: _times(2, f("tan")) * f("tan_slope"),
    "sinpi": lambda x, f: _times(math.pi, f("cospi")),
    "cospi": lambda x, f: f("cospi_slope"),
    "cospi_slope": lambda x, f: _times(-(math.pi**2), f("cospi")),
    "asin": lambda x, f: f("asin_slope"),
    "acos": lambda x, f: -f("asin_slope"),
    "asin_slope": lambda x, f: x * f("asin_slope") * f("asin_slope") * f("asin_slope"),
    "atan": lambda x, f: f("atan_slope"),
    "atan_slope": lambda x, f: _times(-2, x * f("atan_slope")) * f("atan_slope"),
    "sinh": lambda x, f: f("cosh"),
    "cosh": lambda x, f: f("sinh"),
    "tanh": lambda x, f: f("tanh_slope"),
    "tanh_slope": lambda x, f: _times(-2, f("tanh")) * f("tanh_slope"),
    "asinh": lambda x, f: f("asinh_slope"),
    "asinh_slope": lambda x, f: -x * f("asinh_slope") * f("asinh_slope") * f("asinh_slope"),
    "acosh": lambda x, f: f("acosh_slope"),
    "acosh_slope": lambda x, f: -x * f("acosh_slope") * f("acosh_slope") * f("acosh_slope"),
    "atanh": lambda x, f: f("atanh_slope"),
    "atanh_slope": lambda x, f: _times(2, x * f("atanh_slope")) * f("atanh_slope"),
    "square": lambda x, f: x + x,
}


class Settings(NamedTuple):
    """What a user's call fixes for every kernel in its derivatives."""

    operator: str
    mode: Mode
    soc: _tiling.Soc | None


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(name: str, settings: Settings, x: Array) -> Any:
    kernel = functools.partial(_dispatch.evaluate, name, settings.mode)
    if settings.soc is None:
        return kernel(x)
    return _tiling.run_operator(kernel, settings.operator, settings.soc, x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(name: str, settings: Settings, x: Array) -> Any:
    """The named kernel at a promoted `x`, with its derivative rule."""
    return _evaluate(name, settings, x)


@differentiable.defjvp
def _jvp(name: str, settings: Settings, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (x,), (tangent,) = primals, tangents
    sibling = functools.cache(lambda other: differentiable(other, settings, x))
    if name == "trunc":
        return sibling(name), jnp.zeros_like(tangent)
    return sibling(name), jax.tree.map(lambda slope: tangent * slope, SLOPES[name](x, sibling))
