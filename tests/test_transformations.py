"""vmap, checkpoint, sharding and export."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jax_ascend_ops as ops
from tests import support

COLLECTIVES = "all-reduce|all-gather|all-to-all|collective-permute"
SIXTY_FOUR_BITS = r"[<x](f|i|ui)64>"
ROWS = PartitionSpec("rows")
# Arithmetic that IEEE 754 rounds correctly, operations on bits, and moving data.
BASIC = """
    abs add and bitcast_convert broadcast_in_dim compare complex constant convert
    count_leading_zeros divide dynamic_slice floor fma gather imag iota is_finite map
    maximum minimum multiply negate
    not optimization_barrier or real reduce reduce_precision reshape return round_nearest_even
    select shift_left shift_right_arithmetic shift_right_logical sqrt subtract xor
"""


def borrowed_operations(text):
    used = set(re.findall(r"(?<![#!])\b(?:stablehlo|chlo)\.\w+", text))
    return used - {f"stablehlo.{name}" for name in BASIC.split()}


def product(x, **options):
    return ops.sincos_product(x, np.float64(0.1), **options)


def gradient(fn):
    def pulled_back(x):
        y, pullback = jax.vjp(lambda x: support.first(fn(x)), x)
        return pullback(x.astype(y.dtype))[0]

    return pulled_back


class MapTest(parameterized.TestCase):
    @parameterized.parameters(0, 1)
    def test_vmap(self, axis):
        x = support.in_domain("sincos").reshape(4, 16)
        got = jax.vmap(ops.sincos, axis, axis)(x)
        np.testing.assert_allclose(got, [np.sin(x), np.cos(x)], rtol=3e-7)

    def test_checkpoint(self):
        x = support.in_domain("cosh")
        got = jax.grad(lambda x: jax.checkpoint(ops.cosh)(x).sum())(x)
        np.testing.assert_allclose(got, np.sinh(x), rtol=3e-7)


class ShardingTest(parameterized.TestCase):
    @parameterized.product(
        style=["auto", "explicit", "shard_map"], dtype=["float32", "float64", "complex64"]
    )
    def test_the_result_is_sharded_alike_with_no_collective(self, style, dtype):
        kind = AxisType.Explicit if style == "explicit" else AxisType.Auto
        mesh = jax.make_mesh((8,), ("rows",), (kind,), devices=jax.devices("cpu"))
        values = support.in_domain("cos", 1024, dtype).reshape(64, 16)

        def fn(x):
            results = [*ops.sincos(x), gradient(ops.cosh)(x), ops.cos(x, mode="portable")]
            return results if dtype == "complex64" else [*results, product(x)[0], ops.trunc(x * 2)]

        if style == "shard_map":
            fn = jax.shard_map(fn, mesh=mesh, in_specs=ROWS, out_specs=ROWS)
        with jax.enable_x64(dtype == "float64"):
            x = jax.device_put(values, NamedSharding(mesh, ROWS))
            program = support.compile_program(fn, x)
            results = program(x)
        self.assertNotRegex(program.as_text(), COLLECTIVES)
        expected = [np.sin(values), np.cos(values), np.sinh(values) * values, np.cos(values)]
        expected += [np.sin(values * 0.1), np.trunc(values.real * 2)]
        for y, wanted in zip(results, expected, strict=False):
            self.assertTrue(y.sharding.is_equivalent_to(x.sharding, 2))
            np.testing.assert_allclose(y, wanted, rtol=1e-6)


class ExportTest(parameterized.TestCase):
    @parameterized.parameters(*support.OPERATORS)
    def test_off_the_cpu_or_in_portable_mode_only_basic_operations_of_32_bits(self, name):
        operator = support.OPERATORS[name]
        for platform, mode, dtypes in [
            ("cuda", "high_precision", ["float32"] + ["complex64"] * operator.takes_complex),
            ("tpu", "high_precision", ["float32"]),
            ("rocm", "high_performance", ["float32"]),
            ("cpu", "portable", ["bfloat16"]),
        ]:
            if platform == "cpu" and mode not in operator.modes and not operator.trivial:
                continue
            fn = support.operator(name, mode)

            def everything(xs, fn=fn):
                if operator.absolute:
                    return [fn(x, np.arange(8, dtype=np.int32)) for x in xs]
                return [jax.jvp(fn, *[(x,) * operator.arity] * 2) for x in xs]

            with jax.enable_x64(platform != "tpu"):
                arguments = [support.shaped(8, dtype=dtype) for dtype in dtypes]
                text = support.exported_text(everything, platform, arguments)
            self.assertNotRegex(text, SIXTY_FOUR_BITS, platform)
            self.assertEmpty(borrowed_operations(text), platform)

    def test_the_pattern_does_see_64_bit_types(self):
        self.assertRegex(support.exported_text(ops.cos, "cpu", support.shaped(8)), SIXTY_FOUR_BITS)

    def test_a_float64_frequency_needs_no_64_bit_type(self):
        text = support.exported_text(product, "tpu", support.shaped(8, dtype=jnp.int32))
        self.assertNotRegex(text, SIXTY_FOUR_BITS)

    @parameterized.parameters(*support.OPERATORS)
    def test_the_cpus_kernels_and_slopes_use_only_basic_operations(self, name):
        operator = support.OPERATORS[name]

        def everything(xs):
            functions = (support.operator(name, mode) for mode in operator.modes[::2])
            pairs = itertools.product(functions, xs)
            return [jax.jvp(fn, *[(x,) * operator.arity] * 2) for fn, x in pairs]

        with jax.enable_x64(True):
            arguments = [support.shaped(8, dtype=dtype) for dtype in ("float32", "float64")]
            text = support.exported_text(everything, "cpu", arguments)
        self.assertEmpty(borrowed_operations(text))

    @parameterized.parameters(jnp.cos, jnp.expm1, jnp.log1p, jnp.asinh, lax.rsqrt, lambda x: x**0.3)
    def test_xlas_own_functions_are_not_basic(self, fn):
        text = support.exported_text(fn, "cpu", support.shaped(8))
        self.assertNotEmpty(borrowed_operations(text))

    @parameterized.parameters("float32", "float64")
    def test_symbolic_shapes_and_several_platforms(self, dtype):
        def fn(x):
            return *ops.sincos(x), ops.cosh(x), product(x)[1]

        shape = jax.export.symbolic_shape("n, 2")
        x = support.in_domain("cos", 10, dtype).reshape(5, 2)
        with jax.enable_x64(dtype == "float64"):
            exported = jax.export.export(jax.jit(fn), platforms=["cpu", "cuda", "rocm", "tpu"])(
                support.shaped(*shape, dtype=dtype)
            )
            got = exported.call(x)
        np.testing.assert_allclose(got, [np.sin(x), np.cos(x), np.cosh(x), np.cos(x / 10)], 3e-7)


if __name__ == "__main__":
    absltest.main()
