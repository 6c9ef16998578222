"""The one matcher. It compares a pattern's terms with a program's, and knows no operator."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from jax_ascend_ops._programs.stabilize import terms
from jax_ascend_ops._programs.stabilize.terms import PRODUCT, SUM, UNKNOWN, Constant, Node, Term

_ARITHMETIC = SUM, PRODUCT, terms.RECIPROCAL
_COMMUTATIVE = ("max",), ("min",)
# The longest pattern takes a few thousand steps. This ends the search on a near copy of one.
_MOST_STEPS = 50_000

# A goal asks that a node of the pattern equal a term of the program.
_Goal = tuple[Node, Term]


class Pattern(NamedTuple):
    """A formula, whose `variables` are nodes of the kind `UNKNOWN`.

    If it is `regrouped`, its sums and products match in any grouping, and not just in any order.
    """

    term: Term
    variables: tuple[Node, ...]
    regrouped: bool
    size: int  # The number of its nodes that are not variables.
    functions: set[Hashable]  # As from `functions_near`. A match needs them all.


class Match(NamedTuple):
    """What a pattern's nodes stand for, and the labels of the axes that it reduces."""

    found: dict[Node, tuple[Term, ...]]
    along: tuple[int | None, ...] = ()

    def value(self, variable: Node) -> Term:
        return self.found[variable][0]


def functions_near(term: Term, most: float = math.inf) -> set[Hashable] | None:
    """The kinds of the operations that only arithmetic separates from a term's operands.

    It is None if more than `most` nodes would have to be visited.
    """
    roots = [form.node for form in term.forms()]
    waiting, seen = list(roots), set[Node]()
    for node in waiting:
        if node not in seen:
            seen.add(node)
            inside = node.operands if node in roots or node.kind in _ARITHMETIC else ()
            waiting += [x.node for x in (*inside, *node.equals)]
        if len(seen) > most:
            return None
    return {node.kind for node in seen if node.operands and node.kind not in _ARITHMETIC}


def match(pattern: Pattern, target: Term) -> Match | None:
    """The first way in which the pattern equals the target."""
    searches = [iter([([_goal(pattern.term, target)], Match({}))])]
    for _ in range(_MOST_STEPS):
        if not searches:
            break
        if (state := next(searches[-1], None)) is None:
            searches.pop()
        elif not state[0]:
            return state[1]
        else:
            searches.append(_successors(*state, pattern.regrouped, target.axes))
    return None


def _goal(wanted: Term, term: Term) -> _Goal:
    return wanted.node, term.times(1 / wanted.scale)


def _successors(
    goals: list[_Goal], so_far: Match, regrouped: bool, whole: terms.Axes
) -> Iterator[tuple[list[_Goal], Match]]:
    """Each way to take one step on the last goal."""
    *rest, (node, term) = goals
    earlier = so_far.found.get(node, ())
    if term in earlier:
        yield rest, so_far
        return
    so_far = so_far._replace(found=so_far.found | {node: (*earlier, term)})
    if node.kind == UNKNOWN:
        if not earlier and (term.node.held or isinstance(term.node.kind, Constant)):
            yield rest, so_far
    elif node.kind in (SUM, PRODUCT):
        parts = _parts(Term(node, 1.0, ()), node.kind) if regrouped else node.operands
        pair = _addends if node.kind == SUM else _factors
        splits = _splits(term, node.kind, len(parts))
        if node.kind == PRODUCT and _may_hide_a_factor(parts, term):
            splits = itertools.chain(splits, [(term, terms.ONE)])
        for split in splits:
            for order in dict.fromkeys(itertools.permutations(split)):
                if all(map(_may_match, parts, order)):
                    yield from ((rest + more, so_far) for more in pair(parts, order))
    else:
        for form in term.forms():
            unsigned = node.kind in (Constant(0.0), Constant(None))
            if form.node.kind != node.kind or not (form.scale == 1 or unsigned):
                continue
            labels = form.labels(whole)
            along = tuple(labels[i] for i in form.node.along)
            if len(form.node.operands) != len(node.operands) or bool(along) != bool(node.along):
                continue
            if along and so_far.along not in ((), along):
                continue
            operands = [x.relabelled(labels) for x in form.node.operands]
            for step in (1, -1) if node.kind in _COMMUTATIVE else (1,):
                more = list(map(_goal, node.operands, operands[::step]))
                yield rest + more, so_far._replace(along=along or so_far.along)


