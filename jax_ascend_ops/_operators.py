"""The public operators.

Each takes what its `jax.numpy` namesake takes, and gives the same shape, dtype and weak type.
"""

import math
from collections.abc import Callable
from typing import TypeVar

from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._calls import SocLike, call
from jax_ascend_ops._contract import DEFAULT_MODE, MODES, OPERATORS, Mode, bound

_Function = TypeVar("_Function", bound=Callable[..., object])


def _documented(function: _Function) -> _Function:
    """Ends an operator's docstring with its arguments and bounds, from the table."""
    row = OPERATORS[function.__name__]
    lines = ["", "", "Args:", f"  x: A real{' or complex' * row.takes_complex} array or scalar."]
    if row.family != "exact":
        default, portable, fast = (bound(row.name, mode, "float32") for mode in MODES)
        reach = f", for |x| ≤ {row.fast_limit:.0e}" * math.isfinite(row.fast_limit)
        lines += [
            "  mode: The error allowed, given here for float32.",
            f'    "high_precision": {default:g} ULP on the CPU, {portable:g} elsewhere.',
            f'    "portable": {portable:g} ULP, in 32-bit arithmetic on every device.',
            f'    "high_performance": {fast:g} ULP{reach}.',
        ]
    lines.append("  soc: An Ascend chip's name or a `tiling.Soc`, to run in its per-core blocks.")
    function.__doc__ = (function.__doc__ or "") + "\n".join(lines)
    return function


@_documented
def cos(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The cosine of `x`, in radians."""
    return call("cos", x, mode, soc)


@_documented
def sin(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The sine of `x`, in radians."""
    return call("sin", x, mode, soc)


@_documented
def sincos(
    x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> tuple[Array, Array]:
    """The sine and the cosine of `x`, for less than the cost of two calls."""
    return call("sincos", x, mode, soc)


@_documented
def tan(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The tangent of `x`, in radians."""
    return call("tan", x, mode, soc)


@_documented
def cospi(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """cos πx: exactly ±1 at integers, and +0 halfway between them."""
    return call("cospi", x, mode, soc)


@_documented
def sinpi(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """sin πx: zero with the sign of `x` at integers, and exactly ±1 halfway between them."""
    return call("sinpi", x, mode, soc)


@_documented
def acos(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc cosine of `x`, in [0, π]; NaN outside [-1, 1]."""
    return call("acos", x, mode, soc)


@_documented
def asin(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc sine of `x`, in [-π/2, π/2]; NaN outside [-1, 1]."""
    return call("asin", x, mode, soc)


@_documented
def atan(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc tangent of `x`, in [-π/2, π/2]."""
    return call("atan", x, mode, soc)


@_documented
def cosh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic cosine of `x`, finite wherever the exact value fits the dtype."""
    return call("cosh", x, mode, soc)


@_documented
def sinh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic sine of `x`, finite wherever the exact value fits the dtype."""
    return call("sinh", x, mode, soc)


@_documented
def tanh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic tangent of `x`. Its derivative stays accurate in the tails."""
    return call("tanh", x, mode, soc)


@_documented
def acosh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic cosine of `x`; NaN below 1."""
    return call("acosh", x, mode, soc)


@_documented
def asinh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic sine of `x`."""
    return call("asinh", x, mode, soc)


@_documented
def atanh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic tangent of `x`: infinite at ±1, and NaN beyond."""
    return call("atanh", x, mode, soc)


@_documented
def square(x: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """x · x, correctly rounded for real `x`. Integers wrap on overflow."""
    return call("square", x, DEFAULT_MODE, soc)


@_documented
def trunc(x: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """`x` rounded towards zero, keeping its sign. Integers are unchanged; the derivative is 0."""
    return call("trunc", x, DEFAULT_MODE, soc)
