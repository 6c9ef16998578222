"""Draws JAX's own random bits in one loop.

On a CPU, JAX runs Threefry as five passes over whole arrays. The cipher is from Salmon, Moraes,
Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend import random
from jax.extend.core import JaxprEqn

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Read
from jax_ascend_ops._programs.ir import flattening, tracing
from jax_ascend_ops._programs.ir.composite import Composite, Target
from jax_ascend_ops._programs.ir.program import Program, shape_of
from jax_ascend_ops._programs.substitute import policy
from jax_ascend_ops._programs.substitute.job import Job

SMALLEST = 1024  # Elements. A smaller draw would not repay the time to compile it.
_ROTATIONS = 13, 15, 26, 6, 17, 29, 16, 24
_PARITY = np.uint32(0x1BD11BDA)


def _threefry(eqn: JaxprEqn, read: Read) -> list[Array]:
    *key, left, right = map(read, eqn.invars)
    schedule = [*key, lax.bitwise_xor(lax.bitwise_xor(*key), _PARITY)]
    for count in range(21):
        if count % 4 == 0:
            left = lax.add(left, schedule[count // 4 % 3])
            right = lax.add(right, lax.add(schedule[(count // 4 + 1) % 3], np.uint32(count // 4)))
        if count < 20:
            left, bits = lax.add(left, right), np.uint32(_ROTATIONS[count % 8])
            right = left ^ (right << bits | right >> 32 - bits)
    return [left, right]


def _bits(eqn: JaxprEqn, read: Read) -> list[Array]:
    """JAX's own definition lays the counters out, so every width and setting gives its bits."""
    keys = jax.random.key_data(read(eqn.invars[0]))
    width, shape = eqn.params["bit_width"], eqn.params["shape"]

    def draw(key: Array) -> Array:
        return random.threefry_prng_impl.random_bits(key, width, shape)

    batched = functools.reduce(lambda fn, _: jax.vmap(fn), keys.shape[:-1], draw)
    program = flattening.flatten(tracing.jaxpr_of(batched, [jax.typeof(keys)]))
    ciphers = (e for e in program.eqns if e.primitive is random.threefry2x32_p)
    steps = {e: functools.partial(_threefry, e) for e in ciphers}
    # Without the barrier, XLA would run the cipher again for each reader and each broadcast.
    return lax.optimization_barrier(program(keys, steps=steps))


@dataclasses.dataclass(frozen=True)
class _Draw(Composite):
    name = "ascend_draw"

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        program = Program.of(closed)
        size = math.prod(shape_of(program.results[0]))
        suits = tuple(target.platforms) == ("cpu",) and isinstance(size, int) and size >= SMALLEST
        if not suits or compiler.has_explicit_axes(*closed.out_avals):
            return jaxprs.evaluate(closed, operands)
        steps = {eqn: functools.partial(_bits, eqn) for eqn in filter(policy.is_draw, program.eqns)}
        return program(*operands, steps=steps)


def fuse_draws(program: Program, job: Job) -> Program:
    """Keeps each draw whole until it is lowered, when its device and its batch are known."""

    def kept(eqn: JaxprEqn) -> JaxprEqn:
        new = _Draw().equation(Program.part([eqn], eqn.outvars), eqn.outvars)
        return new.replace(source_info=eqn.source_info, ctx=eqn.ctx)

    if not job.policy.allows(policy.RANDOM):
        return program
    return program.having(kept(eqn) if policy.is_draw(eqn) else eqn for eqn in program.eqns)
