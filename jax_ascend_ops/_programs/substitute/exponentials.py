"""Finds the exponentials that are better left to XLA."""

from collections.abc import Iterator

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import modes
from jax_ascend_ops._jax import features
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of, type_of
from jax_ascend_ops._programs.substitute.policy import Policy
from jax_ascend_ops._programs.substitute.readers import met_by_its_own_extreme

MERGED = "this version of XLA merges it with its neighbour, which avoids an overflow"
IN_SOFTMAX = "in a softmax, whose error comes from rounding x - max(x), and which XLA runs as one"

_EXPONENTIALS = ("exp", "exp2")
# For each primitive, those that it merges with if they give its first operand.
_AFTER = {
    "log": _EXPONENTIALS * features.MERGES_LOG_OF_EXP + ("pow",) * features.MERGES_LOG_OF_POWER,
    "pow": _EXPONENTIALS * features.MERGES_EXPONENTIALS,
}
# JAX's definitions and slopes of these begin with a logarithm of their last operand.
_TAKE_A_LOGARITHM = ("igamma", "igammac", "regularized_incomplete_beta")


def merged(program: Program, mode: modes.Mode) -> set[JaxprEqn]:
    """Those that an older XLA merges. Correct rounding leaves none, as it promises every bit.

    It turns log(exp(a)) into a, and exp(a) / exp(b) into exp(a - b). Such a program is then finite
    where its steps, one at a time, overflow. XLA cannot see into our kernels.
    """
    if not any(_AFTER.values()) or mode == modes.ROUNDED:
        return set()
    return {member for eqn in program.live for member in _group(program, eqn)}


def in_softmax(program: Program, policy: Policy) -> Iterator[JaxprEqn]:
    """Those of a float32 softmax under `stabilize`, unless the user has asked for ours."""
    if not policy.stabilizes or policy.only is not None or policy.mode == modes.ROUNDED:
        return
    for eqn in program.live:
        if eqn.primitive is lax.exp_p and type_of(eqn.outvars[0]).dtype == np.float32:
            users = {user and user.primitive for user in program.users[eqn.outvars[0]]}
            shift = program.source_of(eqn.invars[0])
            divides = {lax.div_p, lax.reduce_sum_p} <= users and lax.sub_p not in users
            if (
                divides
                and shift
                and shift.primitive is lax.sub_p
                and met_by_its_own_extreme(program, shift)
            ):
                yield eqn


def _before_moves(program: Program, x: Atom) -> JaxprEqn | None:
    found = program.source_of(x)
    while found and kinds.has(found, Kind.RESHAPE | Kind.BROADCAST):
        found = program.source_of(found.invars[0])
    return found


def _group(program: Program, eqn: JaxprEqn) -> Iterator[JaxprEqn]:
    name = eqn.primitive.name
    if name in _AFTER:
        first = _before_moves(program, eqn.invars[0])
        if first and first.primitive.name in _AFTER[name]:
            yield from (first, eqn)
    elif name in _TAKE_A_LOGARITHM:
        first = _before_moves(program, eqn.invars[-1])
        if first and first.primitive.name in _AFTER["log"]:
            yield first
    elif name in ("mul", "div") and len(set(map(shape_of, eqn.invars))) == 1:
        sources = {program.source_of(x) for x in eqn.invars}
        found = [each for each in sources if each and each.primitive.name in _EXPONENTIALS]
        yield from found if len(found) == 2 and features.MERGES_EXPONENTIALS else ()
