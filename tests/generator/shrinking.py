"""Cuts a failing case down.

Every attempt compiles, so Hypothesis's own shrinker, which makes thousands, would take hours.
"""

import dataclasses
import functools
import itertools
import time

from tests.generator import expressions, judge, strategies


def _simpler(case):
    """Cases with less in them, the largest cuts first."""
    changed, roots = functools.partial(dataclasses.replace, case), case.roots
    for count in len(roots) // 2, len(roots) // 4, 1:
        for i in range(0, len(roots), count or len(roots)):
            yield changed(roots=roots[:i] + roots[i + count :])
    yield changed(shared=True)
    for i, layer in enumerate(case.layers):
        if layer != "jax.jit({})":
            yield changed(layers=case.layers[:i] + case.layers[i + 1 :])
    rows, columns = map(_halves, case.ranges)
    for window in [*zip(rows, columns, strict=True), *itertools.product(rows, columns)]:
        yield changed(window=window)
    for old in reversed(case.parts):
        inputs = [expressions.Expression("x")] if len(old.operands) and not old.kind else []
        for new in filter(expressions.is_value, [*old.operands, *inputs]):
            yield changed(roots=tuple((expressions.replaced(x, old, new), r) for x, r in roots))
    yield changed(lowered=False)


def _halves(whole):
    return whole[: (len(whole) + 1) // 2], whole[len(whole) // 2 :], whole


def shrunk(case, failure, seconds):
    """The smallest case found in that time to have the same kind of failure, and its failure."""
    end, tried = time.monotonic() + seconds, {case}
    candidates = _simpler(case)
    while time.monotonic() < end and (candidate := next(candidates, None)):
        if candidate in tried:
            continue
        tried.add(candidate)
        with judge.usual_rules():
            found = strategies.is_valid(candidate) and judge.verdict(candidate).failure
        if found and found.kind == failure.kind:
            case, failure, candidates = candidate, found, _simpler(candidate)
    return case, failure
