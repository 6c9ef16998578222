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
    product,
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


def parts(name: str) -> tuple[str, ...]:
    """The kernel behind each result."""
    return ("sincos_sin", "sincos_cos") if name in ("sincos", "sincos_product") else (name,)


def _is_exact(name: str) -> bool:
    return name in OPERATORS and OPERATORS[name].family == "exact"


def _arithmetic_for(name: str, mode: Mode, platform: Platform, dtype: np.dtype) -> Arithmetic:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return choose_arithmetic(mode, platform, jnp.finfo(dtype).dtype)
    if name == "sincos_product":
        precise = choose_arithmetic(mode, platform, dtype)
        # Its bound is absolute, and the short polynomials keep it.
        return precisions.ROUGH_DOUBLE if precise is precisions.DOUBLE else precise
    return choose_arithmetic(mode, platform, dtype, KERNELS[parts(name)[0]].shortcuts)


def _complex(name: str, arithmetic: Arithmetic, platform: Platform, z: Array) -> Array:
    components = getattr(complex_plane, name.removeprefix("sincos_"))(
        arithmetic, lax.real(z), lax.imag(z)
    )
    return lax.complex(*(map(compiler.sealed, components) if platform == "cpu" else components))


def run(
    name: str,
    mode: Mode,
    platform: Platform,
    x: Array,
    *words: Array,
    formats: tuple[str, ...] = (),
) -> tuple[Array, ...]:
    """The results of the kernel that `platform` uses, for an `x` that is already promoted."""
    if _is_exact(name):
        with jax.enable_x64(x.dtype in (np.int64, np.uint64, np.float64, np.complex128)):
            return (getattr(exact, name)(x),)
    arithmetic = _arithmetic_for(name, mode, platform, x.dtype)

    def kernel(*operands: Array) -> tuple[Array, ...]:
        if name == "sincos_product":
            return product.sincos(arithmetic, x.dtype, formats, operands)
        return tuple(KERNELS[part](arithmetic, *operands) for part in parts(name))

    # Also when the caller has x64 on: no stray 64-bit constant may reach a 32-bit kernel.
    with jax.enable_x64(arithmetic.dtype == np.float64):
        if jnp.issubdtype(x.dtype, jnp.complexfloating):
            return tuple(_complex(part, arithmetic, platform, x) for part in parts(name))
        operands = words or (x,)
        if platform != "cpu":
            return kernel(*operands)
        # A reduction of narrow floats would go through float32 temporaries.
        if len(parts(name)) > 1 and x.dtype.itemsize >= 4:
            return compiler.in_one_loop(kernel, *operands)
        return tuple(map(compiler.sealed, kernel(*operands)))


_float32_kernels: dict[tuple[str, Arithmetic | None], Callable[[Array], Any]] = {}


def on_platform(name: str, mode: Mode, platform: Platform) -> Callable[[Array], Any]:
    """The float32 kernel of `platform`, to be swept on whatever device is at hand.

    Modes and platforms that share a kernel get the same function, so that it is swept once.
    """

    def function(x: Array) -> Any:
        results = run(name, mode, platform, x)
        return results if len(results) > 1 else results[0]

    float32 = np.dtype(np.float32)
    arithmetic = None if _is_exact(name) else _arithmetic_for(name, mode, platform, float32)
    return _float32_kernels.setdefault((name, arithmetic), function)
