"""References for the activations, each from its definition."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jax_ascend_ops._testing.references.bulk_sines import BELOW_ONE
from jax_ascend_ops._testing.references.catalog.facts import (
    TINY,
    FunctionFacts,
    Shortcut,
    above,
    below,
    under,
)

Precise = Callable[[Any, Any], Any]


def _with_room(precise: Precise) -> Precise:
    """Raises the precision by guard bits, and by enough to tell x / 2 + x² / 4 from a tie."""

    def function(m: Any, x: Any) -> Any:
        m = m.copy()
        m.precision += 16 + max(0, -math.frexp(x)[1])
        return precise(m, x)

    return function


def _sigmoid(m: Any, x: Any) -> Any:
    small = m.div(e := m.exp(m.minus(m.abs(x))), m.add(1, e))
    return small if x < 0 else m.sub(1, small)


def _softplus(m: Any, x: Any) -> Any:
    return m.add(x if x > 0 else 0, m.log1p(m.exp(m.minus(m.abs(x)))))


def _tanh_gate(m: Any, x: Any) -> Any:
    """(1 + tanh u) / 2, which is the sigmoid of 2u."""
    cubic = m.add(x, m.mul(m.div(44715, 10**6), m.pow(m.plus(x), 3)))
    return _sigmoid(m, m.mul(m.sqrt(m.div(8, m.const_pi())), cubic))


def _normal_gate(m: Any, x: Any) -> Any:
    tail = m.div(m.erfc(m.div(m.abs(x), m.sqrt(2))), 2)
    return tail if x < 0 else m.sub(1, tail)


def _quick_sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _quick_softplus(x: Any) -> Any:
    return np.where(x > 0, x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gated(gate: Precise, screen: Callable[[Any], Any], **facts: Any) -> FunctionFacts:
    """x times a gate that rises from 0 to 1, through 1/2 at x = 0."""

    def just_over_half(x: Any) -> Any:
        return x * (0.5 + np.copysign(2.0**-50, x))

    def quick(x: Any) -> Any:
        y = np.where(x < -1e4, -0.0, x * np.minimum(screen(x), BELOW_ONE))
        return np.where(np.abs(x) < 2.0**-49, just_over_half(x), y)

    return FunctionFacts(
        _with_room(lambda m, x: -0.0 if x == -math.inf else m.mul(x, gate(m, x))),
        quick,
        (Shortcut(0.0, 2.0**-49, just_over_half, decisive=True), below(TINY), above(128.0)),
        bare=lambda x: x * screen(x),
        screen_error=2.0**-42,
        **facts,
    )


_FLAT_ENDS = (below(TINY / 4), above(128.0))
_Logistic = functools.partial(
    FunctionFacts, shortcuts=_FLAT_ENDS, reach=750, landmarks=(45.0, 708.4)
)

FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "sigmoid": _Logistic(
        _with_room(_sigmoid),
        lambda x: np.where(x == np.inf, 1, under(_quick_sigmoid(x), np.where(x < 0, 0.5, 1))),
        bare=_quick_sigmoid,
    ),
    "softplus": _Logistic(_with_room(_softplus), _quick_softplus),
    "log_sigmoid": _Logistic(
        _with_room(lambda m, x: m.minus(_softplus(m, m.minus(x)))), lambda x: -_quick_softplus(-x)
    ),
    "silu": _gated(
        _sigmoid, _quick_sigmoid, reach=750, landmarks=(45.0, 715.0), slope_zero=(-1.278, 0.218)
    ),
    "gelu": _gated(
        _tanh_gate,
        lambda x: _quick_sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
        reach=50,
        landmarks=(7.5, 21.2, 45.0),
        slope_zero=(-0.752, 0.226),
    ),
    "gelu_erf": _gated(
        _normal_gate, special.ndtr, reach=50, landmarks=(37.6, 45.0), slope_zero=(-0.752, 0.226)
    ),
}
