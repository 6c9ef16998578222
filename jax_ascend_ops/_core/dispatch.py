"""Chooses, for a mode, a platform and a dtype, the arithmetic in which a formula runs."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._arithmetic.precisions import (
    BARE_DOUBLE,
    DOUBLE,
    DOUBLE_PAIR,
    HALF_DOUBLE,
    HALF_PAIR,
    ROUGH_DOUBLE,
    SINGLE,
    SINGLE_ANYWHERE,
    SINGLE_PAIR,
    Arithmetic,
)
from jax_ascend_ops._core import modes, promotion, rounding
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.modes import Mode, Platform

# The arithmetic for results that are narrow, float32 and float64. Any formula may use these.
ARITHMETICS: dict[tuple[Mode, Platform], tuple[Arithmetic, Arithmetic, Arithmetic]] = {
    ("high_precision", "cpu"): (HALF_DOUBLE, DOUBLE, DOUBLE_PAIR),
    ("high_precision", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("portable", "cpu"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("portable", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("high_performance", "cpu"): (HALF_DOUBLE, DOUBLE, DOUBLE_PAIR),
    ("high_performance", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
}
# What "high_performance" takes in place of each, if the function lists it among its shortcuts.
CHEAPER: dict[Arithmetic, tuple[Arithmetic, ...]] = {
    HALF_DOUBLE: (ROUGH_DOUBLE, SINGLE),
    DOUBLE: (ROUGH_DOUBLE, SINGLE),
    HALF_PAIR: (SINGLE_ANYWHERE,),
    SINGLE_PAIR: (SINGLE_ANYWHERE,),
    DOUBLE_PAIR: (BARE_DOUBLE,),
}


@functools.cache
def arithmetic_for(
    function: Function, mode: Mode, platform: Platform, dtype: np.dtype
) -> Arithmetic:
    real = jnp.finfo(dtype).dtype
    column = ("narrow", "float32", "float64").index(modes.width(real))
    chosen = ARITHMETICS[mode, platform][column]
    if real != dtype:  # A component is the product of two results, so each must be precise.
        return chosen
    if mode == "high_performance":
        chosen = next((a for a in function.shortcuts if a in CHEAPER[chosen]), chosen)
    chosen = function.instead.get(chosen, chosen)
    if chosen is HALF_DOUBLE:  # A short significand and range need fewer windows of 1/π.
        return dataclasses.replace(
            chosen, input_bits=bits.precision(dtype), input_exponent=int(jnp.finfo(dtype).maxexp)
        )
    return chosen


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function, and all that a call fixes for it but the platform."""

    function: Function
    mode: Mode = modes.DEFAULT_MODE
    layout: Hashable = None

    def __str__(self) -> str:
        return f"{self.function.name}:{self.mode}"

    def run(self, platform: Platform, *operands: Array) -> Sequence[Array]:
        """The results, written out in JAX's primitives, for promoted operands of one shape."""
        function, x = self.function, operands[0]
        is_complex = jnp.issubdtype(x.dtype, jnp.complexfloating)
        if function.exact:
            with jax.enable_x64(promotion.has_64_bits(x)):
                if is_complex:
                    return [lax.complex(*self._components(function, DOUBLE, x))]
                return [function.formula(*operands)]

        arithmetic = arithmetic_for(function, self.mode, platform, x.dtype)
        seal = compiler.sealed if platform == "cpu" else lambda y: y
        real = functools.partial(self._real, arithmetic)
        # Also when the caller has x64 on: no stray 64-bit constant may reach a 32-bit kernel.
        with jax.enable_x64(arithmetic.dtype == np.float64):
            if is_complex:
                return [
                    lax.complex(*map(seal, self._components(part, arithmetic, x)))
                    for part in function.results
                ]
            # A reduction of narrow floats would go through float32 temporaries.
            if platform == "cpu" and function.parts and x.dtype.itemsize >= 4:
                return compiler.in_one_loop(real, *operands)
            return [seal(y) for y in real(*operands)]

    def _real(self, arithmetic: Arithmetic, *operands: Array) -> Sequence[Array]:
        if self.function.rounds_itself:
            return self.function.formula(arithmetic, self.layout, *operands)
        return rounding.rounded(self.function, arithmetic, *operands)

    @staticmethod
    def _components(function: Function, arithmetic: Arithmetic, z: Array) -> Sequence[Array]:
        assert function.complex_formula
        return function.complex_formula(arithmetic, lax.real(z), lax.imag(z))
