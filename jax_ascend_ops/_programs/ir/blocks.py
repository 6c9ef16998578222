"""Runs a program's stretches a block at a time, so that their large arrays are never stored.

Each stretch is one `scan`, which joins its rows or adds up its shares. Stretches are planned when a
composite is lowered, since `vmap` and `grad` have then done their work. A second one that needs the
same large array computes it again, with its maxima, since XLA may round two copies differently.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Var

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import promotion
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, kinds, positions, slices, stretches
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of, type_of, variables
from jax_ascend_ops._programs.ir.rewriting import Macro
from jax_ascend_ops._programs.ir.slices import Block, Cut
from jax_ascend_ops._programs.ir.stretches import Sizes, Stretch, size_of

BLOCK = 2**20  # Elements, unless the user chooses.
_MANY = 64  # The shares of more blocks than this are added up in float64.


def are_possible(program: Program) -> bool:
    atoms = (x for eqn in program.eqns for x in (*eqn.invars, *eqn.outvars))
    return all(isinstance(size_of(x), int) for x in atoms)


def with_loops(program: Program, sizes: Sizes, searches: bool) -> Program:
    """A flat program that no transformation will follow, with one equation for each stretch.

    With `searches`, each `argmax` and `argmin` that gains by it runs as `positions` does. If
    nothing changes, the result is the same object.
    """

    def equation(unit: JaxprEqn | Stretch) -> JaxprEqn:
        if isinstance(unit, Stretch):
            loop = Macro("ascend_blocks", functools.partial(_run, unit, searches))
            like = next(iter(unit.own))
            return like.replace(
                primitive=loop, invars=[*unit.inputs], outvars=unit.results, params={}
            )
        if searches and positions.gains(unit):
            search = functools.partial(positions.search, unit)
            return unit.replace(primitive=Macro("ascend_search", search), params={})
        return unit

    units = stretches.schedule(program, sizes, searches) if are_possible(program) else program.live
    eqns = list(map(equation, units))
    return program if eqns == program.live else program.having(eqns)


def _run(stretch: Stretch, searches: bool, *operands: Any) -> list[Array]:
    """The loop. Its last block overlaps the one before, unless that would count a share twice."""
    whole = dict(zip(stretch.inputs, operands, strict=True))
    parts, count = stretch.parts, min(stretch.count, stretch.parts)
    outputs = {e: c for e, c in stretch.own.items() if set(e.outvars) & set(stretch.results)}
    overlaps = all(cut.result is not None for cut in outputs.values())
    lengths = (n for eqn, _ in stretch.steps for x in eqn.invars + eqn.outvars for n in shape_of(x))
    index = np.int64 if max(lengths) > np.iinfo(np.int32).max else np.int32
    blocks = -(-parts // count)
    collectors = [_collector(eqn, cut, blocks) for eqn, cut in outputs.items()]

    @functools.cache
    def body(count: int) -> Any:
        def traced(first: Array) -> list[Sequence[Any]]:
            found = _on_block(stretch, whole, Block(parts, first, count))
            return [found[step] for step in outputs.items()]

        closed, shapes = jax.make_jaxpr(traced, return_shape=True)(index(0))
        flat = flattening.flatten(closed, flattening.is_mere_call).pruned()
        # A block may still be large.
        program = with_loops(flat, lambda _: stretch.size, searches)
        return lambda first: jax.tree.unflatten(jax.tree.structure(shapes), program(first))

    def step(count: int, states: list[Any], first: Array) -> tuple[list[Any], None]:
        block = Block(parts, first, count)
        triples = zip(collectors, states, body(count)(first), strict=True)
        return [each.add(state, ys, block) for each, state, ys in triples], None

    with jax.enable_x64(
        jax.enable_x64.value or index is np.int64 or (blocks > _MANY and not overlaps)
    ):
        firsts = jnp.arange(0, parts if overlaps else parts - count + 1, count, dtype=index)
        example = body(count)(firsts[0])  # Read only for its types, so never computed.
        states = [each.start(ys) for each, ys in zip(collectors, example, strict=True)]
        firsts = jnp.minimum(firsts, index(parts - count))
        states, _ = lax.scan(functools.partial(step, count), states, firsts)
        if not overlaps and (tail := parts % count):
            states, _ = step(tail, states, jnp.asarray(index(parts - tail)))
        found: dict[Var, Array] = {}
        for eqn, state in zip(outputs, states, strict=True):
            found |= zip(eqn.outvars, state[-len(eqn.outvars) :], strict=True)
        return [_as_type(found[var], type_of(var)) for var in stretch.results]


def _as_type(y: Array, wanted: Any) -> Array:
    y = y if y.dtype == wanted.dtype else y.astype(wanted.dtype)
    return promotion.weakened(y) if wanted.weak_type else y


def _on_block(
    stretch: Stretch, whole: dict[Var, Any], block: Block
) -> dict[stretches.Step, Sequence[Any]]:
    """Each step's results, on one block."""
    made: dict[tuple[Var, int | None], Any] = {}

    def step(eqn: JaxprEqn, cut: Cut, read: jaxprs.Read) -> Sequence[Any]:
        operands = []
        for x, axis in stretches.operands_of((eqn, cut)):
            if isinstance(x, Var) and (x, axis) in made:
                operands.append(made[x, axis])
            else:
                operands.append(read(x) if axis is None else block.of(read(x), axis))
        run = slices.across if cut.result is None else slices.along
        found[eqn, cut] = run(eqn, cut, block, operands)
        return found[eqn, cut][-len(eqn.outvars) :]

    found: dict[stretches.Step, Sequence[Any]] = {}
    for eqn, cut in stretch.steps:
        values = {var: whole[var] for var in variables(eqn.invars) if var in whole}
        read = jaxprs.run([eqn], values, {eqn: functools.partial(step, eqn, cut)})
        made |= {(var, cut.result): read(var) for var in eqn.outvars if cut.result is not None}
    return found


