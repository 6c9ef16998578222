"""The programs that an equation holds, and the one walker that visits them all."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import kinds, source_lines
from jax_ascend_ops._programs.ir.program import Test

_OUTWARD_EFFECTS = "DebugEffect", "IOEffect", "WriteEffect", "AccumEffect"


class Place(NamedTuple):
    """An equation, those that enclose it from the outside in, and the traceback to blame for it."""

    eqn: JaxprEqn
    enclosing: tuple[JaxprEqn, ...]
    traceback: Any


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def bodies(eqn: JaxprEqn) -> list[Any]:
    """Its jaxprs, by the names of their parameters. A high-level one is traced, without rules."""
    if kinds.is_high_level(eqn):
        with eqn.ctx.manager:
            run = jax.jit(lambda *xs: jaxprs.bind(eqn, xs))
            return [run.trace(*(x.aval for x in eqn.invars)).lojax.jaxpr]
    values = (eqn.params[name] for name in sorted(eqn.params))
    return [
        x for each in values for x in (each if isinstance(each, tuple) else [each]) if is_jaxpr(x)
    ]


def walk(
    eqns: Iterable[JaxprEqn],
    enters: Test = lambda _: True,
    reads: Callable[[Any], Iterable[JaxprEqn]] = lambda body: body.eqns,
    within: Place | None = None,
) -> Iterator[Place]:
    """Each equation, and after it those inside it, if it `enters`. `reads` gives a body's."""
    enclosing, caller = within[1:] if within else ((), None)
    for eqn in eqns:
        yield Place(eqn, enclosing, caller or eqn.source_info.traceback)
        for body in bodies(eqn) if enters(eqn) else ():
            inside = Place(eqn, (*enclosing, eqn), caller or source_lines.caller_of(eqn, body))
            yield from walk(reads(body), enters, reads, inside)


def holds(eqn: JaxprEqn, test: Test, enters: Test = lambda _: True) -> bool:
    """Whether `test` is true of the equation, or of any inside it."""
    return any(test(place.eqn) for place in walk([eqn], enters))


def with_effects(eqns: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """The innermost equations whose effects are seen outside the program."""

    def is_seen(eqn: JaxprEqn) -> bool:
        return any(type(effect).__name__.endswith(_OUTWARD_EFFECTS) for effect in eqn.effects)

    return (eqn for eqn, *_ in walk(eqns, is_seen) if is_seen(eqn) and not bodies(eqn))