def _may_hide_a_factor(parts: Sequence[Term], term: Term) -> bool:
    """Whether a variable may be a power of two, which makes no node: a label, or a numerator."""
    kinds = [x.node.kind for x in parts]
    return kinds == [UNKNOWN] * 2 or (kinds == [UNKNOWN, terms.RECIPROCAL] and abs(term.scale) != 1)


def _halves(term: Term, axes: terms.Axes | None) -> tuple[Term, Term]:
    """The two operands of a sum or a product, which share out its scale."""
    a, b = (x if axes is None else x.relabelled(axes) for x in term.node.operands)
    return a.times(term.scale), b.times(term.scale if term.node.kind == SUM else 1)


def _parts(term: Term, kind: object) -> Sequence[Term]:
    """All the addends or factors of a pattern's term."""
    if term.node.kind != kind:
        return [term]
    return [part for half in _halves(term, None) for part in _parts(half, kind)]


def _splits(term: Term, kind: object, count: int) -> Iterator[tuple[Term, ...]]:
    """Each way to see a program's term as so many addends or factors."""
    if count == 1:
        yield (term,)
        return
    for form in term.forms():
        if form.node.kind == kind:
            a, b = _halves(form, form.axes)
            for i in range(1, count):
                pairs = itertools.product(_splits(a, kind, i), _splits(b, kind, count - i))
                yield from (left + right for left, right in pairs)


def _like(wanted: Term, term: Term) -> list[Term]:
    """The forms of a term that have the right kind."""
    if wanted.node.kind == UNKNOWN:
        return [term]
    return [form for form in term.forms() if form.node.kind == wanted.node.kind]


def _may_match(wanted: Term, term: Term) -> bool:
    hides = wanted.node.kind == PRODUCT and _may_hide_a_factor(wanted.node.operands, term)
    return hides or bool(_like(wanted, term))


def _addends(parts: Sequence[Term], split: Sequence[Term]) -> Iterator[list[_Goal]]:
    yield list(map(_goal, parts, split))


def _factors(parts: Sequence[Term], split: Sequence[Term]) -> Iterator[list[_Goal]]:
    """The goals for a product, in which only the pattern's variables can take up a scale."""
    variables = [part.node for part in parts if part.node.kind == UNKNOWN]
    for forms in itertools.product(*map(_like, parts, split)):
        ratio = math.prod(x.scale for x in forms) / math.prod(x.scale for x in parts)
        for scales in _shares(ratio, variables):
            pairs = zip(parts, forms, strict=True)
            yield [(p.node, x._replace(scale=scales.get(p.node, 1.0))) for p, x in pairs]


def _shares(ratio: float, variables: Sequence[Node]) -> Iterator[dict[Node, float]]:
    """Each way for one variable to make up the ratio's size, and for any to change its sign."""
    distinct = list(dict.fromkeys(variables))
    if not distinct and ratio == 1:
        yield {}
    for taker in distinct[: 1 if abs(ratio) == 1 else None]:
        exponent, left = divmod(math.frexp(ratio)[1] - 1, variables.count(taker))
        for signs in itertools.product((1.0, -1.0), repeat=len(distinct)):
            scales = dict(zip(distinct, signs, strict=True))
            scales[taker] *= 2.0**exponent
            if not left and math.prod(map(scales.__getitem__, variables)) == ratio:
                yield scales
