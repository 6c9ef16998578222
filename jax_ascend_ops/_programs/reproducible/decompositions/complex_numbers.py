"""complex64 arithmetic, part by part. What is not linear is done in float64, and rounded once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir.program import Program, is_real, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent
from jax_ascend_ops._programs.reproducible.steps import wide

Parts = tuple[Array, Array]

_LINEAR = """add add_any ascend_sum cumsum psum psum2 psum_invariant reduce_sum reduce_window_sum
    scatter scatter-add scatter-sub sub"""


def times(x: Parts, y: Parts) -> Parts:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _over(x: Parts, y: Parts) -> Parts:
    """float64 has the range for the textbook formula. Zeros and infinities are treated as in C."""

    def direction(z: Parts) -> Any:
        infinite = jnp.isinf(z[0]) | jnp.isinf(z[1])
        return infinite, [jnp.where(infinite, jnp.sign(p) * jnp.isinf(p), p) for p in z]

    (huge_x, unit_x), (huge_y, unit_y) = direction(x), direction(y)
    norm = y[0] * y[0] + y[1] * y[1]
    norm = jnp.where(huge_x, jnp.where(huge_y, np.nan, 0), jnp.where(huge_y, np.inf, norm))
    by_zero = (y[0] == 0) & (y[1] == 0)
    real, imag = (
        jnp.where(by_zero, own / y[0], part / norm)
        for own, part in zip(x, times(unit_x, (unit_y[0], -unit_y[1])), strict=True)
    )
    return real, imag


def _power(z: Parts, y: int) -> Parts:
    one = jnp.ones_like(z[0]), jnp.zeros_like(z[0])
    if y < 0:
        return _over(one, _power(z, -y))
    if y < 2:
        return z if y else one
    half = _power(z, y // 2)
    return times(times(half, half), z) if y % 2 else times(half, half)


def _exp(z: Parts, **_: Any) -> Parts:
    """Where the modulus would overflow float32, it is the square of its root."""
    x, y = (part.astype(np.float32) for part in z)
    size = wide(lax.exp(jnp.where(x > 88, x / 2, x)))
    size = jnp.where(x > 88, size * size, size)
    vanishes = x == -np.inf
    real, imag = (jnp.where(vanishes, 0, size * wide(f(y))) for f in (lax.cos, lax.sin))
    return real, jnp.where(y == 0, z[1], imag)


def _modulus(z: Parts) -> Array:
    infinite = jnp.isinf(z[0]) | jnp.isinf(z[1])
    return jnp.where(infinite, np.inf, lax.sqrt(z[0] * z[0] + z[1] * z[1]))


def _elementwise(formula: Callable[..., Any]) -> Callable[..., Sequence[Array]]:
    def decomposition(eqn: JaxprEqn, *operands: Array) -> Sequence[Array]:
        y = formula(*((wide(z.real), wide(z.imag)) for z in operands), **eqn.params)
        if isinstance(y, tuple):
            return [lax.complex(y[0].astype(np.float32), y[1].astype(np.float32))]
        return [y.astype(type_of(eqn.outvars[0]).dtype)]

    return decomposition


def _real_type(aval: Any) -> Any:
    return aval.update(dtype=np.dtype(np.float32)) if aval.dtype == np.complex64 else aval


def _linear(eqn: JaxprEqn, *operands: Array) -> Sequence[Array]:
    retyping = Descent(lambda body, _: Program.of(body), bool, bool, retyped=_real_type)
    parts = (
        retyping.applied(eqn, [part(z) if z.dtype == np.complex64 else z for z in operands])
        for part in (lax.real, lax.imag)
    )
    return list(map(lax.complex, *parts))


def _cast(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    dtype = eqn.params["new_dtype"]
    if dtype == np.complex64:
        return [lax.complex(x.real.astype(np.float32), x.imag.astype(np.float32))]
    return [x != 0 if dtype == np.bool_ else x.real.astype(dtype)]


def _dot(eqn: JaxprEqn, a: Array, b: Array) -> Sequence[Array]:
    """One real product, which sums over the two parts as well, and so is correctly rounded."""
    (summed_a, summed_b), batch = eqn.params["dimension_numbers"]
    left = jnp.stack([a.real, a.imag], -1).astype(np.float32)
    real, imag = (part.astype(np.float32) for part in (b.real, b.imag))
    right = jnp.stack([jnp.stack([real, imag], -1), jnp.stack([-imag, real], -1)], -2)
    params = {
        "dimension_numbers": (((*summed_a, a.ndim), (*summed_b, b.ndim)), batch),
        "preferred_element_type": np.dtype(np.float32),
    }
    (y,) = jaxprs.bind(eqn.replace(params=eqn.params | params), [left, right])
    return [y[..., 0] if is_real(eqn.outvars[0]) else lax.complex(y[..., 0], y[..., 1])]


_FORMULAS: dict[str, Callable[..., Any]] = {
    "abs": _modulus,
    "div": lambda x, y, **_: _over(x, y),
    "eq": lambda x, y: (x[0] == y[0]) & (x[1] == y[1]),
    "exp": _exp,
    "integer_pow": _power,
    "mul": lambda x, y, **_: times(x, y),
    "ne": lambda x, y: (x[0] != y[0]) | (x[1] != y[1]),
    "square": functools.partial(_power, y=2),
}
TABLE: dict[str, Callable[..., Sequence[Array]]] = {
    **{name: _elementwise(formula) for name, formula in _FORMULAS.items()},
    **dict.fromkeys(_LINEAR.split(), _linear),
    "convert_element_type": _cast,
    "dot_general": _dot,
}
