"""Each operator's independent reference, which shares no code or constant with its kernel."""

from collections.abc import Callable
from typing import Any

from jax_ascend_ops._testing.known import activations, exponential, trigonometric, two_operands
from jax_ascend_ops._testing.known.facts import (
    LAST_FINITE_COSH,
    RELATIVE_ERROR,
    Known,
    Screen,
    Shortcut,
)

__all__ = ["ANGLES", "KNOWN", "LAST_FINITE_COSH", "RELATIVE_ERROR", "Known", "Screen", "Shortcut"]

KNOWN = trigonometric.KNOWN | exponential.KNOWN | activations.KNOWN | two_operands.KNOWN

# For an operator with several results, what each one's function is taken of.
ANGLES: dict[str, Callable[..., Any]] = {
    "sincos": lambda m, x: x,
    "sincos_product": lambda m, a, b: m.mul(a, b),
}
