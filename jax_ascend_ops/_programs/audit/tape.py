"""Runs a program one step at a time beside its shadow, and keeps every value.

Steps that are alike compile once, so a deep model costs little more than one layer.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.audit import compiling, control, noise
from jax_ascend_ops._programs.audit.noise import Noise
from jax_ascend_ops._programs.audit.shadow import Shadow
from jax_ascend_ops._programs.ir import keys, kinds, walking, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_float, shape_of, type_of

LARGE_PHASE = 16.0
_DRAWS = 0, 2


class Value(NamedTuple):
    """What the program computes, its shadow, and after that the shadow under each jitter."""

    actual: Any
    shadows: Sequence[Any]


def laid_out(eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    """The result of a reshape, broadcast or transpose, as a view where NumPy can make one."""
    shape = shape_of(eqn.outvars[0])
    if eqn.primitive is lax.broadcast_in_dim_p:
        places = eqn.params["broadcast_dimensions"]
        x = x.transpose(np.argsort(places).astype(int))
        return np.broadcast_to(np.expand_dims(x, [*set(range(len(shape))) - set(places)]), shape)
    order = eqn.params.get("permutation") if "permutation" in eqn.params else None
    if eqn.primitive is lax.reshape_p:
        order = eqn.params["dimensions"]
    return (x if order is None else x.transpose(order)).reshape(shape)


def is_plain(atom: Atom) -> bool:
    """Whether NumPy can stand in for it, as it cannot for a key or an array on a mesh."""
    aval = atom.aval
    is_array = isinstance(aval, jax.core.ShapedArray) and isinstance(aval.dtype, np.dtype)
    return is_array and type_of(atom).sharding.mesh.empty


class Machine:
    """Compiles steps, and runs them with a jitter of `unit`. It is used under `settings`.

    With `doubts`, a shadow keeps a trace of what float64 itself absorbs.
    """

    def __init__(self, unit: float, doubts: bool, advance: Callable[[], Any]) -> None:
        self.noises = [Noise.of(unit * (i is not None), i or 0, doubts) for i in (None, *_DRAWS)]
        self.shadow = functools.partial(Shadow, doubted=noise.doubted if doubts else _undoubted)
        self._compiled: dict[Hashable, Any] = {}
        self._advance = advance

    def input(self, x: Any) -> Value:
        return Value(x, [Shadow(each).input(x) for each in self.noises])

    def literal(self, atom: Literal) -> Value:
        actual = np.asarray(atom.val, type_of(atom).dtype)
        return Value(actual, [Shadow(each).operand(atom, atom.val) for each in self.noises])

    def step(self, eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
        if _is_view(eqn):
            return [jax.tree.map(lambda x: laid_out(eqn, np.asarray(x)), operands[0])]
        if kinds.computes(eqn, Kind.PERIODIC) and is_float(eqn.invars[0]):
            operands = [_with_a_firm_phase(operands[0]), *operands[1:]]
        if all(map(is_plain, eqn.invars)):  # It may be on any device, or weakly typed.
            operands = jax.tree.map(np.asarray, list(operands))
        run, actuals = self.compiled(eqn), [x.actual for x in operands]
        found = [
            run(each, actuals, [x.shadows[i] for x in operands])
            for i, each in enumerate(self.noises)
        ]
        return [Value(y, [run[1][i] for run in found]) for i, y in enumerate(found[0][0])]

    def compiled(self, eqn: JaxprEqn) -> Callable[..., Any]:
        """Takes the noise, the operands and their shadows. Gives the results and their shadows."""
        self._advance()
        found = self.prepare(eqn)
        return found.result() if isinstance(found, Future) else found

    def prepare(self, eqn: JaxprEqn) -> Any:
        """Starts to compile a step, if the types of its operands are all that it needs."""

        def both(sizes: Noise, actuals: Any, shadows: Any) -> Any:
            with eqn.ctx.manager:
                return [*jaxprs.bind(eqn, actuals)], [*self.shadow(sizes).step(eqn, shadows)]

        if not all(map(is_plain, eqn.invars)):
            return self.once(eqn, both)
        types = [jax.ShapeDtypeStruct(shape_of(x), type_of(x).dtype) for x in eqn.invars]
        alike = eqn.primitive, eqn.ctx, keys.of_value([*eqn.params.items()]), *types
        if (key := eqn if walking.bodies(eqn) else alike) not in self._compiled:
            wide = [
                x.update(dtype=widening.wide_type(x.dtype)) if widening.is_inexact(x.dtype) else x
                for x in types
            ]
            self._compiled[key] = compiling.in_background(
                compiling.jit(both, [eqn]), self.noises[0], types, wide
            )
        return self._compiled[key]

    def once(self, key: Hashable, fn: Callable[..., Any]) -> Callable[..., Any]:
        if key not in self._compiled:
            self._compiled[key] = jax.jit(fn)
        return self._compiled[key]


def _undoubted(_: Noise, eqn: JaxprEqn, operands: Sequence[Any], y: Any) -> Any:
    return y


def _is_view(eqn: JaxprEqn) -> bool:
    return kinds.has(eqn, Kind.LAYOUT) and is_plain(eqn.invars[0]) and is_plain(eqn.outvars[0])


def _with_a_firm_phase(x: Value) -> Value:
    """A large phase is ill-conditioned, but it need not be rounded, so its jitter is no excuse."""
    first, *rest = map(np.asarray, x.shadows)
    return Value(x.actual, [first, *(np.where(abs(first) > LARGE_PHASE, first, s) for s in rest)])


class Tape:
    """One run of a flat program. A loop or a branch is one step of it."""

    def __init__(self, machine: Machine, program: Program, inputs: Sequence[Value]) -> None:
        self.machine, self.program = machine, program
        self._values: dict[Var, Value] = dict(zip(program.inputs, inputs, strict=True))
        self._values |= {var: machine.input(x) for var, x in program.consts.items()}
        for eqn in itertools.filterfalse(_is_view, program.eqns):
            machine.prepare(eqn)
        for eqn in program.eqns:
            results = machine.step(eqn, self.operands(eqn))
            self._values.update(zip(eqn.outvars, results, strict=True))

    def __getitem__(self, atom: Atom) -> Value:
        return self.machine.literal(atom) if isinstance(atom, Literal) else self._values[atom]

    def operands(self, eqn: JaxprEqn) -> list[Value]:
        return [self[x] for x in eqn.invars]

    def rerun(self, eqn: JaxprEqn, change: Callable[[Any], Any]) -> Sequence[Any]:
        """The step in float64, from the program's own operands after a change to each float."""
        actuals = [x.actual for x in self.operands(eqn)]
        actuals = list(map(np.asarray, actuals)) if all(map(is_plain, eqn.invars)) else actuals
        wide = [change(widening.widened(x)) if widening.is_inexact(x.dtype) else x for x in actuals]
        return self.machine.compiled(eqn)(Noise.of(), actuals, wide)[1]


