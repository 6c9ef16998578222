"""What a function is measured against: a quick screen, and a precise value for close calls."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jax_ascend_ops import _contract
from jax_ascend_ops._testing import extras, screens, ulp

_PRECISION = 112  # Holds a float64 square exactly.
_RESCUE = 600  # Scales a remainder that float64 could not hold.


@dataclasses.dataclass(frozen=True)
class Reference:
    """A mathematical function, at two levels of care.

    Attributes:
      screen: Maps a float64 JAX array to float64 values, with NumPy or JAX functions. It is
        used for every input of 32 bits or fewer.
      precise: Maps one Python float to a gmpy2 or mpmath number; both libraries are set to 112
        bits during the call. It settles what the screen cannot, and every float64 input.
      screen_error: A bound on the relative error of `screen`; 0 if it is exact.
    """

    screen: Callable[[jax.Array], Any]
    precise: Callable[[float], Any]
    screen_error: float = 2.0**-44


@functools.cache
def _mpfr() -> Any:
    gmpy2 = extras.require("gmpy2", "the precise reference")
    # Rounding towards zero keeps a value such as tanh(100) in its true binade.
    return gmpy2.context(precision=_PRECISION, round=gmpy2.RoundToZero)


def _sinpi(x: float) -> Any:
    if not math.isfinite(x):
        return math.nan
    r = math.remainder(x, 2.0)
    if abs(r) > 0.5:
        r = math.copysign(1.0, r) - r
    if r == 0:
        return math.copysign(0.0, x)
    return 2 * r if abs(r) == 0.5 else _mpfr().sin(_mpfr().mul(_mpfr().const_pi(), r))


def _cospi(x: float) -> Any:
    if not math.isfinite(x):
        return math.nan
    r = abs(math.remainder(x, 2.0))
    return _mpfr().cos(_mpfr().mul(_mpfr().const_pi(), r)) if r < 0.25 else _sinpi(0.5 - r)


def _trunc(x: float) -> float:
    return math.modf(x)[1]


@functools.cache
def _built_in(name: str) -> Reference:
    def from_mpfr(x: float) -> Any:
        return getattr(_mpfr(), name)(x)

    precise = {"sinpi": _sinpi, "cospi": _cospi, "trunc": _trunc}.get(name, from_mpfr)
    if _contract.OPERATORS[name].family == "exact":
        return Reference(screens.SCREENS[name], precise, screen_error=0.0)
    return Reference(screens.SCREENS[name], precise)


def part_names(name: str) -> tuple[str, ...]:
    """The operator that each result of `name` equals."""
    return _contract.operator_named(name).parts or (name,)


def resolve(reference: str | Reference) -> tuple[Reference, ...]:
    """One Reference for each result of the function."""
    if isinstance(reference, Reference):
        return (reference,)
    if not isinstance(reference, str):
        raise TypeError(
            "reference must be an operator's name or a Reference(screen, precise), "
            f"not {type(reference).__name__}"
        )
    return tuple(map(_built_in, part_names(reference)))


def may_flush(name: str, dtype: npt.DTypeLike) -> bool:
    """Whether the contract lets the operator return zero for a subnormal result."""
    if np.dtype(dtype) not in (jnp.bfloat16, np.float32, np.float64):
        return False
    small = np.array([2.0**-100])
    return not any(np.isclose(screened(part, small) / small, 1)[0] for part in resolve(name))


def screen_on_device(reference: Reference, x: jax.Array) -> jax.Array:
    """Runs the screen; the caller has enabled 64-bit types."""
    with np.errstate(all="ignore"):
        values = jnp.asarray(reference.screen(x))
    if values.dtype != np.float64 or values.shape != x.shape:
        raise TypeError(
            f"the screen must return float64 of shape {x.shape}, "
            f"not {values.dtype} of shape {values.shape}"
        )
    return values


def screened(reference: Reference, x: ulp.Floats) -> ulp.Floats:
    """The screen's values for a flat array, padded so that few shapes are ever compiled."""
    padded = np.resize(x, max(4096, 1 << (x.size - 1).bit_length()))
    with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
        return np.array(screen_on_device(reference, jnp.asarray(padded)))[: x.size]


def precise_values(reference: Reference, x: ulp.Floats) -> ulp.Exact:
    """The precise values for a flat array."""
    highs, lows = [], []
    with contextlib.ExitStack() as stack:
        if "gmpy2" in sys.modules and sys.modules["gmpy2"]:
            stack.enter_context(sys.modules["gmpy2"].context(precision=_PRECISION))
        if "mpmath" in sys.modules and sys.modules["mpmath"]:
            stack.enter_context(sys.modules["mpmath"].workprec(_PRECISION))
        for value in map(reference.precise, x.tolist()):
            high = float(value)
            highs.append(high)
            lows.append(float((value - high) * 2**_RESCUE if abs(high) < 1 else value - high))
    high_part, low_part = np.array(highs), np.array(lows)
    scale = ulp.unit_exponent(high_part, np.float64) + np.where(abs(high_part) < 1, _RESCUE, 0)
    return ulp.Exact(high_part, np.ldexp(np.where(np.isfinite(high_part), low_part, 0.0), -scale))
