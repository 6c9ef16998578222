"""Runs a traced kernel in NumPy, which needs no device and no compiler, and keeps subnormals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jax_ascend_ops._jax import jaxprs


def _signed_shift(word: np.ndarray, by: np.ndarray) -> np.ndarray:
    return (word.view(f"i{word.itemsize}") >> by.astype(np.int8)).view(word.dtype)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "broadcast_in_dim": lambda scalar: scalar,
    "div": np.divide,
    "eq": np.equal,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "round": np.rint,  # Kernels round only to the nearest even number.
    "select_n": lambda condition, otherwise, then: np.where(condition, then, otherwise),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": _signed_shift,
    "shift_right_logical": np.right_shift,
    "sqrt": np.sqrt,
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


@np.errstate(all="ignore")
def evaluate(closed: Any, *arrays: np.ndarray) -> list[np.ndarray]:
    """The results of a jaxpr of scalars, for each element of the arrays."""
    values = jaxprs.inputs(closed, arrays)

    def read(atom: Any) -> np.ndarray:
        return np.asarray(atom.val if isinstance(atom, Literal) else values[atom], atom.aval.dtype)

    for eqn in closed.eqns:
        operands = list(map(read, eqn.invars))
        if "jaxpr" in eqn.params:
            results = evaluate(eqn.params["jaxpr"], *operands)
        else:
            results = [apply(eqn.primitive.name, operands, eqn.outvars[0].aval.dtype)]
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, closed.jaxpr.outvars))