class Replay:
    """The state of a loop at any iteration. The program and its shadows are kept in step.

    Attributes:
      count: The number of iterations, until the program or its shadow stops.
    """

    def __init__(self, tape: Tape, eqn: JaxprEqn) -> None:
        self.loop, self._eqn = control.Loop.of(eqn), eqn
        self._machine, self._operands = tape.machine, tape.operands(eqn)
        self._states = {0: control.at(self.loop.carried, self._operands)}
        self.count = eqn.params.get("length", 2**62)
        if self.loop.test:
            self.count, last = self._advanced(0, self.count)
            self._states[self.count] = last

    def state(self, time: int) -> list[Value]:
        if time not in self._states:
            start = max(each for each in self._states if each < time)
            self._states[time] = self._advanced(start, time)[1]
        return self._states[time]

    def row(self, time: Any) -> Any:
        """The row of the scanned arrays that this iteration reads, and the reverse."""
        return self.count - 1 - time if self._eqn.params.get("reverse") else time

    def tape(self, time: int) -> Tape:
        scanned = control.at(self.loop.scanned, self._operands)
        rows = jax.tree.map(lambda x: x[self.row(time)], scanned)
        inputs = [*control.at(self.loop.fixed, self._operands), *self.state(time), *rows]
        return Tape(self._machine, self.loop.body, inputs)

    def last_test(self) -> Tape | None:
        inputs = [*control.at(self.loop.tested, self._operands), *self.state(self.count)]
        return Tape(self._machine, self.loop.test, inputs) if self.loop.test else None

    def _advanced(self, start: int, stop: int) -> tuple[int, list[Value]]:
        run, given = self._machine.once((self._eqn,), self._advance), self._operands
        found, carry = [], self._states[start]
        for i, sizes in enumerate(self._machine.noises):
            pairs = [[[x.actual for x in xs], [x.shadows[i] for x in xs]] for xs in (given, carry)]
            stop, state = run(sizes, i == 0, start, int(stop), *pairs)
            found.append(state)
        values = [Value(y, [state[1][i] for state in found]) for i, y in enumerate(found[0][0])]
        return int(stop), values

    def _advance(
        self, sizes: Noise, heeds: Any, start: Any, stop: Any, operands: Any, carries: Any
    ) -> Any:
        loop, runs = self.loop, (lambda program, *xs: program(*xs), self._machine.shadow(sizes).run)

        def is_going(state: Any) -> Any:
            tests = map(functools.partial(control.is_going, loop), runs, operands, state[1])
            return (state[0] < stop) & (~heeds | jnp.logical_and(*tests) if loop.test else True)

        def step(time: Any, run: Any, operands: Any, carry: Any) -> list[Any]:
            row = [x[self.row(time)] for x in control.at(loop.scanned, operands)]
            results = control.iteration(loop, run, operands, carry, row)
            return [jnp.asarray(y, x.dtype) for x, y in zip(carry, results, strict=False)]

        def steps(state: Any) -> Any:
            return state[0] + 1, [*map(functools.partial(step, state[0]), runs, operands, state[1])]

        return lax.while_loop(is_going, steps, (start, carries))
