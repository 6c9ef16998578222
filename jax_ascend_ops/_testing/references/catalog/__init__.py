"""Each operator's independent reference, which shares no code or constant with its kernel."""

from collections.abc import Callable
from typing import Any

from jax_ascend_ops._testing.references.catalog import (
    activations,
    algebraic,
    exponential,
    gammas,
    statistical,
    trigonometric,
    two_operands,
)
from jax_ascend_ops._testing.references.catalog.facts import (
    LAST_FINITE_COSH,
    RELATIVE_ERROR,
    FunctionFacts,
    Screen,
    Shortcut,
)

__all__ = [
    "ANGLES",
    "FUNCTION_FACTS",
    "LAST_FINITE_COSH",
    "RELATIVE_ERROR",
    "FunctionFacts",
    "Screen",
    "Shortcut",
]

FUNCTION_FACTS = (
    trigonometric.FUNCTION_FACTS
    | exponential.FUNCTION_FACTS
    | algebraic.FUNCTION_FACTS
    | activations.FUNCTION_FACTS
    | gammas.FUNCTION_FACTS
    | statistical.FUNCTION_FACTS
    | two_operands.FUNCTION_FACTS
)

# For an operator with several results, what each one's function is taken of.
ANGLES: dict[str, Callable[..., Any]] = {
    "sincos": lambda m, x: x,
    "sincos_product": lambda m, a, b: m.mul(a, b),
}
