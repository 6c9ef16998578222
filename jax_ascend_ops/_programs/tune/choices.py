"""The ways in which a program can be compiled, and the parts of it that can be decided apart."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic.compiler import WIDE_VECTORS
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs.ir import flattening, kinds, notes, stretches, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Test, shape_of
from jax_ascend_ops._programs.stabilize import catalog, tabulation
from jax_ascend_ops._programs.stabilize.wrapper import stabilize
from jax_ascend_ops._programs.substitute import policy
from jax_ascend_ops._programs.substitute.policy import SUMMED, UNSUMMED
from jax_ascend_ops._programs.substitute.wrapper import substitute

_WHILE_TRIPS = 10  # A guess, which only decides what is tried first.
# What XLA gives to its CPU library: elementwise steps, and all that it does by default.
_KINDS = "ELTWISE", "INDIVIDUAL_DOT", "INDIVIDUAL_CONVOLUTION", "REDUCE"
LIBRARY = {
    "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{x}" for x in _KINDS)
}


@dataclasses.dataclass(frozen=True)
class Choice:
    """One way to compile a program. By default it is the plain program.

    Attributes:
      blocks: The size of a block, and the lengths of the rows of the stretches that get it. With
        no lengths, all do.
      wide: Whether vectors have 512 bits.
      library: Whether XLA gives elementwise steps to its library.
    """

    mode: Mode
    only: frozenset[str] = frozenset()
    stabilizes: bool = False
    blocks: tuple[int, tuple[int, ...]] | None = None
    widen_products: bool = False
    wide: bool = False
    library: bool = False

    def changed(self, **fields: Any) -> "Choice":
        choice = dataclasses.replace(self, **fields)
        return choice if choice.only else dataclasses.replace(choice, stabilizes=False)

    @property
    def rewrites(self) -> bool:
        return bool(self.only or self.blocks or self.widen_products)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those for `jax.jit`. The user's own compiler options prevail."""
        own = (WIDE_VECTORS if self.wide else {}) | (LIBRARY if self.library else {})
        merged = own | given.get("compiler_options", {})
        return {**given, "compiler_options": merged} if own else dict(given)

    @property
    def _wrapper(self) -> Callable[..., Any]:
        return stabilize if self.stabilizes else substitute

    @property
    def _keywords(self) -> dict[str, Any]:
        found: dict[str, Any] = {} if self.mode == DEFAULT_MODE else {"mode": self.mode}
        found["only"] = sorted(self.only)
        if self.blocks:
            size, rows = self.blocks
            found["blocks"] = dict.fromkeys(rows, size) or size
        return found | ({"widen_products": True} if self.widen_products else {})

    def under_its_wrapper(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return self._wrapper(fn, **self._keywords)

    def wrapped(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return self.under_its_wrapper(fn) if self.rewrites else fn

    def code(self, name: str, given: Mapping[str, Any] | None) -> str:
        """The expression that makes this choice. Options of None mean that it has no `jit`."""
        if self.rewrites or given is None:
            keywords = ", ".join(f"{key}={x!r}" for key, x in self._keywords.items())
            name = f"ops.{self._wrapper.__name__}({name}, {keywords})"
        if given is not None:
            options = self.options(given).items()
            texts = (f", {key}={key if 'shardings' in key else repr(x)}" for key, x in options)
            name = f"jax.jit({name}{''.join(texts)})"
        return name.replace("'", '"')


class Parts(NamedTuple):
    """What a program offers to `only`.

    Attributes:
      primitives: The names for JAX's primitives. Those that occur both ahead of a reduction and
        elsewhere have one name for each place.
      summed: The names in `primitives` whose calls lead only into reductions.
      formulas: The names for whole formulas.
      groups: Sets of those names that are decided together, largest arrays first.
    """

    primitives: frozenset[str]
    summed: frozenset[str]
    formulas: frozenset[str]
    groups: list[frozenset[str]]


def parts_of(program: Callable[[Any], Any], mode: Mode) -> Parts:
    """`program` gives the closed jaxpr of the call under a wrapper."""
    sizes: collections.Counter[tuple[str, str]] = collections.Counter()
    for name, place, size in _sites(program, mode):
        sizes[name, place] += size

    def spelled(name: str, place: str) -> str:
        both = (name, SUMMED) in sizes and (name, UNSUMMED) in sizes and (name, "") not in sizes
        return f"{name}:{place}" if both else name

    # A sine and a cosine share their work only if both are ours.
    joint = {part.name: op.name for op in _table.OPERATORS.values() for part in op.parts}
    groups: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    weights: collections.Counter[tuple[str, str]] = collections.Counter()
    for (name, place), size in sizes.items():
        key = joint.get(name, name), spelled(name, place).partition(":")[2]
        groups[key].add(spelled(name, place))
        weights[key] += size
    summed, unsummed, formulas = (
        frozenset(spelled(*site) for site in sizes if site[1] == place)
        for place in (SUMMED, UNSUMMED, "")
    )
    ordered = [frozenset(groups[key]) for key, _ in weights.most_common()]
    return Parts(summed | unsummed, summed - unsummed - formulas, formulas, ordered)


def _sites(program: Callable[[Any], Any], mode: Mode) -> Iterator[tuple[str, str, int]]:
    """The name, the place and the number of elements of everything that could be replaced.

    A formula's place is "". A reproducible function must keep its bits, so its formulas stay.
    """
    plain = program(lambda fn: fn)
    for eqn, enclosing, _ in walking.walk(plain.eqns if jax.default_backend() == "cpu" else ()):
        if name := policy.exact_rewrite(eqn):
            size = max(math.prod(shape_of(x)) for x in (*eqn.invars, *eqn.outvars))
            yield name, UNSUMMED, size * _trips(enclosing)
    earlier = {id(note) for note, _ in notes.collected(plain)}
    wrappers: dict[str, Any] = {
        place: functools.partial(substitute, only=[f"{name}:{place}" for name in policy.offered()])
        for place in (SUMMED, UNSUMMED)
    }
    names = [*policy.offered(), *(each.name for each in catalog.FORMULAS), tabulation.NAME]
    if not has(plain, is_reproducible):
        wrappers = {"": functools.partial(stabilize, only=names)} | wrappers
    for place, wrapper in wrappers.items():
        for note, enclosing in notes.collected(program(functools.partial(wrapper, mode=mode))):
            if not note.why_left and bool(note.formula) != bool(place) and id(note) not in earlier:
                yield str(note), place, note.size * _trips(enclosing)


def has(closed: Any, test: Test) -> bool:
    return any(walking.holds(eqn, test) for eqn in closed.eqns)


def is_reproducible(eqn: JaxprEqn) -> bool:
    return kinds.title(eqn) == policy.REPRODUCIBLE


def row_lengths(closed: Any, size: int) -> list[int]:
    """The lengths of the rows of the stretches that would run in blocks of this size."""
    program = flattening.flatten(closed, flattening.is_mere_call).pruned()
    found = []
    for unit in stretches.schedule(program, lambda _: size, searches=False):
        if isinstance(unit, stretches.Stretch):
            found.append(shape_of(unit.terms)[-1])
        elif kinds.has(unit, Kind.CALL | Kind.CONTROL):
            found += [n for body in walking.bodies(unit) for n in row_lengths(body, size)]
    return list(dict.fromkeys(found))


def _trips(enclosing: Sequence[JaxprEqn]) -> int:
    loops = (
        _WHILE_TRIPS if e.primitive.name == "while" else e.params.get("length", 1)
        for e in enclosing
    )
    return math.prod(loops)
