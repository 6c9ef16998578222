"""Keeps a product from being fused into a sum, where a program needs it to have one value.

XLA computes a cheap step again in each loop that reads it, and LLVM may contract a product with an
addition in one loop and not in another. In z - max(z), the two copies of z may then differ by a
rounding, and the exponential of that can overflow. Putting our kernels in changes which loops
there are, so it could bring the fault into a program that was free of it.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read, Step
from jax_ascend_ops._programs import elementwise, graph
from jax_ascend_ops._programs.graph import Graph

_PRODUCTS = frozenset({"mul", "div", "square", "integer_pow"})  # x / c becomes x · (1 / c).
_SUMS = frozenset({"add", "add_any", "sub"})
_MOVES = graph.RESHAPES | {"broadcast_in_dim", "transpose"}
# A product is still contracted after any of these.
_TRANSPARENT = _MOVES | {"convert_element_type", "copy", "neg", "select_n", "stop_gradient"}
_EXTREMES = frozenset({"max", "min", "reduce_max", "reduce_min"})


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    """`x`. LLVM contracts only a product that nothing else reads, and cannot remove this test."""
    return lax.select(lax.ne(x, x), lax.abs(x), x)


_rounded.defjvp(lambda xs, ts: (_rounded(*xs), ts[0]))


def _upstream(program: Graph, atoms: Sequence[Atom], through: Collection[str]) -> set[Var]:
    """These variables, and those that they are made from by the named primitives."""
    seen: set[Var] = set()
    waiting = graph.variables(atoms)
    while waiting:
        if (var := waiting.pop()) not in seen:
            seen.add(var)
            if (eqn := program.source.get(var)) and eqn.primitive.name in through:
                waiting += graph.variables(eqn.invars)
    return seen


def _sources(program: Graph, found: Collection[Var], names: Collection[str]) -> Iterator[JaxprEqn]:
    eqns = filter(None, map(program.source.get, found))
    return (eqn for eqn in eqns if eqn.primitive.name in names)


def _is_product(program: Graph, var: Var) -> bool:
    real = jnp.issubdtype(getattr(var.aval, "dtype", bool), jnp.floating)
    return real and any(_sources(program, _upstream(program, [var], _TRANSPARENT), _PRODUCTS))


def _shifted_values(program: Graph, eqn: JaxprEqn) -> set[Var]:
    """If this sum is z - max(z), or the like, then z."""
    for own, other in eqn.invars, eqn.invars[::-1]:
        path = _upstream(program, [other], _TRANSPARENT | _EXTREMES)
        terms = [x for extreme in _sources(program, path, _EXTREMES) for x in extreme.invars]
        if shared := _upstream(program, terms, _MOVES) & _upstream(program, [own], _TRANSPARENT):
            return shared
    return set()


def at_risk(program: Graph, is_kernel: Callable[[JaxprEqn], bool]) -> set[JaxprEqn]:
    """The equations whose operands must be rounded before they are read.

    They are each z - max(z) with the sums that make z, and the calls, such as `logaddexp`, that
    may do the like inside.
    """
    found = set()
    for eqn in program.live:
        if eqn.primitive.name in _SUMS and (shifted := _shifted_values(program, eqn)):
            steps = _upstream(program, list(shifted), elementwise.ARITHMETIC | _MOVES)
            found |= {eqn, *_sources(program, steps, _SUMS)}
        elif graph.is_call(eqn) and all(graph.holds(eqn, t) for t in (is_kernel, _is_extreme)):
            found.add(eqn)
    return found


def _is_extreme(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _EXTREMES


def guarded(program: Graph, eqn: JaxprEqn, step: Step) -> Step:
    """`step`, with the products among its operands rounded."""
    products = {var for var in graph.variables(eqn.invars) if _is_product(program, var)}

    def read_rounded(read: Read, atom: Atom) -> Any:
        return _rounded(read(atom)) if isinstance(atom, Var) and atom in products else read(atom)

    return (lambda read: step(functools.partial(read_rounded, read))) if products else step


def prevented(closed: Any, program: Graph, *arguments: Any) -> list[Any]:
    """The results of `program`, the flat form of `closed`, with no product contracted."""
    steps = {
        eqn: guarded(program, eqn, functools.partial(jaxprs.as_written, eqn))
        for eqn in program.live
        if eqn.primitive.name in _SUMS
    }
    read = jaxprs.run(program.live, jaxprs.inputs(closed, arguments), steps)
    return list(map(read, program.results))
