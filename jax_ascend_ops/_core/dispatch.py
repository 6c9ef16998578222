"""Chooses, for a mode, a platform and a dtype, the arithmetic in which a formula runs."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, fusing
from jax_ascend_ops._arithmetic.precisions import F32_IN_F64, ROUNDED_F32_IN_F64, Arithmetic
from jax_ascend_ops._core import methods, modes, narrow, promotion, rounding
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.methods import Method
from jax_ascend_ops._core.modes import Mode, Platform
from jax_ascend_ops._core.narrow import ShortFormula


@functools.cache
def method_for(
    function: Function, mode: Mode, platform: Platform, dtype: np.dtype, fused: bool = False
) -> Method:
    """The arithmetic and the formula for a result of `dtype`.

    `fused` says that the formula can call the fused multiply-add explicitly.
    """
    real = jnp.finfo(dtype).dtype
    if mode == modes.ROUNDED and not function.correct_rounding:
        mode = modes.DEFAULT_MODE  # A slope promises only the default mode's accuracy.
    # A complex component is the product of two results, so each must be precise.
    cases = [*(function.exceptions.items() if real == dtype else ()), *methods.TABLE.items()]
    found = (method for case, method in cases if case.covers(mode, platform, real, fused))
    chosen = next(method for method in found if not isinstance(method, ShortFormula))
    arithmetic, formula, edges = chosen if isinstance(chosen, Method) else Method(chosen)
    if function.correct_rounding and arithmetic == ROUNDED_F32_IN_F64:
        arithmetic = arithmetic.changed("fits", operator=function.name)
        formula = function.correct_rounding.formula
    if arithmetic.rounding.to_odd and arithmetic.widened:  # Short inputs need fewer windows of 1/π.
        size = {"input_bits": bits.precision(dtype), "input_exponent": int(jnp.finfo(dtype).maxexp)}
        arithmetic = arithmetic.changed("reduction", **size)
    arithmetic = arithmetic.with_fma() if fused else arithmetic
    return Method(arithmetic, formula or function.formula, edges)


@functools.cache
def _table_of(function: Function, dtype: np.dtype) -> np.ndarray:
    """Every result of a function of one narrow operand, from its correctly rounded formula."""
    return narrow.tabulated(lambda x: Kernel(function, modes.ROUNDED).run("cpu", x)[0], dtype)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function, and all that a call fixes for it but the platform.

    Attributes:
      layout: What the operator's `prepare` has to tell its formula.
      planned: Whether a pass over the whole program has chosen which results are stored.
      stored: Whether its results should be stored in memory, and not fused with what follows.
      in_row: Whether it reads a reduction along rows, as in a softmax or a layer norm.
    """

    function: Function
    mode: Mode = modes.DEFAULT_MODE
    layout: Hashable = None
    planned: bool = False
    stored: bool = False
    in_row: bool = False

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

    def is_trivial(self, dtype: np.dtype) -> bool:
        """Whether it is a few operations in the operands' own type, with no arithmetic."""
        return self.function.trivial or not jnp.issubdtype(dtype, jnp.inexact)

    def run_quickly(self, platform: Platform, *scalars: Array, fused: bool) -> Sequence[Array]:
        """`run` for a CPU or a GPU, which have quicker ways with one narrow operand."""
        function, x = self.function, scalars[0]
        if x.dtype.itemsize > 2 or function.arity > 1 or function.rounds_itself:
            return self.run(platform, *scalars, fused=fused)

        def result(part: Function, x: Array) -> Sequence[Array]:
            form = self.mode, platform, x.dtype, fused
            found = (method for case, method in part.exceptions.items() if case.covers(*form))
            match next(found, None):
                case Arithmetic() | Method():
                    return Kernel(part, self.mode).run(platform, x)
                case ShortFormula() as short if not (short.flushes and self.mode == modes.ROUNDED):
                    return [short.run(part.name, part.symmetry, platform, x)]
            return [narrow.looked_up(_table_of(part, x.dtype), platform, x)]

        runs = [functools.partial(result, part) for part in function.results]
        with jax.enable_x64(False):
            return [
                (fusing.contracted(run) if fused and platform != "cpu" else run)(x)[0]
                for run in runs
            ]

    def run(self, platform: Platform, *operands: Array, fused: bool = False) -> Sequence[Array]:
        """The results, written out in JAX's primitives, for promoted operands of one shape.

        It uses `lax.fma`, or a lookup table for a 32-bit type, only if `fused` is true. In that
        case the operands must be scalars.
        """
        function, x = self.function, operands[0]
        is_complex = jnp.issubdtype(x.dtype, jnp.complexfloating)
        if self.is_trivial(x.dtype):
            with jax.enable_x64(any(map(promotion.has_64_bits, operands))):
                if is_complex:
                    return [self._complex(function, F32_IN_F64, x)]
                return [(function.integer_formula or function.formula)(*operands)]

        arithmetic, formula, edges = method_for(function, self.mode, platform, x.dtype, fused)
        assert formula
        if edges:
            function = dataclasses.replace(function, edges=edges)

        def run(*operands: Array) -> Sequence[Array]:
            if is_complex:
                return [self._complex(part, arithmetic, *operands) for part in function.results]
            if function.rounds_itself:
                return formula(arithmetic, self.layout, *operands)
            return rounding.rounded(function, formula, arithmetic, *operands)

        # Also when the caller has x64 on: no stray 64-bit constant may reach a 32-bit kernel.
        with jax.enable_x64(arithmetic.dtype == np.float64):
            if fused and (arithmetic.working.like_accelerator or platform != "cpu"):
                return fusing.contracted(run)(*operands)
            return run(*operands)

    @staticmethod
    def _complex(function: Function, arithmetic: Arithmetic, z: Array) -> Array:
        assert function.complex_formula
        return lax.complex(*function.complex_formula(arithmetic, lax.real(z), lax.imag(z)))
