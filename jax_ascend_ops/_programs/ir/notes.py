"""What a pass has done at a place in the user's program, written on the equation itself.

A note is a named scope. JAX carries those through `jit`, `grad` and `vmap`, so a note can be read
from any program that holds the equation, and shows in a profile.
"""

import math
from collections.abc import Iterable
from typing import Any

from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir import walking
from jax_ascend_ops._programs.ir.program import shape_of


class Note(str):
    """The name of a function, with what became of one call of it.

    Attributes:
      formula: How it is written, if it is a whole formula.
      why_left: Why it stays as it is, or None if it was replaced.
      size: The number of its elements.
      traceback: Where it stands.
      slope_is_left: Whether a gradient had been taken of it, whose steps stay as JAX made them.
      is_final: Whether it is on a stable form, which no pass should look into again.
      is_safe: Whether it is on a stable form whose selects drop nothing that could spoil a slope.
    """

    formula: str | None
    why_left: str | None
    size: Any
    traceback: Any
    slope_is_left = False
    is_final = False
    is_safe = False


def note(
    name: str, eqn: JaxprEqn, why_left: str | None, formula: str | None = None, caller: Any = None
) -> Note:
    """A note about an equation. A `caller` is the traceback to blame in place of its own."""
    new = Note(name)
    new.formula, new.why_left, new.size = formula, why_left, math.prod(shape_of(eqn.outvars[0]))
    new.traceback = caller or eqn.source_info.traceback
    return new


def noted(eqn: JaxprEqn, notes: Iterable[str]) -> JaxprEqn:
    stack = eqn.source_info.name_stack
    for each in notes:
        stack = stack.extend(each)
    return eqn.replace(source_info=eqn.source_info.replace(name_stack=stack))


def on(eqn: JaxprEqn) -> list[Note]:
    return [x.name for x in eqn.source_info.name_stack.stack if isinstance(x.name, Note)]


def collected(closed: Any) -> list[tuple[Note, tuple[JaxprEqn, ...]]]:
    """Each note in a program, once and in order, with the equations that enclose it.

    Where one wrapper has left a call and another has replaced it, only the later note counts.
    """
    found: dict[int, tuple[Note, tuple[JaxprEqn, ...]]] = {}
    outdated = set()
    for eqn, enclosing, _ in walking.walk(closed.eqns):
        latest: dict[Any, Note] = {}
        for each in on(eqn):
            found.setdefault(id(each), (each, enclosing))
            earlier = latest.get(key := (str(each), each.formula))
            if earlier and earlier.why_left and not each.why_left:
                outdated.add(id(earlier))
            latest[key] = each
    return [each for key, each in found.items() if key not in outdated]
