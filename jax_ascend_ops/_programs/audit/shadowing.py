"""The interpreter that computes each value's shadow and blame, through loops and branches too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.audit import blame, examples, guards
from jax_ascend_ops._programs.audit.inventory import Inventory, is_shadowed
from jax_ascend_ops._programs.audit.tracked import Tracked
from jax_ascend_ops._programs.ir import kinds, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of, type_of
from jax_ascend_ops._programs.ir.widening import is_inexact, widened

# XLA takes quadratic time to compile the blame of a long chain, unless a loop ends this often.
_LOOP = 10
# Odd multipliers with no pattern in their bits, from the fractions of square roots.
_MIXERS = [np.uint32(int(n**0.5 % 1 * 2**32) | 1) for n in (2, 3, 7)]


class Jitter(NamedTuple):
    """A random change of each input by about one rounding error, which shows its conditioning."""

    amount: Any = 0.0
    seed: Any = np.uint32(0)

    def applied(self, x: Array) -> Array:
        """An input's shadow, with the jitter applied.

        Equal numbers move alike. Numbers with few significant bits, such as 1, do not move at all.
        """
        if x.dtype.itemsize not in (2, 4):
            return widened(x)
        words = lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}").astype(np.uint32)
        mixed = (words + self.seed * _MIXERS[0]) * _MIXERS[1]
        mixed = (mixed ^ mixed >> 15) * _MIXERS[2]
        share = lax.bitcast_convert_type(mixed, np.int32).astype(np.float64) * 2.0**-32
        short = words << (32 - (jnp.finfo(x.dtype).nmant + 1) // 2) == 0
        return widened(x) * jnp.where(short, 1, 1 + self.amount * (share + jnp.sign(share) / 2))


class Shadowing:
    """One run of a program.

    With `bits`, which has one for each of the inventory's steps, blame is traced. An example is
    kept in `records` for each step in `probed`.
    """

    def __init__(
        self,
        inventory: Inventory,
        jitter: Jitter | None = None,
        bits: Array | None = None,
        probed: Sequence[JaxprEqn] = (),
    ) -> None:
        self._inventory, self._jitter, self._bits, self._probed = inventory, jitter, bits, probed
        self.records = tuple(examples.blank() for _ in probed)

    def results(self, arrays: Sequence[Array]) -> list[Tracked]:
        """`arrays` are the program's constants, and then its arguments."""
        return self._evaluate(self._inventory.jaxpr, [self._source(x, x.ndim > 0) for x in arrays])

    def _source(self, x: Any, jittered: bool = True) -> Tracked:
        if not is_inexact(x.dtype):
            return Tracked(x)
        shadow = self._jitter.applied(x) if self._jitter and jittered else widened(x)
        return Tracked(x, shadow, None if self._bits is None else jnp.zeros_like(x, np.uint32))

    def _value(self, read: Read, atom: Atom) -> Tracked:
        if isinstance(atom, Literal):
            return self._source(jnp.asarray(atom.val, type_of(atom).dtype), False)
        return read(atom)

    def _evaluate(self, closed: Any, operands: Sequence[Tracked]) -> list[Tracked]:
        jaxpr = jaxprs.opened(closed)
        program, names = self._inventory.programs[jaxpr], [*jaxpr.constvars, *jaxpr.invars]
        consts = getattr(closed, "consts", ()) if len(operands) < len(names) else ()
        given = [*(self._source(jnp.asarray(x)) for x in consts), *operands]
        steps = {eqn: functools.partial(self._step, program, eqn) for eqn in program.eqns}
        read = jaxprs.run(program.eqns, dict(zip(names, given, strict=True)), steps)
        return [self._value(read, x)._replace(own=None) for x in program.results]

    def _step(self, program: Program, eqn: JaxprEqn, read: Read) -> Sequence[Tracked]:
        value = functools.partial(self._value, read)
        operands, name = list(map(value, eqn.invars)), eqn.primitive.name
        if bodies := self._inventory.bodies.get(eqn):
            return self._entered(eqn, bodies, [x._replace(own=None) for x in operands])
        actual = jaxprs.bind(eqn, [x.actual for x in operands])
        floats = [x for x in operands if x.shadow is not None]
        if not any(is_inexact(y.dtype) for y in actual):
            return [guards.decided(eqn, operands, y) for y in actual]
        if kinds.has(eqn, Kind.DECISION) or not is_shadowed(eqn):
            return [self._unshadowed(floats, y) for y in actual]

        read_in_shadow = guards.for_the_shadow if name == "select_n" else _usual_shadow
        wide = widening.run(eqn, [read_in_shadow(x) for x in operands])
        results = [
            Tracked(y, s if is_inexact(y.dtype) else None)
            for y, s in zip(actual, wide, strict=True)
        ]
        if self._bits is None:
            return results
        tolerance = self._inventory.tolerance
        if kinds.has(eqn, Kind.MOVE):
            pairs = zip(results, blame.moved(eqn, operands), strict=True)
            results = [y if y.shadow is None else y._replace(blame=bits) for y, bits in pairs]
            return (
                [guards.blamed(operands[0], results[0], tolerance)]
                if name == "select_n"
                else results
            )
        bit = self._bits[self._inventory.steps[eqn]]
        for i, y in enumerate(results):
            if y.shadow is not None:
                verdict = blame.judged(eqn, operands, y, tolerance)
                results[i] = y._replace(blame=verdict.blame(y, bit, tolerance))
                if eqn in self._probed:
                    self._keep(eqn, examples.worst(program, eqn, value, i, y, verdict.own))
        return (
            results
            if (self._inventory.steps[eqn] + 1) % _LOOP
            else lax.optimization_barrier(results)
        )

    def _unshadowed(self, floats: Sequence[Tracked], y: Array) -> Tracked:
        fresh = self._source(y)
        if fresh.blame is None:
            return fresh
        return fresh._replace(blame=blame.carried_through(floats, y))

    def _keep(self, eqn: JaxprEqn, record: examples.Record) -> None:
        pairs = zip(self._probed, self.records, strict=True)
        self.records = tuple(examples.worse(old, record) if e is eqn else old for e, old in pairs)

    def _threaded(self, body: Any) -> Callable[..., tuple[Any, list[Tracked]]]:
        """A body as a pure function, which takes the records first and gives them back."""

        def run(records: Any, *operands: Tracked) -> tuple[Any, list[Tracked]]:
            outer, self.records = self.records, records
            results = self._evaluate(body, operands)
            records, self.records = self.records, outer
            return records, results

        return run

    def _entered(self, eqn: JaxprEqn, bodies: Sequence[Any], operands: list[Tracked]) -> Any:
        runs, name = list(map(self._threaded, bodies)), eqn.primitive.name
        if name == "cond":
            self.records, results = lax.switch(
                operands[0].actual, runs, self.records, *operands[1:]
            )
        elif name == "while":
            self.records, results = _while(eqn, runs[0], runs[1], self.records, operands)
        elif name == "scan":
            self.records, results = _scan(eqn, runs[0], self.records, operands)
        else:
            if name == "custom_linear_solve":
                sizes = eqn.params["const_lengths"]
                start = sizes.matvec + sizes.vecmat
                operands = operands[start : start + sizes.solve] + operands[sum(sizes) :]
            results = self._evaluate(bodies[0], operands)
        return results


