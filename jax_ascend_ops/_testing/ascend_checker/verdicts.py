"""Judges one of a kernel's results, a piece at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._testing.ascend_checker import cann, golden, locations
from jax_ascend_ops._testing.references import judge, ulp
from jax_ascend_ops._testing.sweeps import contract
from jax_ascend_ops._tiling.planning import Plan

_LARGEST_PRODUCT = 2.0**31  # Of the operands, up to which an absolute bound holds.
_FLUSHED = (jnp.bfloat16, np.float32, np.float64)


class Rules(NamedTuple):
    """What a result must meet.

    Attributes:
      bound: The largest error: in ULP, unless it is `absolute` or the results are integers.
      allowances: What is accepted besides: a flushed result, or any result beyond a range.
      absolute: Whether the bound is on absolute error.
      standard: CANN's test that must pass as well, if any.
    """

    bound: float
    allowances: contract.Allowances = contract.Allowances()
    absolute: bool = False
    standard: cann.Standard | None = None


def promised_rules(operator: Operator, mode: Mode, dtype: np.dtype, allow_flush: bool) -> Rules:
    """What the operator promises on an accelerator."""
    operator.check_mode(mode, dtype)
    if operator.arity == 1:
        allowances = contract.allowances_for(operator.name, mode, dtype, allow_flush)
    else:
        limit = _LARGEST_PRODUCT if operator.absolute else operator.limit(mode)
        allowances = contract.Allowances(allow_flush or dtype in _FLUSHED, limit, operator.peak)
    return Rules(operator.bound(mode, dtype, "accelerator"), allowances, operator.absolute)


@dataclasses.dataclass(frozen=True)
class Element:
    """One judged element, with its place in the flattened array. Integers stay integers."""

    index: int
    inputs: tuple[float, ...]
    got: float
    wanted: float
    error: float


def _number(array: np.ndarray, index: int) -> float:
    return int(array[index]) if golden.is_integer(array.dtype) else float(array[index])


def _integer_errors(got: np.ndarray, wanted: np.ndarray) -> ulp.Floats:
    gap = np.maximum(got, wanted) - np.minimum(got, wanted)  # May wrap, but fits when unsigned.
    return gap.view(f"u{got.dtype.itemsize}").astype(np.float64)


def _product(operands: Sequence[np.ndarray]) -> ulp.Floats:
    """The operands' product, clipped so that it is finite wherever they are."""
    wide, largest = ulp.widen(operands), np.finfo(np.float64).max
    return np.where(np.isfinite(wide).all(0), np.clip(wide.prod(0), -largest, largest), np.nan)


class Verdict:
    """How `size` results of one dtype fare.

    Attributes:
      wrong: The elements that are over the bound, or that count against the deciding standard.
      far_off: Those of them that also miss the mixed tolerance. A kernel that is a little
        inexact everywhere would otherwise hide the place of a real bug.
    """

    def __init__(
        self, rules: Rules, dtype: np.dtype, size: int, listed: int, plan: Plan | None
    ) -> None:
        self.rules, self.dtype, self.size, self.plan = rules, dtype, size, plan
        self.beyond_limit = self.misrounded = self.over_bound = 0
        self.max_error = 0.0
        self.worst: list[Element] = []
        self.wrong, self.far_off = locations.Places(plan), locations.Places(plan)
        self.profile = locations.Profile(size)
        self._listed, self._start = listed, 0
        self._totals = cann.Totals(dtype) if dtype.name in cann.LIMITS else None

    @property
    def unit(self) -> Literal["ulp", "absolute", "integer"]:
        if golden.is_integer(self.dtype):
            return "integer"
        return "absolute" if self.rules.absolute else "ulp"

    @property
    def cann_result(self) -> cann.CannResult | None:
        return self._totals.result() if self._totals else None

    @property
    def passed(self) -> bool:
        result, standard = self.cann_result, self.rules.standard
        return not self.over_bound and (not (result and standard) or result.passes(standard))

    @np.errstate(all="ignore")
    def add(
        self, operands: Sequence[np.ndarray], got: np.ndarray, truth: golden.Truth, given: bool
    ) -> None:
        """Takes in the next piece. `given` says that the truth is the user's own golden values."""
        if isinstance(truth, ulp.Exact):
            # Against unrounded values, even a perfect float16 result can fail MARE near zero.
            wanted = truth.high if given else ulp.nearest(truth, self.dtype)
            error = self._float_errors(operands, got, truth)
        else:
            wanted, error = truth, _integer_errors(got, truth)
            self.misrounded += int(np.count_nonzero(error))

        wrong = error > self.rules.bound
        self.over_bound += int(np.count_nonzero(wrong))
        self.max_error = max(self.max_error, float(error.max()))
        if self._totals:
            misses = self._totals.add(got, wanted)
            if self.rules.standard:
                wrong |= misses[self.rules.standard]
            self.far_off.add(self._start, wrong & misses["mixed"], got)
        self.wrong.add(self._start, wrong, got)
        self.profile.add(self._start, error)
        if self._listed:
            self._add_worst(operands, got, wanted, error)
        self._start += got.size

    def _float_errors(
        self, operands: Sequence[np.ndarray], got: np.ndarray, exact: ulp.Exact
    ) -> ulp.Floats:
        allowances = self.rules.allowances
        in_ulp = error = judge.errors(got, exact, allowances.allow_flush)
        x = operands[0] if operands else got  # Without inputs, no condition concerns them.
        if self.rules.absolute:
            low = np.ldexp(exact.tail, ulp.unit_exponent(exact.high, np.float64))
            gap = np.abs(ulp.widen(got) - exact.high - low)
            error, x = np.where(np.isfinite(gap), gap, in_ulp), _product(operands)
        error, counted = allowances.apply(x, got, error)
        self.beyond_limit += int(np.count_nonzero(~counted))
        self.misrounded += int(np.count_nonzero(counted & ((in_ulp > 0.5) | np.isinf(error))))
        return error

    def _add_worst(
        self, operands: Sequence[np.ndarray], got: np.ndarray, wanted: np.ndarray, error: ulp.Floats
    ) -> None:
        full = len(self.worst) == self._listed
        rivals = np.flatnonzero(error > (self.worst[-1].error if full else 0))
        for i in rivals[np.argsort(-error[rivals], kind="stable")[: self._listed]].tolist():
            inputs = tuple(_number(x, i) for x in operands)
            numbers = _number(got, i), _number(wanted, i), float(error[i])
            self.worst.append(Element(self._start + i, inputs, *numbers))
        self.worst = sorted(self.worst, key=lambda element: -element.error)[: self._listed]
