"""What every operator's call shares: checking its options, promotion, and one jit."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops import _contract, _tiling
from jax_ascend_ops._contract import Mode
from jax_ascend_ops._derivatives import Call

SocLike = str | _tiling.Soc | None

_jitted: dict[tuple[str, Mode, SocLike], Callable[[ArrayLike], Any]] = {}


def call(name: str, x: ArrayLike, mode: Mode, soc: SocLike) -> Any:
    """Applies an operator. An eager call costs one dictionary look-up more than `jnp`'s."""
    try:
        function = _jitted[name, mode, soc]
    except (KeyError, TypeError):  # New options, or unhashable ones that the checks will name.
        function = _jitted[name, mode, soc] = _build(name, mode, soc)
    return function(x)


def checked_call(name: str, mode: Mode, soc: SocLike, planned_as: str) -> Call:
    _contract.check_mode(mode)
    return Call(name, mode, None if soc is None else _tiling.resolve_soc(soc), planned_as)


def _build(name: str, mode: Mode, soc: SocLike) -> Callable[[ArrayLike], Any]:
    kernel = checked_call(name, mode, soc, planned_as=name)

    def operator(x: Any) -> Any:
        x = _as_array(name, x)
        with keeping_64_bits(x):
            result = _result_type(name, x)
            results = kernel(x.astype(result.dtype))
            if result.weak_type:
                results = tuple(map(_weakened, results))
        return results if len(results) > 1 else results[0]

    operator.__name__ = operator.__qualname__ = name
    return jax.jit(operator)


def _as_array(name: str, x: Any) -> Array:
    if isinstance(x, (np.ndarray, np.number, np.bool_, int, float, complex)):  # With jit disabled.
        x = jnp.asarray(x)
    if isinstance(x, Array) and (jnp.issubdtype(x.dtype, jnp.number) or x.dtype == bool):
        return x
    found = x.dtype if isinstance(x, Array) else type(x).__name__
    raise TypeError(f"{name} takes a numeric array or scalar, not {found}")


def _result_type(name: str, x: Array) -> jax.ShapeDtypeStruct:
    """The dtype and weak type that `jax.numpy` would give. Nothing of `jnp`'s is run."""
    row = _contract.OPERATORS[name]
    if jnp.issubdtype(x.dtype, jnp.complexfloating) and not row.takes_complex:
        able = ", ".join(row.name for row in _contract.OPERATORS.values() if row.takes_complex)
        raise TypeError(f"{name} takes real input, not {x.dtype}; complex input is for {able}")
    peer = getattr(jnp, name) if row.family == "exact" else jnp.cos
    return jax.eval_shape(
        peer, jax.ShapeDtypeStruct((), x.dtype, weak_type=jax.typeof(x).weak_type)
    )


def _weakened(y: Array) -> Array:
    """`y`, weakly typed. `full_like` is the one public cast to a weak type, and takes scalars."""
    cast: Callable[[Array], Array] = functools.partial(lax.full_like, np.zeros((), y.dtype).item())
    for _ in y.shape:
        cast = jax.vmap(cast)
    with jax.enable_x64(_has_64_bits(y)):
        return cast(y)


def _has_64_bits(x: Array) -> bool:
    return x.dtype in (np.int64, np.uint64, np.float64, np.complex128)


def keeping_64_bits(x: Array) -> contextlib.AbstractContextManager[Any]:
    """An array made while x64 was on keeps its type after that, and must not be narrowed here."""
    return jax.enable_x64(jax.enable_x64.value or _has_64_bits(x))
