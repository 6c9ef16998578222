"""What JAX offers in place of each operator."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from jax_ascend_ops import _table


def _log_ndtr(x: jax.Array) -> jax.Array:
    """JAX's own refuses types of 16 bits."""
    wide = x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
    return jax.scipy.special.log_ndtr(wide).astype(x.dtype)


def peer(name: str) -> Callable[..., Any] | None:
    """JAX's function of the same name, if it has one."""
    if name == "trigamma":
        return functools.partial(jax.scipy.special.polygamma, 1)
    if name == "log_ndtr":
        return _log_ndtr
    spelling = _table.public_function(name).func.__name__  # type: ignore[attr-defined]
    for module in (jnp, jax.nn, jax.lax, jax.scipy.special):
        if hasattr(module, spelling):
            return functools.partial(getattr(module, spelling), **_table.OPERATORS[name].options)
    return None
