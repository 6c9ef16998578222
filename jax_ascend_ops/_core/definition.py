"""What an operator is. Dispatch, tiling, sweeps, tests, benchmarks and docs read only this."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jax.extend.core import Primitive

from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import modes, promotion
from jax_ascend_ops._core.methods import CorrectRounding, Methods
from jax_ascend_ops._core.modes import Bound, Mode, Width
from jax_ascend_ops._tiling import schemes


class Point(abc.ABC):
    """Where a derivative is taken.

    Attributes:
      operands: One array for each partial derivative. All have the same shape.
      extras: Any operands that the kernel takes besides.
    """

    operands: Sequence[Array]
    extras: Sequence[Array]

    @property
    @abc.abstractmethod
    def results(self) -> Sequence[Array]: ...

    @abc.abstractmethod
    def __call__(self, function: Function, *operands: Array) -> Array:
        """Evaluates another function in this call's mode and blocks.

        If no operands are given, it is evaluated at this point's own.
        """

    @property
    def x(self) -> Array:
        """The first operand."""
        return self.operands[0]

    @property
    def y(self) -> Array:
        """The first result."""
        return self.results[0]

    def chain_rule(self, function: Function, tangents: Sequence[Array | None]) -> list[Any]:
        """The tangents of `function`'s results, from the tangents of its operands.

        None is a tangent that is known to be zero. Its partial derivative is never formed, so it
        cannot bring in a NaN.
        """
        totals: list[Any] = [None] * len(function.results)
        for partial, tangent in zip(function.partials, tangents, strict=False):
            if tangent is not None:
                terms = partial(self, tangent) if function.parts else [partial(self, tangent)]
                totals = [b if a is None else a + b for a, b in zip(totals, terms, strict=True)]
        return totals


# Takes one operand's tangent to the result's, or to a tuple with one for each result.
Partial = Callable[[Point, Array], Any]


class Special(NamedTuple):
    """An argument at which the formula's result is replaced, in these widths or in all."""

    argument: float
    result: float
    widths: Collection[Width] | None = None


class Underflow(NamedTuple):
    """How a function's subnormal results are kept, in an arithmetic that keeps them.

    Attributes:
      signed: Whether the formula can give a negative subnormal result.
      edges: Used in place of the function's `edges`. It must do no arithmetic on a result, since
        that could flush a subnormal.
      where: Tells from the argument exactly where the result is subnormal, which is quicker than
        testing the result.
    """

    signed: bool = False
    edges: Callable[..., Array] | None = None
    where: Callable[[Array], Array] | None = None


class Rule(NamedTuple):
    """A formula that `stabilize` recognises, and what it puts in its place.

    The two sides are equal in the real numbers, and the second is nowhere less accurate. Each is a
    Python expression in JAX's functions, whose variables are `x`, `a`, `b` and `label`.

    Attributes:
      written: The formula as programs spell it. One spelling stands for any order and grouping of
        its sums and products, and for its negative.
      stable: What replaces it, in which the operator's own name calls the operator. By default it
        is the operator itself, of the variables.
      using: Any private operators or helpers that `stable` calls by their names.
      where: If given, a condition outside which the formula stays as it is written. Such a rule
        matches only in the grouping in which it is spelt.
    """

    written: str
    stable: str = ""
    using: tuple[Any, ...] = ()
    where: str = ""


