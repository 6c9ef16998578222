"""Which equations `substitute` replaces, and the one place that says why another is left."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, cast

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, primitives

from jax_ascend_ops import _operators, _table
from jax_ascend_ops._core import calls, modes
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.ir import kinds, notes, positions, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_float, is_real, type_of
from jax_ascend_ops._programs.substitute import readers, samplers

REPRODUCIBLE = "ascend_reproducible"
NOT_NAMED = "not named in `only`"
# After a colon, these narrow a name in `only` to the calls that lead only into reductions, or to
# the others.
SUMMED, UNSUMMED = "summed", "unsummed"
# The names in `only` for the rewrites that change no bit. The second covers `argmin` too.
RANDOM, ARGMAX = "random", "argmax"

Blocks = int | Mapping[int, int] | None


def offered() -> dict[str, Operator]:
    """The operators that stand for a primitive of JAX's."""
    return {name: op for name, op in _table.OPERATORS.items() if op.stands_for}


def operator_for(eqn: JaxprEqn) -> Operator | None:
    """Our operator for this equation's primitive, whether or not it will be used."""
    if not kinds.has(eqn, Kind.FUNCTION | Kind.OTHER_ELEMENTWISE) or not is_float(eqn.invars[0]):
        return None
    return next((op for op in _table.OPERATORS.values() if op.stands_for is eqn.primitive), None)


def is_draw(eqn: JaxprEqn) -> bool:
    """Whether it takes one stream of bits, in the usual order, from Threefry keys."""
    if eqn.primitive is not primitives.random_bits_p or eqn.outvars[1:] or eqn.params.get("order"):
        return False
    return str(type_of(eqn.invars[0]).dtype) == "key<fry>"


def exact_rewrite(eqn: JaxprEqn) -> str | None:
    """The name of the rewrite that may speed this equation up on a CPU, and change no bit."""
    return RANDOM if is_draw(eqn) else ARGMAX if positions.is_search(eqn) else None


def is_narrow_product(eqn: JaxprEqn) -> bool:
    """Whether it multiplies matrices of 16-bit floats, by no algorithm that the user has named."""
    if eqn.primitive is not lax.dot_general_p or not is_real(eqn.outvars[0]):
        return False
    narrow = all(is_real(x) and type_of(x).dtype.itemsize == 2 for x in eqn.invars)
    plain = isinstance(eqn.params["precision"], tuple | None)
    return narrow and plain and type_of(eqn.outvars[0]).dtype.itemsize <= 4


def is_inexact(eqn: JaxprEqn) -> bool:
    """Whether JAX approximates it."""
    name = eqn.primitive.name
    if name in ("abs", "sign", "sqrt"):  # Of a complex number, each takes several steps.
        return type_of(eqn.invars[0]).dtype.kind == "c"
    return kinds.has(eqn, Kind.FUNCTION) or name == "cumlogsumexp"


