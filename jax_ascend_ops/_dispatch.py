"""Chooses, for a mode, a dtype and a platform, the arithmetic in which a kernel runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, compiler, precisions
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._contract import OPERATORS, Mode
from jax_ascend_ops._kernels import (
    circular,
    complex_plane,
    exact,
    half_turns,
    hyperbolic,
    inverse_circular,
    inverse_hyperbolic,
    quadratics,
)
from jax_ascend_ops._kernels.kernel import Kernel

Platform = Literal["cpu", "accelerator"]

KERNELS: dict[str, Kernel] = {
    name: value
    for module in (
        circular,
        half_turns,
        hyperbolic,
        inverse_circular,
        inverse_hyperbolic,
        quadratics,
    )
    for name, value in vars(module).items()
    if isinstance(value, Kernel)
}


def choose_arithmetic(
    mode: Mode, platform: Platform, dtype: np.dtype, shortcuts: tuple[Arithmetic, ...] = ()
) -> Arithmetic:
    """The cheapest arithmetic that keeps the bound of `mode` for results of a real `dtype`."""
    if dtype == np.float64:
        precise, cheap = precisions.DOUBLE_PAIR, [precisions.BARE_DOUBLE]
    elif platform == "cpu" and mode != "portable":
        precise, cheap = precisions.DOUBLE, [precisions.ROUGH_DOUBLE, precisions.SINGLE]
        if dtype != np.float32:
            precise = _narrow_double(dtype)
    else:
        precise = precisions.SINGLE_PAIR if dtype == np.float32 else precisions.HALF_PAIR
        cheap = [precisions.SINGLE_ANYWHERE]
    if mode == "high_performance":
        return next((arithmetic for arithmetic in shortcuts if arithmetic in cheap), precise)
    return precise


@functools.cache
def _narrow_double(dtype: np.dtype) -> Arithmetic:
    """A narrow type's short significand and range need fewer windows of 1/π."""
    return dataclasses.replace(
        precisions.HALF_DOUBLE,
        input_bits=bits.precision(dtype),
        input_exponent=int(jnp.finfo(dtype).maxexp),
    )


def _parts(name: str) -> tuple[str, ...]:
    return (name in OPERATORS and OPERATORS[name].parts) or (name,)


def _arithmetic_for(name: str, mode: Mode, platform: Platform, dtype: np.dtype) -> Arithmetic:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return choose_arithmetic(mode, platform, jnp.finfo(dtype).dtype)
    return choose_arithmetic(mode, platform, dtype, KERNELS[_parts(name)[0]].shortcuts)


def finish(platform: Platform, *results: Array) -> tuple[Array, ...]:
    """Makes the compiler treat a kernel's real results as one operation."""
    if platform != "cpu":
        return results
    return compiler.in_one_loop(*results) if len(results) > 1 else (compiler.sealed(*results),)


def _run(name: str, mode: Mode, platform: Platform, x: Array) -> Any:
    arithmetic = _arithmetic_for(name, mode, platform, x.dtype)
    # Also when the caller has x64 on: no stray 64-bit constant may reach a 32-bit kernel.
    with jax.enable_x64(arithmetic.dtype == np.float64):
        if jnp.issubdtype(x.dtype, jnp.complexfloating):
            results = tuple(_run_complex(part, arithmetic, platform, x) for part in _parts(name))
        else:
            results = finish(platform, *(KERNELS[part](arithmetic, x) for part in _parts(name)))
    return results if len(results) > 1 else results[0]


def _run_complex(name: str, arithmetic: Arithmetic, platform: Platform, z: Array) -> Array:
    real, imag = getattr(complex_plane, name)(arithmetic, lax.real(z), lax.imag(z))
    return lax.complex(*finish(platform, real), *finish(platform, imag))


def by_platform(function: Callable[..., Any], *arguments: Any) -> Any:
    """function(platform, *arguments), for whichever platform the program is lowered to."""
    return lax.platform_dependent(
        *arguments,
        cpu=functools.partial(function, "cpu"),
        default=functools.partial(function, "accelerator"),
    )


def evaluate(name: str, mode: Mode, x: Array) -> Any:
    """The named kernel's result, or tuple of results, for an `x` that is already promoted."""
    if name in OPERATORS and OPERATORS[name].family == "exact":
        return by_platform(lambda _, x: getattr(exact, name)(x), x)
    return by_platform(functools.partial(_run, name, mode), x)


_forced: dict[tuple[str, Arithmetic | None], Callable[[Array], Any]] = {}


def on_platform(name: str, mode: Mode, platform: Platform) -> Callable[[Array], Any]:
    """The kernel that `platform` would run, for testing on whatever device is at hand.

    Modes and platforms that share an arithmetic in every dtype get the same function.
    """
    if name in OPERATORS and OPERATORS[name].family == "exact":
        return getattr(exact, name)
    key = tuple(_arithmetic_for(name, mode, platform, np.dtype(dtype)) for dtype in (np.float32,))
    return _forced.setdefault((name, *key), functools.partial(_run, name, mode, platform))
