"""A program's values in a normal form, in which different spellings of a formula look alike.

A value is a `Term`: a node, times ±2^k, with its axes laid out in some way. So negations, halves,
doublings, broadcasts and transposes make no node. Differences are sums, and squares and quotients
are products.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

# For each axis of an array, a label. Axes with one label run together. One of length 1 has None.
Axes = tuple[int | None, ...]

SUM, PRODUCT, RECIPROCAL, UNKNOWN = "+", "×", "1/", "unknown"


class Constant(NamedTuple):
    """The kind of a constant's node. A finite value other than 0 is scaled into [1, 2)."""

    mantissa: float | None  # None stands for NaN, which would not equal itself.


@dataclasses.dataclass(eq=False)
class Node:
    """One operation on terms. Equal operations on equal terms are one node.

    Attributes:
      kind: What the operation is.
      operands: Their labels are the positions of this node's axes. Larger labels stand for axes
        that the operation reduces away.
      along: The labels of the axes along which it is not elementwise.
      held: Whether a variable of the program holds it, or a multiple of it.
      equals: Other terms that have this node's value in the real numbers.
    """

    kind: Hashable
    shape: tuple[Any, ...]
    operands: tuple[Term, ...] = ()
    along: tuple[int, ...] = ()
    held: bool = False
    equals: list[Term] = dataclasses.field(default_factory=list)


class Term(NamedTuple):
    """`scale` times a node, whose axes have these labels."""

    node: Node
    scale: float
    axes: Axes

    def times(self, factor: float) -> Term:
        return self._replace(scale=self.scale * factor)

    def unscaled(self) -> Term:
        return self._replace(scale=1.0)

    def relabelled(self, labels: Axes) -> Term:
        return self._replace(axes=tuple(None if a is None else labels[a] for a in self.axes))

    def forms(self) -> Iterator[Term]:
        """This term, and every other that is known to equal it."""
        found, seen = [self], {self.node}
        for term in found:
            yield term
            for other in term.node.equals:
                if other.node not in seen:
                    seen.add(other.node)
                    found.append(other.relabelled(term.axes).times(term.scale))

    def labels(self, whole: Axes) -> Axes:
        """The term's own labels, then the labels for the axes that its node reduces away.

        `whole` has the labels of the whole formula. A reduced axis takes one of those that this
        term is broadcast along, so that the two x in x - sum(x) are the same term.
        """
        count = sum(label >= len(self.axes) for label in self.node.along)
        free = [label for label in whole if label is not None and label not in self.axes]
        first = max([len(whole), *(label + 1 for label in self.axes if label is not None)])
        return (*self.axes, *(free if len(free) == count else range(first, first + count)))


ONE = Term(Node(Constant(1.0), ()), 1.0, ())


def own_axes(shape: Sequence[Any]) -> Axes:
    """Labels that are the axes' positions."""
    return tuple(None if size == 1 else i for i, size in enumerate(shape))


class Algebra:
    """Makes terms in the normal form."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {(ONE.node.kind, (), (), (), None): ONE.node}

    def operation(
        self,
        kind: Hashable,
        shape: Any,
        *operands: Term,
        along: tuple[int, ...] = (),
        detail: Hashable = None,
    ) -> Term:
        """`detail` is whatever else its value depends on, but a pattern need not share."""
        key = kind, shape, operands, along, detail
        node = self._nodes.setdefault(key, Node(kind, shape, operands, along))
        return Term(node, 1.0, own_axes(shape))

    def constant(self, value: float) -> Term:
        if math.isnan(value) or value == 0:
            return self.operation(Constant(None if value else 0.0), ()).times(
                math.copysign(1, value)
            )
        if float(value) != value:  # It is an integer that is too long for a float.
            return self.operation(Constant(value), ())
        fraction, exponent = math.frexp(abs(value))
        scale = math.copysign(2.0 ** (exponent - 1) if math.isfinite(value) else 1.0, value)
        return self.operation(Constant(2 * fraction), ()).times(scale)

    def sum(self, shape: Any, a: Term, b: Term) -> Term:
        """a + b, with the scale of a constant taken out: exp(x) - 1 is -(1 - exp(x))."""
        for one, other in (a, b), (b, a):
            if one.node.kind == Constant(0.0):
                return other
        scale = next((x.scale for x in (a, b) if isinstance(x.node.kind, Constant)), 1.0)
        return self.operation(SUM, shape, a.times(1 / scale), b.times(1 / scale)).times(scale)

    def product(self, shape: Any, a: Term, b: Term) -> Term:
        for one, other in (a, b), (b, a):
            if one.node.kind == Constant(1.0):
                return other.times(one.scale)
        return self.operation(PRODUCT, shape, a.unscaled(), b.unscaled()).times(a.scale * b.scale)

    def reciprocal(self, shape: Any, a: Term) -> Term:
        if a.node.kind == Constant(1.0):
            return a._replace(scale=1 / a.scale)
        return self.operation(RECIPROCAL, shape, a.unscaled()).times(1 / a.scale)
