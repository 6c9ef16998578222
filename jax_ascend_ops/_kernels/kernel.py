"""What all real kernels share: signs, narrow types, tiny arguments and the final rounding."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic

Formula = Callable[[Arithmetic, Array], Number]


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """A real function of one variable.

    Attributes:
      formula: Takes a float32 or float64 array: |x| if the function has a symmetry, else x.
      symmetry: Kept bit for bit, since the formula never sees the sign.
      like_x: Whether f(x) = x + O(x³). The formula's result for a tiny x is then ignored.
      exceptions: Arguments at which the formula's result is replaced, and by what.
      shortcuts: Cheap arithmetics in which the formula keeps the loose bound of 3.5 ULP.
    """

    formula: Formula
    symmetry: Literal["odd", "even"] | None
    like_x: bool = False
    exceptions: Mapping[float, float] = dataclasses.field(default_factory=dict)
    shortcuts: tuple[Arithmetic, ...] = ()

    def __call__(self, arithmetic: Arithmetic, x: Array) -> Array:
        narrow = x.dtype.itemsize < 4
        wide = compiler.opaque(x).astype(np.float32) if narrow else x
        a = bits.magnitude(wide) if self.symmetry else compiler.opaque(wide)

        number = self.formula(arithmetic, a)
        y = number.for_narrowing() if narrow else number.value.astype(x.dtype)

        for argument, result in self.exceptions.items():
            y = jnp.where(a == argument, result, y)
        if self.symmetry == "odd":
            y = bits.flip(y, bits.sign_bit(wide))
        y = _to_bfloat16(y) if x.dtype == jnp.bfloat16 and arithmetic.dtype == np.float64 else y
        y = y.astype(x.dtype)
        if self.like_x:
            # As integers, so that no conversion can flush a subnormal.
            y = bits.from_bits(jnp.where(is_tiny(a), bits.to_bits(x), bits.to_bits(y)), x.dtype)
        return y


def kernel(
    symmetry: Literal["odd", "even"] | None,
    *,
    like_x: bool = False,
    exceptions: Mapping[float, float] | None = None,
    shortcuts: tuple[Arithmetic, ...] = (),
) -> Callable[[Formula], Kernel]:
    """Makes a `Kernel` of a formula."""
    return lambda formula: Kernel(formula, symmetry, like_x, exceptions or {}, shortcuts)


def _to_bfloat16(y: Array) -> Array:
    """Cheaper than a cast: `y` is never a tie, and a CPU's NaN has no low bits to carry."""
    rounded = (bits.to_bits(y) + np.uint32(0x8000)) >> np.uint32(16)
    return bits.from_bits(rounded.astype(np.uint16), jnp.bfloat16)


def is_tiny(a: Array) -> Array:
    """Where a ± a³/3 rounds to a."""
    return a < 2.0 ** -(bits.precision(a.dtype) // 2 + 1)


def nan_where(outside: Array, x: Array) -> Array:
    return jnp.where(outside, np.nan, x)
