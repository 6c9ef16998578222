"""Runs a program in float64, as `wide=True` does, with noise added to its steps."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.audit import control, noise
from jax_ascend_ops._programs.audit.noise import Noise
from jax_ascend_ops._programs.ir import kinds, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_float, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent

# A loop that ends in the program's own types may never end in float64.
MOST_ITERATIONS = 2**24


@contextlib.contextmanager
def settings() -> Iterator[None]:
    """The settings under which a shadow is traced and run."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        yield


class Shadow:
    """One traced run.

    Attributes:
      foreign: The steps that were run in their own types, because they have no float64 form.
    """

    def __init__(self, sizes: Noise, doubted: Callable[..., Any] = noise.doubted) -> None:
        self._noise, self._doubted = sizes, doubted
        self.foreign: list[JaxprEqn] = []

    def input(self, x: Any) -> Any:
        return noise.on_input(self._noise, x) if widening.is_inexact(x.dtype) else x

    def run(self, program: Program, *operands: Any) -> list[Any]:
        """The floats of the operands and of the results are 64 bits wide."""
        consts = {var: self.input(x) for var, x in program.consts.items()}
        steps = {eqn: functools.partial(self._read_and_run, eqn) for eqn in program.eqns}
        results = Program(program.inputs, program.eqns, program.results, consts)(
            *operands, steps=steps
        )
        return list(map(self.operand, program.results, results))

    def operand(self, atom: Atom, value: Any) -> Any:
        if not isinstance(atom, Literal):
            return value
        dtype = type_of(atom).dtype
        return self._noise.on_literal(value, dtype) if is_float(atom) else np.asarray(value, dtype)

    def _read_and_run(self, eqn: JaxprEqn, read: Read) -> Sequence[Any]:
        return self.step(eqn, [self.operand(x, read(x)) for x in eqn.invars])

    def step(self, eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
        if kinds.has(eqn, Kind.CONTROL) or "composite" in eqn.params:
            return self._entered(eqn, operands)
        try:
            results = widening.run(eqn, operands)
        except widening.NotWidened:
            return self._distrusted(eqn, widening.in_own_types(eqn, operands))
        if kinds.has(eqn, Kind.FOREIGN):
            return self._distrusted(eqn, results)
        if len(results) != 1 or not is_float(eqn.outvars[0]):
            return results
        if widening.draws(eqn):
            return [self.input(results[0].astype(type_of(eqn.outvars[0]).dtype))]
        y = noise.on_result(self._noise, eqn, operands, results[0])
        return [self._doubted(self._noise, eqn, operands, y)]

    def _distrusted(self, eqn: JaxprEqn, results: Sequence[Any]) -> Sequence[Any]:
        self.foreign += [eqn] * any(map(is_float, eqn.outvars))
        share, pairs = self._noise.distrust, zip(results, eqn.outvars, strict=True)
        return [y + share * (y + (y == 0)) if is_float(var) else y for y, var in pairs]

    def _entered(self, eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
        """Each body is traced afresh, since it closes over the noise."""

        def runner(body: Any, _: Any = None) -> Callable[..., list[Any]]:
            return functools.partial(self.run, control.body_of(eqn, body))

        match eqn.primitive.name:
            case "cond":
                branches = list(map(runner, eqn.params["branches"]))
                return lax.switch(operands[0], branches, *operands[1:])
            case "custom_linear_solve":
                body, places = control.solver(eqn)
                return runner(body)(*control.at(places, operands))
            case "shard_map":
                return Descent(runner, lambda _: True, lambda _: True).applied(eqn, operands)
            case "while":
                return self._while(control.Loop.of(eqn), operands)
            case "scan":
                return self._scan(eqn, control.Loop.of(eqn), operands)
        return runner(eqn.params["jaxpr"])(*operands)

    def _while(self, loop: control.Loop, operands: Sequence[Any]) -> Sequence[Any]:
        count, results = lax.while_loop(
            lambda s: control.is_going(loop, self.run, operands, s[1]) & (s[0] < MOST_ITERATIONS),
            lambda s: (s[0] + 1, control.iteration(loop, self.run, operands, s[1])),
            (0, control.at(loop.carried, operands)),
        )
        ended = count < MOST_ITERATIONS
        return [jnp.where(ended, y, np.nan) if widening.is_inexact(y.dtype) else y for y in results]

    def _scan(self, eqn: JaxprEqn, loop: control.Loop, operands: Sequence[Any]) -> Sequence[Any]:
        def step(carry: Any, row: Any) -> Any:
            results = control.iteration(loop, self.run, operands, carry, row)
            return results[: len(carry)], results[len(carry) :]

        carry, rows = (control.at(places, operands) for places in (loop.carried, loop.scanned))
        options = {name: eqn.params[name] for name in ("length", "reverse")}
        last, stacked = lax.scan(step, carry, rows, **options)
        return [*last, *stacked]
