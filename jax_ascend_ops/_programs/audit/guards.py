"""Conditions that an overflow or a NaN has decided, as in `nan_to_num`.

As a rule the shadow takes the program's decisions, so that a rounding cannot send the two down
different paths. But where a comparison reads a value that is finite only in the shadow, the shadow
decides for itself.
"""

import functools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.audit import blame
from jax_ascend_ops._programs.audit.tracked import Tracked
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind

_LOGIC = "and", "or", "not"


def decided(eqn: JaxprEqn, operands: Sequence[Tracked], actual: Array) -> Tracked:
    """A result that is no float, with the shadow's own decision if it may have one."""
    name = eqn.primitive.name
    if (kinds.has(eqn, Kind.COMPARISON) or name == "is_finite") and operands[0].shadow is not None:
        spoilt = [jnp.isfinite(x.shadow) & ~jnp.isfinite(x.actual) for x in operands]
        (own,) = jaxprs.bind(eqn, [x.shadow for x in operands])
        shadow = jnp.where(functools.reduce(operator.or_, spoilt), own, actual)
        return Tracked(actual, own=(shadow, _union([x.blame for x in operands], actual)))
    moves = kinds.has(eqn, Kind.RESHAPE | Kind.BROADCAST)
    if (moves or name in _LOGIC) and any(x.own for x in operands):
        (shadow,) = jaxprs.bind(eqn, list(map(for_the_shadow, operands)))
        blames = [x.own[1] for x in operands if x.own]
        if moves and blames[0] is not None:
            blames = list(jaxprs.bind(eqn, blames))
        return Tracked(actual, own=(shadow, _union(blames, actual)))
    return Tracked(actual)


def _union(blames: Sequence[Array | None], like: Array) -> Array | None:
    given = [bits for bits in blames if bits is not None]
    return functools.reduce(operator.or_, given, jnp.zeros_like(like, "uint32")) if given else None


def for_the_shadow(x: Tracked) -> Array:
    """An operand as the shadow reads it."""
    return x.own[0] if x.own else x.actual if x.shadow is None else x.shadow


def blamed(condition: Tracked, result: Tracked, tolerance: float) -> Tracked:
    """The result of a `where`, with its condition's blame where that has made it wrong."""
    if not condition.own:
        return result
    parted = condition.own[0] != condition.actual
    bits = jnp.where(result.error > tolerance / 2, condition.own[1], blame.NONE)
    return result._replace(blame=jnp.where(parted, bits, result.blame))