@dataclasses.dataclass
class _Joined:
    """Puts the blocks of a step's results end to end. A collector's state is a list of arrays."""

    eqn: JaxprEqn
    axis: int

    def start(self, example: Sequence[Array]) -> list[Array]:
        def blank(y: Array, var: Var) -> Array:
            # To update part of a bfloat16 array, XLA would convert all of it and back.
            narrow = jnp.issubdtype(y.dtype, jnp.floating) and y.dtype.itemsize < 4
            return compiler.blank_for(y, shape_of(var), np.float32 if narrow else None)

        return list(map(blank, example, self.eqn.outvars))

    def add(self, state: Sequence[Array], ys: Sequence[Array], block: Block) -> list[Array]:
        return [
            compiler.updated(
                x, _as_type(y, jax.typeof(x)), block.start(x.shape[self.axis]), self.axis
            )
            for x, y in zip(state, ys, strict=True)
        ]


@dataclasses.dataclass
class _Added:
    """Adds up the blocks' shares in a sum."""

    widens: bool

    def start(self, example: Sequence[Array]) -> list[Array]:
        (y,) = example
        wide = self.widens and y.dtype == np.float32
        return [compiler.blank_for(y, y.shape, np.float64 if wide else y.dtype)]

    def add(self, state: Sequence[Array], ys: Sequence[Array], _: Block) -> list[Array]:
        return [state[0] + ys[0].astype(state[0].dtype)]


@dataclasses.dataclass
class _Folded:
    """Combines each block's share with what the earlier ones gave, by the step itself."""

    eqn: JaxprEqn

    def start(self, example: Sequence[Array]) -> list[Array]:
        return [compiler.blank_for(y, y.shape) for y in example]

    def add(self, state: Sequence[Array], ys: Sequence[Array], block: Block) -> list[Array]:
        eqn, pairs = self.eqn, list(zip(state, ys, strict=True))
        if eqn.primitive is lax.gather_p:
            return [jnp.where(ys[0], y, x) for x, y in pairs]
        axes = {key: (0,) for key in ("axes", "dimensions") if key in eqn.params}
        along_first, stacked = eqn.replace(params=eqn.params | axes), list(map(jnp.stack, pairs))
        if eqn.primitive in (lax.argmax_p, lax.argmin_p):
            is_new = jaxprs.bind(along_first, stacked[:1])[0] == 1
            found: Sequence[Array] = [jnp.where(is_new, y, x) for x, y in pairs]
        else:
            initial = [cast(Literal, x).val for x in eqn.invars[len(ys) :]]
            found = jaxprs.bind(along_first, [*stacked, *initial])
        return [jnp.where(block.first == 0, y, z) for y, z in zip(ys, found, strict=True)]


def _collector(eqn: JaxprEqn, cut: Cut, blocks: int) -> _Joined | _Added | _Folded:
    if cut.result is not None:
        return _Joined(eqn, cut.result)
    return _Added(blocks > _MANY) if kinds.has(eqn, Kind.SUM | Kind.BILINEAR) else _Folded(eqn)
