"""Any operator's true results, from its independent reference, for floats and for integers."""

import jax
import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing import extras, references
from jax_ascend_ops._testing.references import catalog, judge, ulp

# Real numbers, or integers in their own type, since float64 cannot hold them all.
Truth = ulp.Exact | np.ndarray

_INTEGER_BITS = 256  # Holds any product of 64-bit integers.


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


def check_dtype(operator: Operator, dtype: np.dtype) -> None:
    """Raises a ValueError unless operands of `dtype` have true results of that same type."""
    if is_integer(dtype):
        if not (operator.exact and operator.result_dtype(dtype) == dtype):
            exact = ", ".join(name for name, each in _table.OPERATORS.items() if each.exact)
            raise ValueError(
                f"{operator.name} takes floating-point data, not {dtype}; integers are for {exact}"
            )
    elif operator.prepare:  # It has its own rule for the results' type.
        operands = [jax.ShapeDtypeStruct((1,), dtype)] * operator.arity
        with jax.enable_x64(True):
            results = jax.eval_shape(_table.public_function(operator.name), *operands)
        if (given := jax.tree.leaves(results)[0].dtype) != dtype:
            raise ValueError(f"{operator.name} of {dtype} is {given}; use {given} throughout")


def truths(operator: Operator, *operands: np.ndarray) -> list[Truth]:
    """Each result's true values, at flat operands of one dtype that `check_dtype` accepts."""
    if is_integer(operands[0].dtype):
        return [_wrapped(catalog.FUNCTION_FACTS[part.name], *operands) for part in operator.results]
    return [*exact_results(operator, *operands)]


def exact_results(operator: Operator, *operands: np.ndarray) -> list[ulp.Exact]:
    """Each result's true values, at flat floating-point operands."""
    if operator.arity == 1 or not operator.parts:
        return [judge.exact_values(part, *operands) for part in references.resolve(operator.name)]
    # Its parts are taken of a number that float64 may not hold, so no screen will do.
    rows = zip(*(ulp.widen(x).tolist() for x in operands), strict=True)
    results = [references.precise_results(operator.name, references._mpfr(), *row) for row in rows]
    return [
        references.precise_values(
            references.Reference(abs, lambda i, k=k: results[int(i)][k]),  # type: ignore[misc]
            np.arange(float(len(results))),
        )
        for k in range(len(operator.results))
    ]


def values(operator: Operator, *operands: np.ndarray) -> list[np.ndarray]:
    """The results, correctly rounded to the operands' dtype."""
    dtype = operands[0].dtype
    return [
        ulp.nearest(truth, dtype).astype(dtype) if isinstance(truth, ulp.Exact) else truth
        for truth in truths(operator, *operands)
    ]


def as_truth(golden: np.ndarray) -> Truth:
    """Golden values that the user supplied, treated as exact."""
    if is_integer(golden.dtype):
        return golden
    return ulp.Exact(ulp.widen(golden), np.zeros(golden.size))


@np.errstate(divide="ignore", over="ignore")
def _wrapped(facts: catalog.FunctionFacts, *operands: np.ndarray) -> np.ndarray:
    """An exact function of integers, modulo the size of their type."""
    dtype = operands[0].dtype
    if facts.screen and (result := facts.screen(*operands)).dtype == dtype:
        return result  # NumPy's integer arithmetic is exact, wraps, and gives 0 for x % 0.
    gmpy2 = extras.require("gmpy2", "the precise reference")
    context = gmpy2.context(precision=_INTEGER_BITS)
    rows = zip(*(x.tolist() for x in operands), strict=True)
    whole = (facts.precise(context, *(gmpy2.mpfr(x, _INTEGER_BITS) for x in row)) for row in rows)
    return np.array([int(value) % 2**64 for value in whole], np.uint64).astype(dtype)