class PreparedOperands(NamedTuple):
    """A call's arguments, as its kernel takes them.

    Attributes:
      operands: One for each partial derivative, in the results' dtype; then any that the kernel
        needs besides. They need not be broadcast.
      weak: Whether the results are weakly typed.
      layout: If not None, a static description of the operands, for the formula.
    """

    operands: Sequence[Array]
    weak: bool = False
    layout: Hashable = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function:
    """An elementwise function that can be run and differentiated: an operator, or one's slope.

    Attributes:
      name: What messages and jaxprs call it.
      formula: Takes an arithmetic and a float32 or float64 array for each operand, and gives a
        `Number`, `Scaled` or `Summed`, or a tuple with one for each of `parts`. Under a symmetry
        it is given |x|.
      partials: One for each operand. They are made of our own functions, so they have
        derivatives too.
      parts: For a function with several results, the function that each one approximates.
      symmetry: Which of f(-x) = -f(x) and f(-x) = f(x) holds in the first operand, bit for bit.
      like_x: Whether f(x) = x + O(x²). The formula's result for a tiny x is then ignored.
      specials: Arguments at which the formula's result is ignored.
      edges: Takes the formula's rounded result and its operands, and corrects the result in special
        cases, such as at a pole or outside the domain.
      underflow: Given if the formula's result may be subnormal, in a case that `like_x` does not
        already handle.
      ties: Whether a true result can lie exactly halfway between two 16-bit floats.
      exceptions: The cases in which it departs from `methods.TABLE`, each with the arithmetic that
        it runs in, or with a `Method` that names another formula too.
      correct_rounding: Given if it offers the mode "correctly_rounded".
      integer_formula: Takes integer arrays, where the result is an integer too.
      complex_formula: Takes an arithmetic and two components, and gives two.
      rounds_itself: Whether the formula takes the operands as they are, and gives finished arrays.
      own_loop: Whether its kernel is so long that `substitute` should run it in a loop of its own,
        and not let it fuse with its neighbours.
      above_zero: A far quicker function that stands in for it at positive float64 arguments on a
        CPU. Its own kernel then runs only if the array holds some other argument. That is for
        lgamma, whose negative arguments need ten more bits. "portable" always takes the long way.
      exact: Whether the result is rounded at most once in every type, so that it has no modes.
    """

    name: str
    formula: Callable[..., Any]
    partials: tuple[Partial, ...]
    parts: tuple[Function, ...] = ()
    symmetry: Literal["odd", "even"] | None = None
    like_x: bool = False
    specials: tuple[Special, ...] = ()
    edges: Callable[..., Array] | None = None
    underflow: Underflow | None = None
    ties: bool = False
    exceptions: Methods = dataclasses.field(default_factory=dict)
    correct_rounding: CorrectRounding | None = None
    integer_formula: Callable[..., Array] | None = None
    complex_formula: Callable[[Arithmetic, Array, Array], tuple[Array, Array]] | None = None
    rounds_itself: bool = False
    own_loop: bool = False
    above_zero: Function | None = None
    exact: bool = False

    def __repr__(self) -> str:
        return self.name

    @property
    def arity(self) -> int:
        return len(self.partials)

    @property
    def trivial(self) -> bool:
        """Whether its formula is a few operations in the operands' own type, with no arithmetic."""
        return self.exact and not self.rounds_itself

    @property
    def results(self) -> tuple[Function, ...]:
        """The function behind each result."""
        return self.parts or (self,)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operator(Function):
    """A public function.

    Attributes:
      typical: The range of everyday arguments, on which it is benchmarked.
      domain: The closed interval outside which the result is NaN.
      poles: The finite arguments at which the function is unbounded.
      poles_repeat: Whether every integer below the lowest of them is a pole too.
      cancels: Where a result may be the small difference of large terms. Its unit of error there
        is at least an ULP of `modes.CANCELLATION_FLOOR`.
      fast_limit: The largest |x| at which "high_performance" keeps its bound.
      peak: A magnitude that no real result exceeds, even beyond `fast_limit`.
      bounds: Its own error bounds, for the cases in which they differ from `modes.BOUNDS`.
      absolute: Whether the bounds are on absolute error, and not in ULP.
      promote: Maps the arguments' common dtype to the dtype of the results.
      prepare: Replaces promotion, for arguments that must not be rounded to the results' dtype.
      scheme: How an Ascend chip splits its input into blocks and tiles.
      options: If it shares its public function with another, the arguments that choose it.
      stands_for: The JAX primitive that computes the same function less well.
      slope_from_result: If it saturates at ±1, its partial derivative in terms of the rounded
        result. A program that divides by the result's distance from ±1 needs this form.
      rules: The formulas that `stabilize` replaces in its name.
    """

    typical: tuple[float, float]
    domain: tuple[float, float] = (-math.inf, math.inf)
    poles: tuple[float, ...] = ()
    poles_repeat: bool = False
    cancels: Literal["below zero", "anywhere"] | None = None
    fast_limit: float = math.inf
    peak: float | None = None
    bounds: tuple[Bound, ...] = ()
    absolute: bool = False
    promote: promotion.Promotion = promotion.to_inexact
    prepare: Callable[..., PreparedOperands] | None = None
    scheme: schemes.Scheme = schemes.BIG_AND_SMALL_CORES
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    stands_for: Primitive | None = None
    slope_from_result: Partial | None = None
    rules: tuple[Rule, ...] = ()

    @property
    def takes_complex(self) -> bool:
        return self.prepare is None and all(part.complex_formula for part in self.results)

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes that make a difference to it."""
        if self.exact:
            return (modes.DEFAULT_MODE,)
        return modes.MODES if self.correct_rounding else modes.GENERAL_MODES

    def modes_for(self, dtype: npt.DTypeLike) -> tuple[Mode, ...]:
        """The operator's modes that can give a result of `dtype`."""
        return tuple(mode for mode in self.modes if modes.serves(mode, dtype))

    def check_mode(self, mode: Mode, dtype: npt.DTypeLike) -> None:
        """Raises a ValueError if `mode` cannot give its results in `dtype`."""
        if self.exact:
            return
        if mode not in self.modes:
            cause = "takes more than one argument" if self.arity > 1 else "has no such kernel"
            raise modes.refusal(f"{self.name}, which {cause}")
        if not modes.serves(mode, dtype):
            raise modes.refusal(f"{self.name} in {np.dtype(dtype)}, only in float32 or narrower")

    def poles_down_to(self, lowest: float) -> list[float]:
        """Its poles, with those that repeat listed as far as `lowest`."""
        if not self.poles_repeat:
            return list(self.poles)
        return [*self.poles, *np.arange(min(self.poles) - 1, lowest - 1, -1.0).tolist()]

    def limit(self, mode: Mode) -> float:
        """The largest |x| that the bound of `mode` covers."""
        return self.fast_limit if mode == "high_performance" else math.inf

    def bound(self, mode: Mode, dtype: npt.DTypeLike, platform: str = "cpu") -> float:
        """The largest error allowed in a result of `dtype`."""
        rules = (*self.bounds, *modes.BOUNDS)
        return next(rule.error for rule in rules if rule.applies(mode, dtype, platform))

    def result_dtype(self, dtype: npt.DTypeLike) -> np.dtype:
        """The dtype that it computes in. A 64-bit `dtype` is kept even if x64 is off."""
        if dtype is None:  # NumPy would read this as float64.
            raise TypeError("dtype must be a dtype such as float32, not None")
        given = np.dtype(dtype).newbyteorder("=")
        if not (
            (jnp.issubdtype(given, jnp.floating) and given.itemsize <= 8)
            or (given.name in ("complex64", "complex128") and self.takes_complex)
            or (given.kind != "m" and jnp.issubdtype(given, jnp.integer))
            or given.kind == "b"
        ):
            raise TypeError(f"{self.name} does not take dtype {given}")
        return self.promote(given)
