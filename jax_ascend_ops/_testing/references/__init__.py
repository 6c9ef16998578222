"""What a function is measured against: a quick screen, and a precise value for close calls."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable
from operator import sub
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import extras
from jax_ascend_ops._testing.references import catalog, ulp

_PRECISION = 112  # Holds a float64 square exactly.
_RESCUE = 900  # Scales a remainder that float64 could not hold.
_BATCH = 512
_BLOCK = 2**14


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """A mathematical function, at two levels of care.

    Attributes:
      screen: Maps a float64 JAX array to float64 values, with NumPy or JAX functions. It is
        used for every input of 32 bits or fewer.
      precise: Maps one Python float to a gmpy2 or mpmath number; both libraries are set to 112
        bits during the call. It settles what the screen cannot, and every float64 input.
      screen_error: A bound on the relative error of `screen`; 0 if it is exact.
    """

    screen: Callable[..., Any]
    precise: Callable[..., Any]
    screen_error: float = 2.0**-44


@functools.cache
def _mpfr() -> Any:
    gmpy2 = extras.require("gmpy2", "the precise reference")
    # Rounding towards zero keeps a value such as tanh(100) in its true binade.
    return gmpy2.context(precision=_PRECISION, round=gmpy2.RoundToZero)


@dataclasses.dataclass(frozen=True, eq=False)
class BuiltIn(Reference):
    """An operator's reference, with what a sweep may know to save work."""

    symmetry: str | None = None
    shortcuts: tuple[catalog.Shortcut, ...] = ()
    bulk: catalog.Screen | None = None
    bare: catalog.Screen | None = None
    cancels: str | None = None


def floors(reference: Reference, x: ulp.Floats) -> ulp.Floats | None:
    """For each first operand, the result below which the unit of error stops shrinking."""
    if not isinstance(reference, BuiltIn) or not reference.cancels:
        return None
    return np.where((x < 0) | (reference.cancels == "anywhere"), modes.CANCELLATION_FLOOR, 0.0)


def _on_host(screen: catalog.Screen) -> catalog.Screen:
    """`screen`, a block at a time so that its temporaries stay in the cache."""

    def function(*operands: Any) -> ulp.Floats:
        arrays = list(map(np.asarray, operands))
        room = np.empty(arrays[0].size + 8)
        result = room[-room.ctypes.data % 64 // 8 :][: arrays[0].size]  # JAX need not copy it.
        for start in range(0, result.size, _BLOCK):
            result[start : start + _BLOCK] = screen(*(x[start : start + _BLOCK] for x in arrays))
        return result

    return function


def _checked(facts: catalog.FunctionFacts) -> catalog.Screen:
    """The screen, with precise values in the few places where its own terms cancel."""
    screen, doubtful = facts.screen, facts.doubtful
    assert screen

    def function(*operands: Any) -> Any:
        assert doubtful
        y = screen(*operands)
        if (places := np.flatnonzero(doubtful(y, *operands))).size:
            rows = zip(*(x[places].tolist() for x in operands), strict=True)
            y[places] = [float(facts.precise(_mpfr(), *row)) for row in rows]
        return y

    return function if doubtful else screen


@functools.cache
def _built_in(name: str) -> Reference:
    operator, facts = _table.OPERATORS[name], catalog.FUNCTION_FACTS[name]
    assert facts.screen
    return BuiltIn(
        _on_host(_checked(facts)),
        lambda *operands: facts.precise(_mpfr(), *operands),
        0.0 if operator.exact else facts.screen_error,
        operator.symmetry,
        tuple(
            each._replace(screen=_on_host(each.screen or facts.screen)) for each in facts.shortcuts
        ),
        facts.bulk,
        facts.bare and _on_host(facts.bare),
        operator.cancels,
    )


def part_names(name: str) -> tuple[str, ...]:
    """The operator that each result of the operator `name` approximates."""
    return tuple(part.name for part in _table.operator_named(name, _table.IN_ULP).results)


def precise_results(name: str, context: Any, *operands: Any) -> list[Any]:
    """Any operator's true results, to the precision of a gmpy2 context."""
    operator = _table.operator_named(name)
    if operator.parts:
        operands = (catalog.ANGLES[name](context, *operands),)
    return [
        catalog.FUNCTION_FACTS[part.name].precise(context, *operands) for part in operator.results
    ]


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


def resolve_unary(reference: str | Reference) -> tuple[Reference, ...]:
    """One Reference for each result; an operator of two arguments raises a ValueError."""
    if isinstance(reference, str):
        _table.operator_named(reference, _table.UNARY)
    return resolve(reference)


def may_flush(name: str, dtype: npt.DTypeLike) -> bool:
    """Whether the contract lets the operator return zero for a subnormal result."""
    if np.dtype(dtype) not in (jnp.bfloat16, np.float32, np.float64):
        return False
    if name not in _table.UNARY:
        return True
    small = np.array([2.0**-100])
    return not any(np.isclose(screened(part, small) / small, 1)[0] for part in resolve(name))


def screen_on_device(reference: Reference, x: jax.Array) -> jax.Array:
    """Runs the screen; the caller has enabled 64-bit types."""
    with np.errstate(all="ignore"):
        values = reference.screen(x)
        values = jax.device_put(values) if isinstance(values, np.ndarray) else jnp.asarray(values)
    if values.dtype != np.float64 or values.shape != x.shape:
        raise TypeError(
            f"the screen must return float64 of shape {x.shape}, "
            f"not {values.dtype} of shape {values.shape}"
        )
    return values


def screened(reference: Reference, x: ulp.Floats, *others: ulp.Floats) -> ulp.Floats:
    """The screen's values for a flat array, padded so that few shapes are ever compiled."""
    if isinstance(reference, BuiltIn):  # NumPy will do, and JAX's buffers fragment glibc's heap.
        with np.errstate(all="ignore"):
            return np.array(reference.screen(x, *others), np.float64)
    padded = np.resize(x, max(4096, 1 << (x.size - 1).bit_length()))
    with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
        return np.array(screen_on_device(reference, jnp.asarray(padded)))[: x.size]


def precise_values(reference: Reference, x: ulp.Floats, *others: ulp.Floats) -> ulp.Exact:
    """The precise values for a flat array."""
    high, tail = np.empty(x.size), np.empty(x.size)
    with contextlib.ExitStack() as stack:
        if gmpy2 := sys.modules.get("gmpy2"):
            stack.enter_context(gmpy2.context(precision=_PRECISION))
        if mpmath := sys.modules.get("mpmath"):
            stack.enter_context(mpmath.workprec(_PRECISION))
        for start in range(0, x.size, _BATCH):
            batch = slice(start, start + _BATCH)
            columns = (operand[batch].tolist() for operand in (x, *others))
            high[batch], tail[batch], _ = _split(list(map(reference.precise, *columns)))
    return ulp.Exact(high, tail)


def _split(values: list[Any]) -> ulp.Exact:
    floats = list(map(float, values))
    remainders = list(map(sub, values, floats))
    high, low = np.array(floats), np.array(list(map(float, remainders)))
    tiny = np.abs(high) < 2.0**-_RESCUE
    low[tiny] = [float(remainders[i] * 2.0**_RESCUE) for i in np.flatnonzero(tiny)]
    scale = ulp.unit_exponent(high, np.float64) + np.where(tiny, _RESCUE, 0)
    return ulp.Exact(high, np.ldexp(np.where(np.isfinite(high), low, 0.0), -scale))
