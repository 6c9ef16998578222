"""The ways in which a program can be compiled, and the parts of it that can be decided apart."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic.compiler import WIDE_VECTORS
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._jax.jaxprs import opened
from jax_ascend_ops._programs import graph, regions, substitution
from jax_ascend_ops._programs.formulas import recognition
from jax_ascend_ops._programs.policy import SUMMED, UNSUMMED, Policy

_WHILE_TRIPS = 10  # A guess, which only decides what is tried first.


@dataclasses.dataclass(frozen=True)
class Choice:
    """One way to compile a program. With nothing in `only`, it is the plain program."""

    mode: Mode
    only: frozenset[str] = frozenset()
    stabilizes: bool = False
    wide: bool = False

    def changed(self, **fields: Any) -> "Choice":
        choice = dataclasses.replace(self, **fields)
        return choice if choice.only else Choice(self.mode, wide=choice.wide)

    @property
    def policy(self) -> Policy:
        return Policy.checked(self.mode, self.only, self.stabilizes)

    @property
    def options(self) -> dict[str, Any] | None:
        return WIDE_VECTORS if self.wide else None

    @property
    def _wrapper(self) -> Callable[..., Any]:
        return substitution.stabilize if self.stabilizes else substitution.substitute

    def wrapped(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return self._wrapper(fn, mode=self.mode, only=self.only)

    def code(self, name: str, jitted: bool) -> str:
        """The expression that makes this choice for the function of that name."""
        if self.only or not jitted:
            mode = f', mode="{self.mode}"' * (self.mode != DEFAULT_MODE)
            name = f"ops.{self._wrapper.__name__}({name}{mode}, only={sorted(self.only)})"
        options = f", compiler_options={self.options}" * self.wide
        return (f"jax.jit({name}{options})" if jitted else name).replace("'", '"')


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


def parts_of(closed: Any, mode: Mode) -> Parts:
    sizes: collections.Counter[tuple[str, str]] = collections.Counter()
    for name, place, size in _sites(closed, Policy(mode, stabilizes=True), 1):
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


def _sites(closed: Any, policy: Policy, trips: int) -> Iterator[tuple[str, str, int]]:
    """The name, the place and the number of elements of everything that could be replaced.

    A formula's place is "".
    """
    findings = recognition.stabilized(closed, policy).findings
    for formula, root, _, why_left in findings:
        if not why_left:
            yield formula.name, "", trips * math.prod(graph.shape_of(root.outvars[0]))
    program = graph.flattened(opened(closed), lambda e: not policy.why_closed(e), policy.replaces)
    summed = regions.reduced_at_once(program)
    for eqn in program.live:
        if (operator := policy.operator_for(eqn)) and policy.replaces(eqn):
            size = trips * math.prod(graph.shape_of(eqn.outvars[0]))
            yield operator.name, SUMMED if eqn in summed else UNSUMMED, size
        repeats = {"scan": eqn.params.get("length"), "while": _WHILE_TRIPS}.get(graph.title(eqn))
        for body in () if policy.why_closed(eqn) else graph.bodies(eqn):
            yield from _sites(body, policy, trips * (repeats or 1))
