"""Judges given inputs and outputs against a reference, on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import Reference, ulp

_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Element:
    """One judged element, with its place in the flattened array."""

    index: int
    input: float
    got: float
    wanted: float
    error: float

    def __str__(self) -> str:
        return (
            f"[{self.index}] x = {spell(self.input)}: got {spell(self.got)}, "
            f"wanted {spell(self.wanted)}, {spell_error(self.error)} ULP"
        )


def short_hex(value: float) -> str:
    """`value.hex()` without trailing zeros."""
    digits, p, exponent = float(value).hex().partition("p")
    return digits.rstrip("0").rstrip(".") + p + exponent


def spell(value: float) -> str:
    """A number in hexadecimal and decimal."""
    return f"{short_hex(value)} ({float(value)!r})" if np.isfinite(value) else str(value)


def spell_error(error: float) -> str:
    """An error in six digits, where a misrounded result never reads as 0.5."""
    return "0.500001" if 0.5 < error < 0.500001 else f"{error:.6g}"


@np.errstate(all="ignore")
def exact_values(reference: Reference, x: np.ndarray, *others: np.ndarray) -> ulp.Exact:
    """The true values at a flat array, well enough to round each correctly to its dtype."""
    wide = [ulp.widen(operand) for operand in (x, *others)]
    floor = references.floors(reference, wide[0])
    if x.dtype == np.float64:
        return references.precise_values(reference, *wide)._replace(floor=floor)
    high, tail = references.screened(reference, *wide), np.zeros(x.size)
    units = np.abs(np.ldexp(high, -ulp.unit_exponent(high, x.dtype)))
    close = np.abs(units % 1 - 0.5) < reference.screen_error * units
    close &= units < 2.0 ** (jnp.finfo(x.dtype).nmant + 1)
    high[close], tail[close], _ = references.precise_values(reference, *(v[close] for v in wide))
    return ulp.Exact(high, tail, floor)


def errors(got: np.ndarray, exact: ulp.Exact, allow_flush: bool) -> ulp.Floats:
    """`ulp_error`, made to exceed 0.5 just where `got` is not the correctly rounded result.

    A tie broken the wrong way is a little over 0.5. A zero of the wrong sign and a missing
    overflow are infinite.
    """
    error = ulp.distance(got, exact, allow_flush=False)
    wide, wanted = ulp.widen(got), ulp.nearest(exact, got.dtype)
    right = (wide == wanted) | (np.isnan(wide) & np.isnan(wanted))
    error = np.where(right, np.minimum(error, 0.5), np.maximum(error, ulp.JUST_OVER_HALF))
    error[right & (wide == 0) & (np.signbit(wide) != np.signbit(wanted))] = np.inf
    error[~right & ~np.isfinite(wanted)] = np.inf
    if allow_flush:
        error[ulp.is_flushed(got, exact)] = 0.0
    return ulp.floored(got, exact, error)


def worst_elements(
    x: np.ndarray, got: np.ndarray, exact: ulp.Exact, error: ulp.Floats, count: int, offset: int = 0
) -> list[Element]:
    """The `count` elements with the largest errors, worst first."""
    kth = max(error.size - max(count, 1), 0)
    near_top = np.flatnonzero(error >= np.partition(error, kth)[kth])
    order = near_top[np.argsort(-error[near_top], kind="stable")[:count]]
    wanted = ulp.nearest(exact.at(order), got.dtype)
    return [
        Element(offset + int(i), float(x[i]), float(got[i]), float(value), float(error[i]))
        for i, value in zip(order, wanted, strict=True)
    ]


def checked_results(result: Any, x: Any, count: int) -> tuple[Any, ...]:
    """A function's results as a tuple of `count` arrays, each like `x`."""
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    if len(results) != count:
        raise TypeError(f"the function returned {len(results)} results, not {count}")
    for y in results:
        dtype = getattr(y, "dtype", type(y).__name__)
        if not hasattr(y, "dtype") or dtype != x.dtype or y.shape != x.shape:
            raise TypeError(
                f"given {x.dtype} of shape {x.shape}, the function must return the same, "
                f"not {dtype} of shape {np.shape(y)}"
            )
    return results


def evaluate(
    fn: Callable[..., Any], x: np.ndarray, count: int, *others: np.ndarray
) -> list[np.ndarray]:
    """The flattened results of `fn`; 64-bit types are enabled if `x` needs them."""
    with jax.enable_x64(x.dtype == np.float64 or jax.enable_x64.value):
        results = fn(*map(jnp.asarray, (x, *others)))
        return [np.asarray(y).ravel() for y in checked_results(results, x, count)]


def assert_ulp(
    fn: Callable[[jax.Array], Any],
    reference: str | Reference,
    x: Any,
    *,
    max_ulp: float,
    allow_flush: bool = False,
) -> None:
    """Asserts that `fn(x)` is within `max_ulp` of the true value at every element.

    Args:
      fn: Called once, as it is, with `x` as a JAX array. Its result has the same dtype and shape.
      reference: An operator's name or a `Reference`. With "sincos", `fn` returns a pair.
      x: An array of any real floating-point dtype.
      max_ulp: The largest error allowed. 0.5 means correctly rounded, ties to even. A wrong NaN,
        infinity or sign of zero is an infinite error.
      allow_flush: Whether zero is accepted where the true value is below the normal range.

    Raises:
      AssertionError: Shows the worst inputs, with what was got and what was wanted.
    """
    __tracebackhide__ = True
    parts = references.resolve_unary(reference)
    if not max_ulp >= 0:
        raise ValueError(f"max_ulp must be zero or more, not {max_ulp}")
    x = np.asarray(x)
    x = x.astype(ulp.float_dtype(x.dtype, "the dtype of x"), copy=False)
    if x.size == 0:
        raise ValueError("x is empty, so there is nothing to judge")
    names = references.part_names(reference) if isinstance(reference, str) else ("the reference",)
    lines = []
    for name, part, got in zip(names, parts, evaluate(fn, x, len(parts)), strict=True):
        exact = exact_values(part, x.ravel())
        error = errors(got, exact, allow_flush)
        if failed := int(np.count_nonzero(error > max_ulp)):
            lines.append(
                f"{failed} of {x.size} {x.dtype} results are over {max_ulp} ULP from {name}:"
            )
            worst = worst_elements(x.ravel(), got, exact, error, min(failed, _SHOWN))
            lines += [f"  {element}" for element in worst]
    if lines:
        raise AssertionError("\n".join(lines))
