"""What every operator's call shares: checking its options, promotion, and one jit."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops import _contract, _derivatives, _tiling
from jax_ascend_ops._contract import Mode

SocLike = str | _tiling.Soc | None

_jitted: dict[tuple[str, Mode, SocLike], Callable[[ArrayLike], Any]] = {}


def call(name: str, x: ArrayLike, mode: Mode, soc: SocLike) -> Any:
    """Applies an operator. An eager call costs one dictionary look-up more than `jnp`'s."""
    try:
        function = _jitted[name, mode, soc]
    except (KeyError, TypeError):  # New options, or unhashable ones that the checks will name.
        function = _jitted[name, mode, soc] = _build(name, mode, soc)
    return function(x)


def settings(name: str, mode: Mode, soc: SocLike) -> _derivatives.Settings:
    _contract.check_mode(mode)
    return _derivatives.Settings(name, mode, None if soc is None else _tiling.resolve_soc(soc))


def _build(name: str, mode: Mode, soc: SocLike) -> Callable[[ArrayLike], Any]:
    checked = settings(name, mode, soc)

    def operator(x: Array) -> Any:
        result = _result_type(name, x)
        y = _derivatives.differentiable(name, checked, x.astype(result.dtype))
        return jax.tree.map(functools.partial(_weakened, x), y) if result.weak_type else y

    operator.__name__ = name
    return jax.jit(operator)


def _result_type(name: str, x: object) -> jax.ShapeDtypeStruct:
    """The dtype and weak type that `jax.numpy` would give. Nothing of `jnp`'s is run."""
    row = _contract.OPERATORS[name]
    if not isinstance(x, Array) or not jnp.isdtype(x.dtype, ("bool", "numeric")):
        found = x.dtype if isinstance(x, Array) else type(x).__name__
        raise TypeError(f"{name} takes a numeric array or scalar, not {found}")
    if jnp.issubdtype(x.dtype, jnp.complexfloating) and not row.takes_complex:
        able = ", ".join(row.name for row in _contract.OPERATORS.values() if row.takes_complex)
        raise TypeError(f"{name} takes real input, not {x.dtype}; complex input is for {able}")
    peer = getattr(jnp, name) if row.family == "exact" else jnp.cos
    return jax.eval_shape(
        peer, jax.ShapeDtypeStruct((), x.dtype, weak_type=jax.typeof(x).weak_type)
    )


def _weakened(x: Array, y: Array) -> Array:
    """`y`, weakly typed as `x` is. A bitcast loses that, and an indexed update keeps it."""
    return (x if x.dtype == y.dtype else x * 1.0).at[...].set(y)
