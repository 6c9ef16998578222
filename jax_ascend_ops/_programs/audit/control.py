"""The parts of loops, branches and calls, in one form for every release of jax."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import flattening, kinds, source_lines, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of


def _is_call(eqn: JaxprEqn) -> bool:
    return (kinds.has(eqn, Kind.CALL) or kinds.is_high_level(eqn)) and not widening.draws(eqn)


@functools.lru_cache(64)
def flat(body: Any, caller: Any = None) -> Program:
    return flattening.flatten(body, _is_call, caller=caller, seeks_users=True).pruned()


def body_of(eqn: JaxprEqn, body: Any) -> Program:
    return flat(body, source_lines.caller_of(eqn, body))


def solver(eqn: JaxprEqn) -> tuple[Any, list[int]]:
    """The body that a `custom_linear_solve` runs, and the places of the operands that it takes."""
    sizes = eqn.params["const_lengths"]
    start = sizes.matvec + sizes.vecmat
    places = [*range(start, start + sizes.solve), *range(sum(sizes), len(eqn.invars))]
    return eqn.params["jaxprs"].solve, places


class Loop(NamedTuple):
    """A `scan` or a `while`. Each range holds the places of some of its operands.

    Attributes:
      test: The condition of a `while`, which takes `tested` and the carry. A `scan` has None.
      body: It takes `fixed`, `carried` and a row of each of `scanned`.
    """

    test: Program | None
    body: Program
    tested: range
    fixed: range
    carried: range
    scanned: range

    @classmethod
    def of(cls, eqn: JaxprEqn) -> "Loop":
        params, count = eqn.params, len(eqn.invars)
        if eqn.primitive.name == "while":
            test, body = (body_of(eqn, params[name]) for name in ("cond_jaxpr", "body_jaxpr"))
            first = params["cond_nconsts"]
            last = first + params["body_nconsts"]
            return cls(test, body, range(first), range(first, last), range(last, count), range(0))
        inner = jaxprs.opened(params["jaxpr"])
        end = _unstacked(eqn.invars, inner.invars)
        start = end - _unstacked(eqn.outvars, inner.outvars)
        body = body_of(eqn, params["jaxpr"])
        return cls(None, body, range(0), range(start), range(start, end), range(end, count))


def _unstacked(outside: Sequence[Atom], inside: Sequence[Atom]) -> int:
    pairs = zip(outside, inside, strict=True)
    return sum(len(shape_of(a)) == len(shape_of(b)) for a, b in pairs)


def at(places: Sequence[int], operands: Sequence[Any]) -> list[Any]:
    return [operands[i] for i in places]


def iteration(
    loop: Loop, run: Callable[..., list[Any]], operands: Sequence[Any], carry: Any, row: Any = ()
) -> list[Any]:
    """The body's results. Under `vmap`, the examples of a `while` that have stopped stay still."""
    results = run(loop.body, *at(loop.fixed, operands), *carry, *row)
    if loop.test is None or not shape_of(loop.test.results[0]):
        return results
    (rows,) = run(loop.test, *at(loop.tested, operands), *carry)

    def chosen(new: Array, old: Array) -> Array:
        return lax.select(lax.broadcast_in_dim(rows, new.shape, range(rows.ndim)), new, old)

    return jax.tree.map(chosen, results, list(carry))


def is_going(loop: Loop, run: Callable[..., list[Any]], operands: Sequence[Any], carry: Any) -> Any:
    return jnp.any(run(loop.test, *at(loop.tested, operands), *carry)[0])
