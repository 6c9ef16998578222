"""Runs a traced kernel in NumPy, which needs no device and no compiler, and keeps subnormals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs


def _signed_shift(word: np.ndarray, by: np.ndarray) -> np.ndarray:
    return (word.view(f"i{word.itemsize}") >> by.astype(np.int8)).view(word.dtype)


def _power(x: np.ndarray, exponent: int) -> np.ndarray:
    """By multiplication, since NumPy's own power depends on the processor."""
    if exponent < 2:
        return 1 / _power(x, -exponent) if exponent < 0 else x if exponent else np.ones_like(x)
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "and": np.bitwise_and,
    "broadcast_in_dim": lambda scalar: scalar,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "copy": lambda x: x,
    "div": np.divide,
    "eq": np.equal,
    "floor": np.floor,
    "fma": lambda a, b, c: a * b + c,  # A kernel that relies on one rounding is not run here.
    "fmuladd": lambda a, b, c: a * b + c,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "or": np.bitwise_or,
    "round": np.rint,  # Kernels round only to the nearest even number.
    "select_n": lambda condition, otherwise, then: np.where(condition, then, otherwise),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": _signed_shift,
    "shift_right_logical": np.right_shift,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "sqrt": np.sqrt,
    "square": np.square,
    "stage": lambda x: x,
    "stop_gradient": lambda x: x,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}


def apply(primitive: str, operands: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """What the JAX primitive of this name gives, where its result has this dtype."""
    if primitive == "convert_element_type":
        return operands[0].astype(dtype)
    if primitive == "bitcast_convert_type":
        return operands[0].view(dtype)
    return np.asarray(_OPERATIONS[primitive](*operands))


def read(values: Mapping[Any, Any], atom: Any) -> np.ndarray:
    return np.asarray(atom.val if isinstance(atom, Literal) else values[atom], atom.aval.dtype)


@np.errstate(all="ignore")
def results(eqn: JaxprEqn, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Those of an equation on scalars, for each element of the arrays."""
    name, result = eqn.primitive.name, cast(Any, eqn.outvars[0].aval)
    if "jaxpr" in eqn.params:
        return evaluate(eqn.params["jaxpr"], *operands)
    if name == "integer_pow":
        return [_power(operands[0], eqn.params["y"])]
    if name == "dynamic_slice":  # It reads a table, and a `squeeze` follows.
        return [operands[0].take(operands[1], 0, mode="clip")]
    return [operands[0] if name == "squeeze" else apply(name, operands, result.dtype)]


def evaluate(closed: Any, *arrays: np.ndarray) -> list[np.ndarray]:
    """The results of a jaxpr of scalars, for each element of the arrays."""
    values = jaxprs.inputs(closed, arrays)
    for eqn in closed.eqns:
        found = results(eqn, [read(values, x) for x in eqn.invars])
        values.update(zip(eqn.outvars, found, strict=True))
    return [read(values, x) for x in closed.jaxpr.outvars]