@dataclasses.dataclass(frozen=True)
class Policy:
    """A mode, and the names of the operators that may be used, which are all if `only` is None.

    If it `stabilizes`, whole formulas are replaced too. If it `only_reports`, it leaves alone what
    another wrapper has decided. If it is `wide`, the program is to run in float64. `blocks` is
    the size for every stretch, or pairs of the length of a stretch's rows and its size.
    """

    mode: Mode = modes.DEFAULT_MODE
    only: frozenset[str] | None = None
    stabilizes: bool = False
    only_reports: bool = False
    wide: bool = False
    blocks: int | tuple[tuple[int, int], ...] = ()
    widens_products: bool = False

    @classmethod
    def checked(
        cls, mode: Mode, only: Iterable[str] | None, formulas: Mapping[str, Any] | None = None
    ) -> "Policy":
        """With `formulas`, which are the further names that `only` may hold, it stabilizes."""
        modes.check_mode(mode)
        if only is None:
            return cls(mode, None, bool(formulas))
        if not isinstance(only, Iterable):
            raise TypeError(f'only takes names, as in ("sin", "cos"), not {type(only).__name__}')
        further = {RANDOM: None, ARGMAX: None, **(formulas or {})}
        choices: dict[str, Any] = dict(sorted({**offered(), **further}.items()))
        names = []
        for given in [only] if isinstance(only, str) else only:
            name, colon, place = given.partition(":") if isinstance(given, str) else (given, "", "")
            _table.operator_named(name := _proper(name), offered() if colon else choices)
            if colon and place not in (SUMMED, UNSUMMED):
                raise ValueError(f'unknown place in {given!r}; choose "{SUMMED}" or "{UNSUMMED}"')
            names += [name + colon + place, *(op.name for op in _variants(name))]
        return cls(mode, frozenset(names), bool(formulas))

    def steering(self, blocks: Blocks, widen_products: bool) -> "Policy":
        """The same, with the options that only steer a CPU."""
        if not isinstance(widen_products, bool):
            raise TypeError(f"widen_products must be True or False, not {widen_products!r}")
        pairs = () if blocks is None else blocks.items() if isinstance(blocks, Mapping) else None
        for n in [blocks] if pairs is None else itertools.chain(*pairs):
            if isinstance(n, bool) or not isinstance(n, numbers.Integral) or int(n) < 1:
                raise ValueError(
                    "blocks takes a positive number of elements, as in 2**20, or one for each "
                    f"length of rows, as in {{4096: 2**20}}, not {blocks!r}"
                )
        sizes = cast(int, blocks) if pairs is None else tuple(sorted(pairs))
        return dataclasses.replace(self, blocks=sizes, widens_products=widen_products)

    def block_size(self, row: int) -> int | None:
        """The elements in a block, for a stretch whose rows have this length."""
        size = dict(self.blocks).get(row) if isinstance(self.blocks, tuple) else self.blocks
        return size and int(size)

    def allows(self, name: str) -> bool:
        return self.only is None or name in self.only

    def replaces(self, eqn: JaxprEqn) -> bool:
        return operator_for(eqn) is not None and self.why_left(eqn) is None

    def why_left(self, eqn: JaxprEqn) -> str | None:
        """Why an equation for which we have an operator stays JAX's, or None if it does not."""
        operator = operator_for(eqn)
        assert operator
        dtypes = [type_of(x).dtype for x in eqn.invars]
        if not any(self._names(operator, place) for place in (SUMMED, UNSUMMED)):
            return NOT_NAMED
        if settings := [name for name, value in eqn.params.items() if value is not None]:
            return f"the call sets its own `{settings[0]}`"
        if _is_simple_power(eqn):
            return "XLA turns this constant power into one exact operation"
        return refusal(operator, self.mode, *dtypes)

    def _names(self, operator: Operator, place: str) -> bool:
        return self.only is None or bool(self.only & {operator.name, f"{operator.name}:{place}"})

    def declined(self, program: Program) -> set[JaxprEqn]:
        """The equations that would be replaced, but for their place in this program."""
        if not any(":" in name for name in self.only or ()):
            return set()
        summed = readers.of(program)
        return {
            eqn
            for eqn in program.eqns
            if (operator := operator_for(eqn))
            and not self._names(operator, SUMMED if eqn in summed else UNSUMMED)
        }

    def why_closed(self, eqn: JaxprEqn) -> str | None:
        """Why all that is inside this equation stays JAX's, or None if it does not.

        A body such as a reducer's or a Pallas kernel's may be limited in what it can hold. That of
        `reproducible` has our functions already, and only a formula is a reason to change its bits.
        """
        title = kinds.title(eqn)
        entered = kinds.has(eqn, Kind.CALL | Kind.CONTROL)
        if not entered and not (self.stabilizes and title == REPRODUCIBLE):
            return f"inside `{title}`"
        if any(note.is_final for note in notes.on(eqn)):
            return "inside a stable form"
        if self.wide and widening.draws(eqn):
            return "inside a random draw, which stays the same"
        if samplers.draws_by_rejection(eqn):
            return "inside a rejection sampler, where a last bit can change the draw"
        return None


@functools.cache
def refusal(operator: Operator, mode: Mode, *dtypes: np.dtype) -> str | None:
    """Why an operator cannot be called in this mode on these dtypes, or None if it can."""
    dtype = dtypes[0]
    if mode not in operator.modes and not operator.exact:
        return f"not offered in {mode!r}"
    if dtype.kind == "c" and not operator.takes_complex:
        return f"not offered for {dtype}"
    call = functools.partial(calls.call, operator, mode, None)
    try:
        with jax.enable_x64(any(each.itemsize >= 8 for each in dtypes)):
            jax.eval_shape(call, *(jax.ShapeDtypeStruct((), each) for each in dtypes))
    except (TypeError, ValueError):
        return f"not offered for {dtype} in {mode!r}"
    return None


def _is_simple_power(eqn: JaxprEqn) -> bool:
    last = eqn.invars[-1]
    return eqn.primitive is lax.pow_p and isinstance(last, Literal) and last.val in (-1, 0, 1, 2)


def _proper(name: str) -> str:
    """An alias's name in the table."""
    function = getattr(_operators, name, None) if isinstance(name, str) else None
    return function.operator.name if hasattr(function, "operator") else name  # type: ignore


def _variants(name: str) -> tuple[Operator, ...]:
    """The other operators behind this one's public function, as `gelu` has its exact form."""
    return getattr(getattr(_operators, name, None), "variants", ())
