"""Chooses, for a mode, a platform and a dtype, the arithmetic in which a formula runs."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, fusing
from jax_ascend_ops._arithmetic.precisions import (
    BARE_DOUBLE,
    DOUBLE,
    DOUBLE_PAIR,
    GRADUAL_HALF_DOUBLE,
    HALF_DOUBLE,
    HALF_PAIR,
    ROUGH_DOUBLE,
    ROUNDING_DOUBLE,
    SINGLE,
    SINGLE_ANYWHERE,
    SINGLE_PAIR,
    Arithmetic,
)
from jax_ascend_ops._core import modes, promotion, rounding
from jax_ascend_ops._core.definition import Function, Operator
from jax_ascend_ops._core.modes import Mode, Platform

# The arithmetic for results that are narrow, float32 and float64. Any formula may use these.
ARITHMETICS: dict[tuple[Mode, Platform], tuple[Arithmetic, ...]] = {
    ("high_precision", "cpu"): (HALF_DOUBLE, DOUBLE, DOUBLE_PAIR),
    ("high_precision", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("portable", "cpu"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("portable", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("high_performance", "cpu"): (HALF_DOUBLE, DOUBLE, DOUBLE_PAIR),
    ("high_performance", "accelerator"): (HALF_PAIR, SINGLE_PAIR, DOUBLE_PAIR),
    ("correctly_rounded", "cpu"): (GRADUAL_HALF_DOUBLE, ROUNDING_DOUBLE),
    ("correctly_rounded", "accelerator"): (GRADUAL_HALF_DOUBLE, ROUNDING_DOUBLE),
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
    function: Function, mode: Mode, platform: Platform, dtype: np.dtype, fused: bool = False
) -> Arithmetic:
    """The arithmetic for a result of `dtype`; `fused` says that multiply-add is to be had."""
    real = jnp.finfo(dtype).dtype
    column = ("narrow", "float32", "float64").index(modes.width(real))
    if mode == modes.ROUNDED and not isinstance(function, Operator):
        mode = modes.DEFAULT_MODE  # A slope promises no more.
    chosen = ARITHMETICS[mode, platform][column]
    if chosen is GRADUAL_HALF_DOUBLE and real == np.float16:
        chosen = HALF_DOUBLE  # Its subnormals are normal in float32.
    if real == dtype:  # A complex component is the product of two results, so each must be precise.
        if mode == "high_performance":
            chosen = next((a for a in function.shortcuts if a in CHEAPER[chosen]), chosen)
        chosen = function.instead.get(chosen, chosen)
        chosen = function.instead_if_fused.get(chosen, chosen) if fused else chosen
    if chosen is ROUNDING_DOUBLE:
        chosen = dataclasses.replace(chosen, owner=function.name)
    if chosen in (HALF_DOUBLE, GRADUAL_HALF_DOUBLE):  # Short inputs need fewer windows of 1/π.
        chosen = dataclasses.replace(
            chosen, input_bits=bits.precision(dtype), input_exponent=int(jnp.finfo(dtype).maxexp)
        )
    return _with_fma(chosen) if fused else chosen


_with_fma = functools.cache(Arithmetic.with_fma)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function, and all that a call fixes for it but the platform.

    Attributes:
      layout: What the operator's intake has to tell its formula.
      planned: Whether a pass over the whole program has chosen which results are stored.
      stored: Whether its results had better be written out than fused with what follows.
    """

    function: Function
    mode: Mode = modes.DEFAULT_MODE
    layout: Hashable = None
    planned: bool = False
    stored: bool = False

    def __str__(self) -> str:
        return f"{self.function.name}:{self.mode}"

    def for_derivative(self, function: Function, primal: bool) -> "Kernel":
        """The kernel with which a derivative rule finds the value, or another function.

        Unless values are stored, an unrolled gradient is one loop, which is many times slower once
        it holds some 200 kernels.
        """
        return dataclasses.replace(self, function=function, stored=primal and not self.planned)

    def check_device(self, platform: str) -> None:
        """Raises a ValueError unless this JAX platform has the float64 that the mode may need."""
        if self.mode == modes.ROUNDED and platform not in ("cpu", "gpu"):
            raise modes.refusal(f"{self.function.name} on a TPU, only on a CPU or a GPU")

    def is_exact(self, dtype: np.dtype) -> bool:
        """Whether it is a few operations in the operands' own type, with no arithmetic."""
        return self.function.exact or not jnp.issubdtype(dtype, jnp.inexact)

    def run(self, platform: Platform, *operands: Array, fused: bool = False) -> Sequence[Array]:
        """The results, written out in JAX's primitives, for promoted operands of one shape.

        Only if `fused` does it use `lax.fma`, or a table for 32 bits, and then it takes scalars.
        """
        function, x = self.function, operands[0]
        is_complex = jnp.issubdtype(x.dtype, jnp.complexfloating)
        if self.is_exact(x.dtype):
            with jax.enable_x64(any(map(promotion.has_64_bits, operands))):
                if is_complex:
                    return [self._complex(function, DOUBLE, x)]
                return [(function.integer_formula or function.formula)(*operands)]

        arithmetic = arithmetic_for(function, self.mode, platform, x.dtype, fused)

        def run(*operands: Array) -> Sequence[Array]:
            if is_complex:
                return [self._complex(part, arithmetic, *operands) for part in function.results]
            if function.rounds_itself:
                return function.formula(arithmetic, self.layout, *operands)
            return rounding.rounded(function, arithmetic, *operands)

        # Also when the caller has x64 on: no stray 64-bit constant may reach a 32-bit kernel.
        with jax.enable_x64(arithmetic.dtype == np.float64):
            if fused and (arithmetic.anywhere or platform != "cpu"):
                return fusing.contracted(run)(*operands)
            return run(*operands)

    @staticmethod
    def _complex(function: Function, arithmetic: Arithmetic, z: Array) -> Array:
        assert function.complex_formula
        return lax.complex(*function.complex_formula(arithmetic, lax.real(z), lax.imag(z)))