def _usual_shadow(x: Tracked) -> Array:
    return x.actual if x.shadow is None else x.shadow


def _while(eqn: JaxprEqn, test: Any, body: Any, records: Any, operands: list[Tracked]) -> Any:
    first = eqn.params["cond_nconsts"]
    last = first + eqn.params["body_nconsts"]

    # Under `vmap` there is a test for each example, and those that have stopped keep their state.
    def going(state: Any) -> Array:
        return test(state[0], *operands[:first], *state[1])[1][0].actual

    def step(state: Any) -> Any:
        records, after = body(state[0], *operands[first:last], *state[1])
        if (each := going(state)).ndim:
            after = jax.tree.map(functools.partial(_chosen, each), after, state[1])
        return records, after

    return lax.while_loop(lambda state: going(state).any(), step, (records, operands[last:]))


def _chosen(rows: Array, new: Array, old: Array) -> Array:
    return lax.select(lax.broadcast_in_dim(rows, new.shape, range(rows.ndim)), new, old)


def _scan(eqn: JaxprEqn, body: Any, records: Any, operands: list[Tracked]) -> Any:
    """Runs a `scan` with shadows.

    The numbers of constants and carries are found from the operands' ranks, since that works on any
    release of jax.
    """
    inner = jaxprs.opened(eqn.params["jaxpr"])

    def unstacked(outside: Sequence[Atom], inside: Sequence[Atom]) -> int:
        pairs = zip(outside, inside, strict=True)
        return sum(len(shape_of(a)) == len(shape_of(b)) for a, b in pairs)

    carried, end = unstacked(eqn.outvars, inner.outvars), unstacked(eqn.invars, inner.invars)

    def step(state: Any, row: Sequence[Tracked]) -> Any:
        records, results = body(state[0], *operands[: end - carried], *state[1], *row)
        return (records, results[:carried]), results[carried:]

    start = records, operands[end - carried : end]
    options = {name: eqn.params[name] for name in ("length", "reverse")}
    (records, last), stacked = lax.scan(step, start, operands[end:], **options)
    return records, [*last, *stacked]
