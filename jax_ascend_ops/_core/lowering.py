"""Hands a kernel to XLA as one operation: a `stablehlo.map` whose body works on scalars.

XLA judges operations one at a time, and a kernel is many cheap ones. Written out, it is copied into
every consumer, recomputed for each row of a broadcast, and torn apart ahead of a reduction; a long
program's loop goes scalar, and an unrolled gradient takes exponential time. A map is fused just as
XLA's own sine is, and is still vectorised. Nor can XLA's algebra see a rounding through it.

StableHLO lists `map` as deprecated. On a jax that lacks it, kernels are written out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._core.modes import Platform
from jax_ascend_ops._jax import features

_QUICKLY_FOLDED = 64
_SMALL_LOOP = 1024  # Bytes.

# It exists only while a kernel is lowered, so it needs no rule for any transformation.
_map_p = Primitive("ascend_map")
_map_p.def_abstract_eval(lambda first, *_, body, dtype: first.update(dtype=dtype, weak_type=False))


def may_be_sharded(context: Any) -> bool:
    """Whether the program that is being lowered may run on several devices.

    A program that is exported for one device can still be called on several.
    """
    module = context.module_context
    devices = getattr(module.axis_context, "num_devices", None)
    return (
        devices != 1
        or compiler.has_explicit_axes(*context.avals_in)
        or module.lowering_parameters.for_export
    )


def _lower_map(
    context: Any, *operands: ir.Value, body: Callable[..., Array], dtype: np.dtype
) -> Any:
    fused = features.EXPORTS_FMA if context.is_forward_compat() else features.HAS_FMA
    body = functools.partial(body, fused=fused)
    scalars = [jax.core.ShapedArray((), x.dtype) for x in context.avals_in]
    types = [ir.RankedTensorType.get([], mlir.dtype_to_ir_type(x.dtype)) for x in scalars]
    axes = ir.DenseI64ArrayAttr.get(list(range(context.avals_in[0].ndim)))
    result = ir.RankedTensorType.get(operands[0].type.shape, mlir.dtype_to_ir_type(dtype))
    operation = stablehlo.MapOp(result, operands, axes)
    block = operation.computation.blocks.append(*types)
    inner = context.replace(
        avals_in=scalars, avals_out=[jax.core.ShapedArray((), dtype)], primitive=None
    )
    with (
        ir.InsertionPoint(block),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
    ):
        stablehlo.ReturnOp(mlir.lower_fun(body, multiple_results=False)(inner, *block.arguments))
    if not features.SHARDS_MAPS and may_be_sharded(context):
        outer = context.replace(avals_in=[*context.avals_out, *context.avals_in], primitive=None)
        return mlir.lower_fun(_sharded_like, False)(outer, operation.result, *operands)
    return operation.results


mlir.register_lowering(_map_p, _lower_map)


def _unpacked(x: Array, dtype: np.dtype) -> Array:
    return x if x.dtype == dtype else bits.from_bits(x, dtype)


def _with_idle_operands(*arrays: Array) -> Sequence[Array]:
    """The operands of a map, and any that it ignores but an older XLA needs.

    One that it does not know for a constant keeps it from folding the map in its interpreter, which
    is very slow. A third keeps it from taking the map for a binary operation.
    """
    x = arrays[0]
    if features.FOLDS_LARGE_MAPS and not (isinstance(x.size, int) and x.size <= _QUICKLY_FOLDED):
        arrays += (promotion.broadcast(lax.optimization_barrier(np.uint32(0)), x)[0],)
    return arrays + arrays[-1:] if features.REVERSES_MAPS and len(arrays) == 2 else arrays


def _loses_its_table(kernel: Kernel, *operands: Array) -> bool:
    """Whether it reads a table, and is so small that XLA may abort on its map in a loop."""
    size = operands[0].size * operands[0].dtype.itemsize
    if not (features.LOSES_TABLES_IN_SMALL_LOOPS and isinstance(size, int) and size < _SMALL_LOOP):
        return False
    scalars = [jax.ShapeDtypeStruct((), x.dtype) for x in operands]
    with promotion.keeping_64_bits(*operands):
        return bool(_on_scalars.trace(kernel, "cpu", False, *scalars).jaxpr.consts)


def _sharded_like(y: Array, *operands: Array) -> Array:
    """`y`, made to depend on the operands so that it is sharded as they are.

    This is for a jax that propagates no sharding through a map. LLVM drops the added steps.
    """
    for x in operands:
        words = compiler.words(lax.real(x) if x.dtype.kind == "c" else x)
        y = lax.select(words | words.dtype.type(1) == 0, jnp.zeros_like(y), y)
    return y


@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _on_scalars(
    kernel: Kernel, platform: Platform, fused: bool, *scalars: Array
) -> Sequence[Array]:
    """Jitted so that a kernel is traced once, whatever the shapes on which it is called."""
    return kernel.run_quickly(platform, *scalars, fused=fused)


def kept_rounded(arrays: Sequence[Array]) -> list[Array]:
    """The results of a written-out kernel, hidden from the operations that consume them.

    XLA might otherwise skip a narrow float's rounding, or fuse a last product into its consumer.
    """
    with promotion.keeping_64_bits(*arrays):
        return [compiler.opaque(x) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arrays]


def as_maps(kernel: Kernel, platform: Platform, *operands: Array) -> Sequence[Array]:
    """The kernel's results, one map for each. LLVM merges what maps in one loop share."""
    dtypes, count = [x.dtype for x in operands], len(kernel.function.results)
    if kernel.is_trivial(dtypes[0]):
        return kernel.run(platform, *operands)
    if not features.HAS_MAP:
        return kept_rounded(kernel.run(platform, *operands))

    # Floats are passed as their bits in three cases: where XLA might hold a narrow float in more
    # precision, where it would refuse operands of mixed types, and for several results on a GPU,
    # which would give each bare map a kernel of its own.
    as_bits = dtypes[0].itemsize < 4 or len(set(dtypes)) > 1 or (count > 1 and platform != "cpu")
    # As bits, a result that is both returned and used again would cost a pass to reinterpret it.
    direct = dtypes[0] == np.float16 and platform == "cpu"

    bare = Kernel(kernel.function, kernel.mode, kernel.layout)
    if platform == "cpu" and _loses_its_table(bare, *operands):
        with promotion.keeping_64_bits(*operands):
            return kept_rounded(bare.run_quickly(platform, *operands, fused=False))
    # The body outlives this trace, so it must not refer to the operands.
    wide = jax.enable_x64.value or any(map(promotion.has_64_bits, operands))

    def packed(x: Array) -> Array:
        return bits.to_bits(x) if as_bits and jnp.issubdtype(x.dtype, jnp.floating) else x

    def body(index: int, *scalars: Array, fused: bool) -> Array:
        with jax.enable_x64(wide):
            scalars = tuple(map(_unpacked, scalars, dtypes))
            y = _on_scalars(bare, platform, fused, *scalars)[index]
            return y if direct else packed(y)

    def maps(*arrays: Array) -> Sequence[Array]:
        bind = functools.partial(_map_p.bind, *_with_idle_operands(*arrays))
        return [
            bind(body=functools.partial(body, i), dtype=dtypes[0] if direct else arrays[0].dtype)
            for i in range(count)
        ]

    with promotion.keeping_64_bits(*operands):
        arrays = list(map(packed, operands))
        # Narrow results would come out of the one loop as temporaries.
        together = platform == "cpu" and count > 1 and dtypes[0] in (np.float32, np.float64)
        results = compiler.in_one_loop(maps, *arrays) if together else maps(*arrays)
        return [_unpacked(y, dtypes[0]) for y in results]


