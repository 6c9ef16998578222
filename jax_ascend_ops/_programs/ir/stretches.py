"""Finds the stretches of a program that can run one block at a time.

A stretch starts from a sink, which is a step that makes a small array of a large one. It takes in
copies of the steps that make the large array, and then the later steps that can be cut alike.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds, positions, slices
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_elementwise,
    is_real,
    reduced_axes,
    shape_of,
    variables,
)
from jax_ascend_ops._programs.ir.slices import Cut

FEWEST_BLOCKS = 4  # An array that would fill no more blocks than this is stored whole.
SHORTEST_ROW = 1024  # A loop over shorter pieces of rows would spend its time starting them.
# A step, or a matrix product, that more stretches than this would repeat is stored.
_MOST_COPIES, _MOST_PRODUCTS = 16, 2

Step = tuple[JaxprEqn, Cut]
# The elements in a block, for a sink that reads rows of this length; None to leave it as it is.
Sizes = Callable[[int], int | None]


def size_of(atom: Atom) -> int:
    return math.prod(shape_of(atom))


def _made_by(step: Step) -> Iterator[tuple[Var, int | None]]:
    eqn, cut = step
    return ((var, cut.result) for var in eqn.outvars if cut.result is not None)


def operands_of(step: Step) -> Iterator[tuple[Atom, int | None]]:
    return zip(step[0].invars, step[1].operands, strict=True)


@dataclasses.dataclass(eq=False)
class Stretch:
    """Steps that one loop runs.

    Attributes:
      terms: The large array that its first sink reads, and `axis` the one along which that is cut.
      size: The number of elements that a block of its largest array should have.
      parts: The number of equal parts into which all its steps can be cut.
      steps: Each comes after those that it reads.
      own: The steps that it takes out of the program. The others are copies.
      made: The blocks that its steps make, each as a variable and an axis.
      results: The variables that it must give whole.
    """

    terms: Var
    axis: int
    size: int
    parts: int = 0
    steps: list[Step] = dataclasses.field(default_factory=list)
    own: dict[JaxprEqn, Cut] = dataclasses.field(default_factory=dict)
    made: set[tuple[Var, int | None]] = dataclasses.field(default_factory=set)
    results: list[Var] = dataclasses.field(default_factory=list)

    def is_large(self, atom: Atom) -> bool:
        return size_of(atom) > self.size * FEWEST_BLOCKS

    @property
    def count(self) -> int:
        """The number of parts in a block. One that leaves no tail is preferred."""
        largest = max(map(size_of, [self.terms, *(var for var, _ in self.made)]))
        count, shape = max(self.size * self.parts // largest, 1), shape_of(self.terms)
        if self.axis == len(shape) - 1:
            count = max(count, SHORTEST_ROW * self.parts // shape[-1])
        near = itertools.islice(range(count, count * 3 // 4, -1), SHORTEST_ROW)
        return (
            count if count >= self.parts else next((n for n in near if not self.parts % n), count)
        )

    @property
    def inputs(self) -> list[Var]:
        read = (each for step in self.steps for each in operands_of(step))
        atoms = (x for x, axis in read if isinstance(x, Var) and (x, axis) not in self.made)
        return list(dict.fromkeys(atoms))

    def prune(self, needed: Collection[Var]) -> None:
        """Keeps only the steps for those of its own results that are needed."""
        self.results = [var for eqn in self.own for var in eqn.outvars if var in needed]
        wanted, kept = set[tuple[Var, int | None]](), []
        for step in reversed(self.steps):
            eqn, cut = step
            is_result = self.own.get(eqn) == cut and any(var in needed for var in eqn.outvars)
            if is_result or wanted.intersection(_made_by(step)):
                wanted.update((x, axis) for x, axis in operands_of(step) if isinstance(x, Var))
                kept.append(step)
        self.steps = kept[::-1]
        self.made = {each for step in kept for each in _made_by(step)}


def schedule(program: Program, sizes: Sizes, searches: bool) -> list[JaxprEqn | Stretch]:
    """The live equations of a flat program with static shapes, with stretches in place of some.

    With `searches`, an `argmax` of a large array gets a stretch even if that array is stored.
    """
    stored, extremes = set[JaxprEqn](), _extremes(program)
    while True:
        found = _pruned(program, _Search(program, sizes, searches, stored, extremes).schedule())
        if (more := set(_to_store(program, found, extremes))) <= stored:
            return found
        stored |= more


def _extremes(program: Program) -> dict[Var, set[JaxprEqn]]:
    """Each maximum or the like, and what small steps make of it, with the steps that found it."""
    found: dict[Var, set[JaxprEqn]] = {}
    for eqn in program.live:
        if kinds.has(eqn, Kind.ORDERING) or (kinds.has(eqn, Kind.EXTREME) and reduced_axes(eqn)):
            found |= {var: {eqn} for var in eqn.outvars if is_real(var)}
        elif is_elementwise(eqn) or kinds.has(eqn, Kind.MOVE):
            sources = {e for var in variables(eqn.invars) for e in found.get(var, ())}
            small = {e for e in sources if size_of(eqn.outvars[0]) < size_of(e.invars[0])}
            found |= {var: small for var in eqn.outvars if small and is_real(var)}
    return found


def _to_store(
    program: Program, units: Sequence[JaxprEqn | Stretch], extremes: Mapping[Var, set[JaxprEqn]]
) -> Iterator[JaxprEqn]:
    """The steps of which there are too many copies.

    The rounding of XLA's products, functions and sums depends on the loop that they are in. So one
    copy of z must not meet the maximum of another, as in z - max(z) or the slope of a maximum.
    """
    whole = {unit for unit in units if not isinstance(unit, Stretch)}
    loops = [unit for unit in units if isinstance(unit, Stretch)]
    copies = collections.Counter([*whole, *(eqn for each in loops for eqn, _ in each.steps)])
    for eqn, count in copies.items():
        is_product = eqn.primitive is lax.dot_general_p and reduced_axes(eqn) is None
        if count > (_MOST_COPIES if not is_product else 1 if eqn in whole else _MOST_PRODUCTS):
            yield eqn
    met = {e for each in loops for var in each.inputs for e in extremes.get(var, ())}
    for eqn in whole:
        largest = max(map(size_of, (*eqn.invars, *eqn.outvars)))
        found = (e for var in variables(eqn.invars) for e in extremes.get(var, ()))
        met.update(e for e in found if largest >= size_of(e.invars[0]))
    for source in program.upstream((e.invars[0] for e in met), lambda _: True).values():
        rounds = source and kinds.has(source, Kind.FUNCTION | Kind.SUM | Kind.BILINEAR)
        if source and rounds and copies[source] > 1:
            yield source


def _pruned(program: Program, units: list[JaxprEqn | Stretch]) -> list[JaxprEqn | Stretch]:
    needed, kept = set(variables(program.results)), []
    for unit in reversed(units):
        if isinstance(unit, Stretch):
            unit.prune(needed)
        made = unit.results if isinstance(unit, Stretch) else unit.outvars
        if needed.intersection(made):
            needed.update(unit.inputs if isinstance(unit, Stretch) else variables(unit.invars))
            kept.append(unit)
    return kept[::-1]


@dataclasses.dataclass
class _Addition:
    """A step with the copies that it needs, and the elements that would have to be stored."""

    steps: list[Step]
    parts: int
    stored: int = 0
    shares_steps: bool = False


class _Search:
    """One pass through a program, which makes no copy of the steps whose results are `stored`."""

    def __init__(
        self,
        program: Program,
        sizes: Sizes,
        searches: bool,
        stored: Collection[JaxprEqn],
        extremes: Mapping[Var, set[JaxprEqn]],
    ) -> None:
        self._program, self._sizes, self._searches, self._stored = program, sizes, searches, stored
        self._extremes, self._taken = extremes, set[JaxprEqn]()
        self._places = {eqn: i for i, eqn in enumerate(program.live)}

    def schedule(self) -> list[JaxprEqn | Stretch]:
        units: list[JaxprEqn | Stretch] = list(self._program.live)
        place = 0
        while place < len(units):
            unit = units[place]
            if isinstance(unit, Stretch) or not (stretch := self._started(unit)):
                place += 1
                continue
            free = itertools.takewhile(lambda x: not isinstance(x, Stretch), units[place + 1 :])
            rest = [eqn for eqn in free if not isinstance(eqn, Stretch)]
            before, after = self._grown(stretch, rest)
            self._taken.update(stretch.own)
            units[place : place + 1 + len(rest)] = [*before, stretch, *after]
        return units

    def _terms(self, eqn: JaxprEqn) -> Var | None:
        """If it is a sink, the largest array that it reads and that need not be stored."""
        is_search = self._searches and positions.is_search(eqn)
        made = (x for x in variables(eqn.invars) if is_search or x in self._program.source)
        terms = max(made, key=size_of, default=None)
        shrinks = terms and eqn.outvars and 0 < sum(map(size_of, eqn.outvars)) < size_of(terms)
        return terms if shrinks else None

    def _started(self, eqn: JaxprEqn) -> Stretch | None:
        """A stretch that holds this sink, with the cut that leaves the least to be stored."""
        if not (terms := self._terms(eqn)) or not (size := self._sizes(shape_of(terms)[-1])):
            return None
        found = []
        for cut in slices.cuts(eqn) if size_of(terms) > size * FEWEST_BLOCKS else ():
            if (axis := cut.operands[eqn.invars.index(terms)]) is None:
                continue
            stretch = Stretch(terms, axis, size)
            if not (addition := self._addition(stretch, (eqn, cut), ())):
                continue
            self._add(stretch, addition)
            computes = any(
                is_elementwise(e) or not kinds.has(e, Kind.MOVE) for e, _ in stretch.steps[:-1]
            )
            saves = computes and (terms, axis) in stretch.made
            if (
                saves or (self._searches and positions.gains(eqn))
            ) and stretch.count < stretch.parts:
                found.append((addition.stored, stretch))
        return min(found, key=lambda each: each[0])[1] if found else None

    def _addition(self, stretch: Stretch, step: Step, late: Collection[Var]) -> _Addition | None:
        """None if the step would need one of the `late` variables, which come after the loop."""
        found = _Addition([step], math.gcd(stretch.parts, step[1].parts(step[0])))
        made = set[tuple[Var, int | None]]()
        for each in found.steps:
            for var, axis in operands_of(each):
                if not isinstance(var, Var) or (var, axis) in made:
                    continue
                if (var, axis) in stretch.made:
                    found.shares_steps = True
                elif var in late:
                    return None
                elif self._is_stale(var) or (axis is not None and stretch.is_large(var)):
                    eqn = self._program.source.get(var)
                    cut = self._cut(eqn, axis) if eqn and axis is not None else None
                    if eqn and cut and (parts := math.gcd(found.parts, cut.parts(eqn))) > 1:
                        found.parts = parts
                        found.steps.append((eqn, cut))
                        made.update(_made_by((eqn, cut)))
                    elif eqn:
                        found.stored += size_of(stretch.terms if self._is_stale(var) else var)
        return found

    def _cut(self, eqn: JaxprEqn, axis: int) -> Cut | None:
        return None if eqn in self._stored else slices.cut_along(eqn, axis)

    def _is_stale(self, var: Var) -> bool:
        """A maximum that another stretch has found is found again, among this one's own copies."""
        return not self._taken.isdisjoint(self._extremes.get(var, ()))

    def _add(self, stretch: Stretch, addition: _Addition) -> None:
        stretch.own.update(addition.steps[:1])
        stretch.parts = addition.parts
        stretch.steps += sorted(addition.steps, key=lambda step: self._places[step[0]])
        stretch.made.update(each for step in addition.steps for each in _made_by(step))

    def _grown(
        self, stretch: Stretch, rest: Iterable[JaxprEqn]
    ) -> tuple[list[JaxprEqn], list[JaxprEqn]]:
        """Takes in what it can of the rest. Gives the others, as those before it and after it."""
        (sink,), before, following = stretch.own, [], []
        late = set(sink.outvars)
        for eqn in rest:
            follows = bool(late.intersection(variables(eqn.invars)))
            if addition := next(self._additions(stretch, eqn, late, follows), None):
                self._add(stretch, addition)
            if addition or follows:
                late.update(eqn.outvars)
                following.append(eqn)
            else:
                before.append(eqn)
        # Small steps that lead to no large one are quicker outside the loop.
        needed = set[Var]()
        for eqn in reversed(list(stretch.own)[1:]):
            if needed.intersection(eqn.outvars) or any(
                map(stretch.is_large, (*eqn.invars, *eqn.outvars))
            ):
                needed.update(variables(eqn.invars))
            else:
                del stretch.own[eqn]
        return before, [eqn for eqn in following if eqn not in stretch.own]

    def _additions(
        self, stretch: Stretch, eqn: JaxprEqn, late: Collection[Var], follows: bool
    ) -> Iterator[_Addition]:
        terms = self._terms(eqn)
        if not eqn.outvars or not (follows or (terms and stretch.is_large(terms))):
            return
        blocks = min(stretch.parts, -(-size_of(stretch.terms) // stretch.size))
        for cut in slices.cuts(eqn):
            found = self._addition(stretch, (eqn, cut), late)
            alike = terms and shape_of(terms) == shape_of(stretch.terms)
            alike = alike and any(x == (terms, stretch.axis) for x in operands_of((eqn, cut)))
            if found and found.parts >= blocks and (found.shares_steps or alike):
                yield found
