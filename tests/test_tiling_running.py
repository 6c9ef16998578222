"""Running plans: the walk itself, then `soc=` on the operators."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jax_ascend_ops as ops
from jax_ascend_ops._jax import features
from jax_ascend_ops._table import OPERATORS, public_function
from jax_ascend_ops._tiling import running
from jax_ascend_ops._tiling.chips import resolve_soc
from jax_ascend_ops.tiling import Soc

# Tiles of 32 float32. Of 203 elements, its cores get 72, 72 and 59; of 197: 72, 64 and 61.
CHIP = Soc("small", 3, 1024)


def assert_same_bits(actual, expected):
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        assert np.asarray(a).tobytes() == np.asarray(e).tobytes()


def run_operator(fn, name, soc, *arrays):
    return running.run_operator(fn, OPERATORS[name].scheme, resolve_soc(soc), *arrays)


def walk(fn, *arrays, name="cos", soc=CHIP):
    return jax.jit(functools.partial(run_operator, fn, name, soc))(*arrays)


class WalkTest(parameterized.TestCase):
    def test_tiles_are_the_plans(self):
        x = jnp.arange(197.0)
        starts, sizes = walk(lambda t: (jnp.full_like(t, t[0]), jnp.full(t.shape, t.size)), x)
        expected = [32, 32, 8, 32, 32, 32, 29]
        np.testing.assert_array_equal(sizes, np.repeat(expected, expected))
        np.testing.assert_array_equal(starts, np.repeat([0, 32, 64, 72, 104, 136, 168], expected))

    def test_one_result_comes_in_the_plans_blocks_or_tiles(self):
        sizes = walk(lambda t: jnp.full_like(t, t.size), jnp.arange(197.0))
        expected = [72, 64, 61] if features.FUSES_JOINS else [32, 32, 8, 32, 32, 32, 29]
        np.testing.assert_array_equal(sizes, np.repeat(expected, expected))

    @parameterized.parameters(((7, 1, 5), (11, 1)), ((), (300,)), ((1, 9), (31, 9)))
    def test_operands_are_broadcast_a_tile_at_a_time(self, *shapes):
        a, b = (np.arange(np.prod(s), dtype=np.float32).reshape(s) for s in shapes)
        with jax.numpy_rank_promotion("allow"):
            assert_same_bits(walk(lambda a, b: a - 1024 * b, a, b), a - 1024 * b)

    @parameterized.product(
        shape=[(), (0,), (3, 0), (32,), (33,), (192,), (7, 11, 31)], name=["cos", "cosh", "square"]
    )
    def test_shapes(self, shape, name):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert_same_bits(walk(lambda a, b: a - 3 * b, x, x, name=name), x - 3 * x)

    @parameterized.parameters(
        "float8_e4m3fn", "float16", "bfloat16", "float64", "complex128", "int8", "int64"
    )
    def test_dtypes(self, dtype):
        x = (np.arange(1301) % 15 + 1).astype(dtype)
        with jax.enable_x64(True):
            assert_same_bits(walk(jnp.negative, x, name="square"), -x)

    def test_every_finite_bfloat16_survives(self):
        x = np.arange(0x7F80, dtype=np.uint16).view(jnp.bfloat16)
        assert_same_bits(walk(lambda t: t, x), x)

    @parameterized.parameters("bfloat16", "float8_e4m3fn")
    def test_no_loop_converts_a_whole_array(self, dtype):
        x = jax.ShapeDtypeStruct((2**16,), dtype)
        program = jax.jit(functools.partial(run_operator, jnp.square, "cos", Soc("x", 1, 4096)))
        text = program.lower(x).compile().as_text()
        self.assertNotRegex(text, r"\[65536\]\S* convert\(%?dynamic.update.slice")

    def test_vmap_plans_per_example(self):
        sizes = jax.vmap(lambda x: walk(lambda t: t + t.size, x))(jnp.zeros((5, 20)))
        np.testing.assert_array_equal(sizes, np.full((5, 20), 20))

    def test_program_does_not_grow(self):
        def lines(cores, tiles):
            size = cores * (32 * tiles + 16) + 13  # Big, small and last blocks, all with tails.
            fn = functools.partial(run_operator, jnp.cos, "cos", Soc("x", cores, 1024))
            return jax.jit(fn).lower(jax.ShapeDtypeStruct((size,), "float32")).as_text().count("\n")

        self.assertEqual(lines(9, 3), lines(500, 200))

    def test_an_index_that_would_overflow_is_refused(self):
        x = jax.ShapeDtypeStruct((2**16, 2**15), "float32")
        fn = functools.partial(run_operator, jnp.cos, "cos", "Ascend950")
        with self.assertRaisesRegex(ValueError, "jax_enable_x64"):
            jax.eval_shape(fn, x)
        with jax.enable_x64(True):
            self.assertEqual(jax.eval_shape(fn, x).shape, x.shape)


class OperatorsTest(parameterized.TestCase):
    @parameterized.parameters(*OPERATORS)
    def test_value_and_derivative_keep_their_bits(self, name):
        low, high = np.clip(OPERATORS[name].domain, -20, 20)
        x = np.random.default_rng(0).uniform(low, high, (3, 509)).astype(np.float32)

        def run(**soc):
            fn = public_function(name, **soc)
            xs = (x, x[::-1])[: OPERATORS[name].arity]
            return jax.jit(
                lambda x, *rest: jax.jvp(lambda x: fn(x, *rest), (x,), (jnp.ones_like(x),))
            )(*xs)

        assert_same_bits(run(soc=Soc("two cores", 2, 2048)), run())

    def test_vmap_of_grad(self):
        x = np.linspace(-9, 9, 2 * 197, dtype=np.float32).reshape(2, 197)
        gradient = jax.jit(jax.vmap(jax.grad(lambda x: ops.cos(x, soc=CHIP).sum())))(x)
        np.testing.assert_allclose(gradient, -np.sin(x.astype(np.float64)), rtol=2e-7)

    def test_only_soc_loops(self):
        x = jax.ShapeDtypeStruct((10**6,), "float32")
        self.assertNotIn("while", jax.jit(ops.cos).lower(x).as_text())
        self.assertIn("while", jax.jit(lambda x: ops.cos(x, soc="Ascend950")).lower(x).as_text())

    def test_temporaries_are_no_larger_than_the_input(self):
        x = jax.ShapeDtypeStruct((2**22,), "float32")
        program = jax.jit(lambda x: ops.cos(x, soc="Ascend910B1")).lower(x).compile()
        self.assertLessEqual(program.memory_analysis().temp_size_in_bytes, 4 * 2**22)

    def test_an_outer_product_takes_a_tiles_worth(self):
        a, b = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((10**4, 1), (1, 10**4)))
        program = jax.jit(public_function("sincos_product", soc="Ascend910B1")).lower(a, b)
        self.assertLess(program.compile().memory_analysis().temp_size_in_bytes, 2**20)

    def test_export_needs_a_static_size(self):
        fn = jax.jit(lambda x: ops.square(x, soc=CHIP))
        export = jax.export.export(fn, platforms=["cpu", "cuda", "rocm", "tpu"])
        x = np.arange(1301, dtype=np.float32)
        np.testing.assert_array_equal(export(x).call(x), x * x)
        with self.assertRaisesRegex(ValueError, "static size"):
            export(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32"))
