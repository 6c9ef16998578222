"""Keeps a product from being fused into a sum, where a program needs it to have one value.

XLA computes a cheap step again in each loop that reads it, and LLVM may contract a product with an
addition in one loop and not in another. Then two copies of z differ by a rounding: the exponential
of z - max(z) can overflow, and z == max(z), which is in the slope of a maximum, may hold nowhere.
Putting our kernels in changes which loops there are, so it could bring the fault into a program
that was free of it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax import features
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_real, variables
from jax_ascend_ops._programs.ir.rewriting import Macro
from jax_ascend_ops._programs.substitute import readers
from jax_ascend_ops._programs.substitute.cpu import loops
from jax_ascend_ops._programs.substitute.job import Job


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    """`x`. LLVM contracts only a product that nothing else reads, and cannot remove this test."""
    return lax.select(lax.ne(x, x), lax.abs(x), x)


_rounded.defjvp(lambda xs, ts: (_rounded(*xs), ts[0]))
_rounded_p = Macro("ascend_rounded", lambda x: [_rounded(x)])


def is_rounding(body: Any) -> bool:
    """Whether it is the body of a call that this pass has put in."""
    return body.debug_info.func_filename == __file__


def round_products(program: Program, job: Job) -> Program:
    """As `with_rounded_products`, if our kernels or float64 have changed the program's loops.

    Any wrapper may change those of pairwise differences, since outside `jit` a float is traced.
    """
    if loops.has_kernels(program) or job.policy.wide:
        return with_rounded_products(program)
    return _rounded_before(program, set(_pairwise_differences(program)))


def with_rounded_products(program: Program) -> Program:
    """Rounds each product on the way to a value that meets itself or its own maximum."""
    return _rounded_before(program, {*_at_risk(program), *_pairwise_differences(program)})


def _pairwise_differences(program: Program) -> Iterator[JaxprEqn]:
    """Those like z[:, None] - z, whose diagonal must be zero."""
    for eqn in program.live:
        if eqn.primitive is lax.sub_p:
            first, second = (program.upstream([x], readers.keeps_values) for x in eqn.invars)
            if any(_is_product(program, var) for var in first.keys() & second.keys()):
                yield eqn


def _rounded_before(program: Program, at_risk: set[JaxprEqn]) -> Program:
    if not at_risk:
        return program
    eqns = []
    for eqn in program.eqns:
        products = (x for x in variables(eqn.invars) if eqn in at_risk and _is_product(program, x))
        names: dict[Atom, Var] = {var: Var(var.aval) for var in products}
        for var, rounded in names.items():
            step = eqn.replace(invars=[var], outvars=[rounded], effects=frozenset())
            eqns.append(step.replace(primitive=_rounded_p, params={}))
        operands = [names.get(x, x) if isinstance(x, Var) else x for x in eqn.invars]
        eqns.append(eqn.replace(invars=operands) if names else eqn)
    return program.having(eqns)


def _at_risk(program: Program) -> Iterator[JaxprEqn]:
    """The sums, and the calls that may hold one, whose operands must be rounded first.

    They are each z - max(z), all those that make a z, and the calls, such as `logaddexp`, that may
    do the like inside.
    """
    selected: list[Var] = []
    for eqn in program.live:
        if kinds.has(eqn, Kind.ADDITION | Kind.COMPARISON):
            found = readers.met_by_its_own_extreme(program, eqn)
            selected += found
            yield from [eqn] * bool(found and kinds.has(eqn, Kind.ADDITION))
        elif eqn.primitive is lax.div_p and features.MERGES_EXPONENTIALS:
            yield from [eqn] * _divides_twice(program, eqn)
        elif kinds.has(eqn, Kind.CALL) and all(
            _holds(eqn, k) for k in (Kind.KERNEL, readers.SELECTING)
        ):
            yield eqn
    fused = Kind.ELEMENTWISE | Kind.MOVE | Kind.CALL
    steps = program.upstream(selected, lambda eqn: kinds.has(eqn, fused))
    yield from _of_kind(steps.values(), Kind.ADDITION | Kind.CALL)


def _divides_twice(program: Program, eqn: JaxprEqn) -> bool:
    """Whether a quotient is like a / exp(x) / b.

    An older XLA makes a · exp(-x) / b of that, but with our kernel a / (exp(x) · b), which may
    overflow.
    """
    operands = map(program.source_of, eqn.invars)
    divisors = variables(e.invars[1] for e in operands if e and e.primitive is lax.div_p)
    sources = program.upstream(list(divisors), readers.keeps_values).values()
    return any(each and loops.holds_kernel(each) for each in sources)


def _is_product(program: Program, var: Var) -> bool:
    sources = program.upstream([var], readers.keeps_values).values()
    return is_real(var) and any(_of_kind(sources, Kind.MULTIPLICATION))


def _of_kind(eqns: Iterable[JaxprEqn | None], kind: Kind) -> Iterator[JaxprEqn]:
    return (eqn for eqn in eqns if eqn and kinds.has(eqn, kind))


def _holds(eqn: JaxprEqn, kind: Kind) -> bool:
    return walking.holds(eqn, lambda inner: kinds.has(inner, kind))
