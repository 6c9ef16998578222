"""Users' functions, run tile by tile."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jax_ascend_ops as ops
from examples import fourier_sum
from jax_ascend_ops.tiling import Soc, plan

PLAN = plan("cos", 197, "float32", Soc("small", 3, 1024))  # Blocks of 72, 64, 61; tiles of 32.
X = np.linspace(1, 3, 197, dtype=np.float32)
SPLITS = ({"plan": PLAN}, {"tile_size": 50})


class ValuesTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"plan": PLAN}, [32, 32, 8, 32, 32, 32, 29]),
        ({"tile_size": 50}, [50, 50, 50, 47]),
        ({"tile_size": 10**30}, [197]),
    )
    def test_tiles(self, split, sizes):
        firsts = ops.blockwise(lambda t: jnp.full_like(t, t[0]), **split)(jnp.arange(197))
        np.testing.assert_array_equal(firsts, np.repeat(np.cumsum(sizes) - sizes, sizes))

    @parameterized.product(shape=[(), (0,), (2, 0), (7,), (21,), (5, 3, 2)])
    def test_shapes_pytrees_and_trailing_axes(self, shape):
        a = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        b = a.astype(np.int32) % 3

        def fn(a, b):
            return {"pair": jnp.stack([a, -a], -1), "rest": (b == 0, None)}

        actual = ops.blockwise(fn, tile_size=7)(a, b)
        np.testing.assert_array_equal(actual["pair"], np.stack([a, -a], -1), strict=True)
        np.testing.assert_array_equal(actual["rest"][0], b == 0, strict=True)
        self.assertIsNone(actual["rest"][1])

    def test_a_plan_with_no_blocks(self):
        fn = ops.blockwise(jnp.exp, plan("cos", 0, "float32", "Ascend950"))
        self.assertEqual(fn(jnp.zeros((0, 4))).shape, (0, 4))

    @parameterized.parameters("bfloat16", "float8_e4m3fn", "complex64")
    def test_fn_sees_and_keeps_the_dtype(self, dtype):
        def fn(tile):
            self.assertEqual(tile.dtype, np.dtype(dtype))
            return -tile

        x = X.astype(dtype)
        np.testing.assert_array_equal(ops.blockwise(fn, tile_size=50)(x), -x, strict=True)

    def test_program_does_not_grow(self):
        def lines(cores, tiles):
            size = cores * (32 * tiles + 16) + 13  # Big, small and last blocks, all with tails.
            fn = ops.blockwise(jnp.exp, plan("cos", size, "float32", Soc("x", cores, 1024)))
            program = jax.jit(jax.grad(lambda x: fn(x).sum()))
            return program.lower(jax.ShapeDtypeStruct((size,), "float32")).as_text().count("\n")

        self.assertEqual(lines(9, 3), lines(500, 200))


class TransformationsTest(parameterized.TestCase):
    @parameterized.parameters(*SPLITS)
    def test_gradients_see_no_padding(self, **split):
        def total(w, x):  # A zero from padding would make these infinite or NaN.
            return ops.blockwise(lambda t: w * jnp.log(t), **split)(x).sum()

        with jax.debug_nans(True):
            dw, dx = jax.jit(jax.grad(total, argnums=(0, 1)))(2.0, X)
        np.testing.assert_allclose(dw, np.log(X.astype(np.float64)).sum(), rtol=1e-6)
        np.testing.assert_allclose(dx, 2 / X, rtol=1e-6)

    @parameterized.parameters(*SPLITS)
    def test_vmap_over_arrays_and_closures(self, **split):
        def scale(w, x):
            return ops.blockwise(lambda t: w * t, **split)(x)

        w = np.float32([2, 4])
        np.testing.assert_array_equal(jax.vmap(scale, (0, None))(w, X), np.outer(w, X))
        np.testing.assert_array_equal(
            jax.vmap(scale, (None, 1))(2.0, np.outer(X, w)), 2 * np.outer(w, X)
        )

    @parameterized.product(dtype=["bfloat16", "float16"], wrap=[lambda f: f, jax.jit])
    def test_a_narrow_closures_gradient_is_summed_in_float32(self, dtype, wrap):
        def total(w):
            scaled = ops.blockwise(lambda t: t * w, tile_size=8)(jnp.ones(2**15, dtype))
            return scaled.astype(np.float32).sum()

        self.assertEqual(wrap(jax.grad(total))(jnp.ones((), dtype)), 2**15)

    def test_second_derivative(self):
        gradient = jax.grad(lambda x: ops.blockwise(lambda t: t**3, PLAN)(x).sum())
        _, second = jax.jvp(gradient, (X,), (np.ones_like(X),))
        np.testing.assert_allclose(second, 6 * X, rtol=1e-6)

    def test_a_closed_over_array_is_not_saved_for_each_tile(self):
        size = 2**16
        split = plan("cos", size, "float32", Soc("x", 60, 1024))

        def total(w, x):
            return ops.blockwise(lambda t: jnp.sin(jnp.outer(t, w * w)).sum(1), split)(x).sum()

        w, x = (jax.ShapeDtypeStruct((n,), "float32") for n in (4096, size))
        program = jax.jit(jax.grad(total)).lower(w, x).compile()
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 2048 * 4096 * 4 // 4)


class FourierSumTest(parameterized.TestCase):
    def test_value_and_gradient(self):
        args = fourier_sum.inputs(4100)
        triangle = 2 * np.abs(np.asarray(args[2]) / np.pi - 1) - 1
        np.testing.assert_allclose(fourier_sum.fourier_sum(*args), triangle, atol=3e-4)
        np.testing.assert_allclose(jax.grad(fourier_sum.power)(*args), args[0], atol=1e-4)

    @parameterized.named_parameters(
        ("value", fourier_sum.fourier_sum),
        ("gradient", jax.grad(fourier_sum.power, argnums=(0, 1, 2))),
    )
    def test_temporaries(self, fn):
        program = jax.jit(fn).lower(*fourier_sum.inputs(2**18)).compile()
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 128 * 2**20)


class ErrorsTest(parameterized.TestCase):
    @parameterized.parameters(
        (ValueError, "exactly one", {}),
        (ValueError, "exactly one", {"plan": PLAN, "tile_size": 8}),
        (ValueError, "tile_size must be at least 1", {"tile_size": 0}),
        (TypeError, "tile_size must be an integer", {"tile_size": 8.0}),
        (TypeError, "tile_size=", {"plan": 512}),
        (TypeError, "needs a function", {"fn": "cos", "tile_size": 8}),
    )
    def test_arguments(self, error, message, arguments):
        with self.assertRaisesRegex(error, message):
            ops.blockwise(**{"fn": jnp.exp} | arguments)

    @parameterized.named_parameters(
        ("none", TypeError, "at least one array", ()),
        ("list", TypeError, "takes arrays, not list", ([1.0, 2.0],)),
        ("shapes", ValueError, r"one shape, got \(197,\), \(1, 197\)", (X, X[None])),
        ("size", ValueError, "plan is for size 197.*196", (X[1:],)),
        ("dtype", ValueError, "plan is for dtype float32.*float16", (X.astype(np.float16),)),
    )
    def test_arrays(self, error, message, arrays):
        with self.assertRaisesRegex(error, message):
            ops.blockwise(lambda *tiles: tiles, PLAN)(*arrays)

    @parameterized.named_parameters(
        ("reduced", r"shape \(\).*tile's length, 32", jnp.sum),
        ("shortened", r"\['y'\] has shape \(31,\)", lambda t: {"y": t[1:]}),
        ("right_for_whole_tiles_only", "tile's length, 8", lambda t: jnp.zeros(32)),
        ("square", "only the first axis", lambda t: jnp.outer(t, t)),
    )
    def test_outputs(self, message, fn):
        with self.assertRaisesRegex(ValueError, message):
            ops.blockwise(fn, PLAN)(X)

    def test_symbolic_size(self):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
        with self.assertRaisesRegex(ValueError, "static size"):
            jax.export.export(ops.blockwise(jnp.exp, tile_size=8))(x)
