"""sincos_product: gets both factors to the kernel with all their bits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import products
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32_IN_F64,
    Arithmetic,
)
from jax_ascend_ops._core import methods, promotion
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, PreparedOperands
from jax_ascend_ops._core.modes import DEFAULT_MODE, Bound, Mode
from jax_ascend_ops._operators.circular import COS, SIN, turned


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Factor:
    """A factor, a dtype that holds it exactly, and its two words if `jit` would narrow it."""

    value: Any
    words: list[Any]
    dtype: np.dtype = dataclasses.field(metadata={"static": True})


def _factor(x: Any) -> _Factor:
    promotion.check_byte_order("sincos_product", x)
    concrete = isinstance(x, (np.ndarray, np.generic, int, float))
    if hasattr(x, "__jax_array__") and not concrete:
        x = jnp.asarray(x)
    dtype = np.asarray(x).dtype if concrete else x.dtype if isinstance(x, Array) else None
    if dtype is None or not jnp.isdtype(dtype, ("bool", "integral", "real floating")):
        found = dtype if isinstance(x, (np.ndarray, Array)) else f"this {type(x).__name__}"
        raise TypeError(
            f"sincos_product takes real arrays or scalars of up to 64 bits, not {found}"
        )
    if dtype.itemsize < 8 or not concrete:
        return _Factor(x, [], np.dtype(np.float32) if dtype.itemsize < 4 else dtype)
    x = np.asarray(x)
    with np.errstate(over="ignore"):
        rounded = x if jax.enable_x64.value else x.astype(np.float32)
    return _Factor(rounded, products.split(x.view(np.uint64)), dtype)


def _prepared(*factors: _Factor) -> PreparedOperands:
    """The rounded factors, which only the derivatives read, and then the exact ones."""
    values = [jnp.asarray(factor.value) for factor in factors]
    double = jax.enable_x64.value and any(x.dtype == np.float64 for x in values)
    operands, layout = [x.astype(np.float64 if double else np.float32) for x in values], []
    for factor, x in zip(factors, values, strict=True):
        small_integer = x.dtype.itemsize < 4 and not jnp.issubdtype(x.dtype, jnp.floating)
        carriers = factor.words or [x.astype(np.float32) if small_integer else lax.stop_gradient(x)]
        operands += map(jnp.asarray, carriers)
        layout.append((factor.dtype, len(carriers)))
    return PreparedOperands(operands, layout=tuple(layout))


def _sincos(
    arithmetic: Arithmetic, layout: products.Layout, a: Array, b: Array, *carriers: Array
) -> tuple[Array, ...]:
    return products.sincos(arithmetic, a.dtype, layout, carriers)


SINCOS_PRODUCT = Operator(
    name="sincos_product",
    formula=_sincos,
    rounds_itself=True,
    prepare=_prepared,
    partials=(
        lambda at, t: turned(at, t * at.operands[1]),
        lambda at, t: turned(at, t * at.operands[0]),
    ),
    parts=(SIN, COS),
    # The short polynomials keep an absolute bound.
    exceptions={methods.CPU_FLOAT32: FAST_F32_IN_F64},
    typical=(-100, 100),
    peak=1.0,
    absolute=True,
    bounds=(
        Bound(8e-16, ["float64"], "high_performance"),
        Bound(2e-16, ["float64"]),
        Bound(4e-7, mode="high_performance"),
        Bound(1e-7),
    ),
)


@public(SINCOS_PRODUCT)
def sincos_product(
    a: ArrayLike, b: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> tuple[Array, Array]:
    """The sine and the cosine of the exact product a · b, broadcasting.

    For |a · b| ≤ 2^31 the absolute error is at most 1e-7 in float32 and 2e-16 in float64, and four
    times that in "high_performance". For larger products, the results stay within [-1, 1].

    Args:
      a: Floats, or integers, which are used exactly. A NumPy or Python number keeps its 64 bits
        even with x64 off, unless it is an argument of an enclosing `jit`, `vmap`, `grad` or
        the like, which would round it first: close over it.
      b: The other factor, which is treated as `a` is.
      mode: "high_precision", "portable" or "high_performance".
      soc: An Ascend chip's name or a `tiling.Soc`, to run in its per-core blocks.

    Returns:
      Two float32 arrays; float64 if x64 is on and either factor is float64.
    """
    return call(SINCOS_PRODUCT, mode, soc, _factor(a), _factor(b))