def _splits_badly(shape: tuple[Any, ...]) -> bool:
    """Whether two threads would get unequal numbers of short rows, and so check every index."""
    large = len(shape) > 1 and math.prod(shape) >= 2**16
    return large and shape[0] % 2 == 1 and shape[-1] < 8


def _in_own_loop(kernel: Kernel, *operands: Array) -> Sequence[Array]:
    """`as_maps`, fused with nothing: its operands and results pass through memory."""
    run = functools.partial(as_maps, kernel, "cpu")
    if features.KEEPS_BARRIERS:
        return lax.optimization_barrier(run(*lax.optimization_barrier(operands)))
    # Nothing is fused into or out of a conditional, and the barrier hides which branch is taken.
    with promotion.keeping_64_bits(*operands):
        always = lax.optimization_barrier(np.True_)
        return lax.cond(always, run, lambda x, *_: [jnp.zeros_like(x)], *operands)


def _by_sign(kernel: Kernel, quick: Function, x: Array) -> Array:
    """Runs `quick` alone if every element is positive, and otherwise the kernel too.

    A positive element gets the quick result in either case, so its neighbours cannot change it.
    """

    def positive(x: Array) -> Array:
        return as_maps(Kernel(quick, kernel.mode), "cpu", x)[0]

    def mixed(x: Array) -> Array:
        return jnp.where(x > 0, positive(x), as_maps(kernel, "cpu", x)[0])

    with promotion.keeping_64_bits(x):
        return lax.cond(x.min() > 0, positive, mixed, x)


def for_cpu(kernel: Kernel, *operands: Array, sharded: bool) -> Sequence[Array]:
    """`as_maps`, with barriers and branches where they pay.

    Operands that may be `sharded` keep their shape, and no branch depends on their values.
    """
    x, quick = operands[0], kernel.function.above_zero
    if kernel.is_trivial(x.dtype) or not isinstance(x.size, int):
        return as_maps(kernel, "cpu", *operands)
    if quick and x.dtype == np.float64 and x.size and kernel.mode != "portable" and not sharded:
        return [_by_sign(kernel, quick, x.ravel()).reshape(x.shape)]
    # Among a library's selects and concatenations, a long kernel would run element by element.
    # Without barriers, plain JAX would store no such array, so a huge one is left to be fused.
    barriers = features.KEEPS_BARRIERS
    long = kernel.planned and kernel.function.own_loop and x.dtype.itemsize > 2
    apart = long and 2**10 <= x.size <= (math.inf if barriers else 2**22)
    if apart or (barriers and not sharded and _splits_badly(x.shape)):
        flat = [each if sharded else each.ravel() for each in operands]
        return [y.reshape(x.shape) for y in _in_own_loop(kernel, *flat)]
    results = as_maps(kernel, "cpu", *operands)
    # Storing is cheap only while the array stays in the cache, and is no use for a tiny one.
    stored = barriers and kernel.stored and 2**8 <= x.size <= 2**18
    return list(map(lax.optimization_barrier, results)) if stored else results
