"""The table of operators, which is whatever `_operators` exports."""

import functools
from collections.abc import Callable
from typing import Any

from jax_ascend_ops import _operators
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import DEFAULT_MODE, ROUNDED, Mode

_FUNCTIONS = {
    operator: function
    for function in (getattr(_operators, name) for name in _operators.__all__)
    for operator in (function.operator, *function.variants)
}
OPERATORS: dict[str, Operator] = dict(sorted((operator.name, operator) for operator in _FUNCTIONS))
# Those whose every input can be tried.
UNARY = {name: operator for name, operator in OPERATORS.items() if operator.arity == 1}
# Those whose bounds are in ULP.
IN_ULP = {name: operator for name, operator in OPERATORS.items() if not operator.absolute}
# Those that have a correctly rounded kernel.
ROUNDABLE = {name: operator for name, operator in OPERATORS.items() if ROUNDED in operator.modes}


def operator_named(name: str, choices: dict[str, Operator] = OPERATORS) -> Operator:
    """The operator called `name`, or a ValueError that lists the choices."""
    if not isinstance(name, str) or name not in choices:
        known = isinstance(name, str) and name in OPERATORS
        problem = f"{name} cannot be used here" if known else f"unknown operator {name!r}"
        raise ValueError(f"{problem}; choose from {', '.join(choices)}")
    return choices[name]


def public_function(name: str, mode: Mode = DEFAULT_MODE, **options: Any) -> Callable[..., Any]:
    """The operator as users call it, in `mode` if it has modes."""
    operator = operator_named(name)
    if not operator.exact:
        options["mode"] = mode
    return functools.partial(_FUNCTIONS[operator], **operator.options, **options)
