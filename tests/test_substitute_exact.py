"""The faster random draws and searches give JAX's results, to the bit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from tests import programs, support

KEY = jax.random.key(7)


def assert_same(fn, *arguments):
    got, expected = (jax.jit(f)(*arguments) for f in (ops.substitute(fn), fn))
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        assert a.sharding.is_equivalent_to(b.sharding, a.ndim)


def loops_in(fn, *arguments):
    return jax.jit(fn).lower(*arguments).as_text().count("stablehlo.while")


class DrawTest(parameterized.TestCase):
    @parameterized.parameters(True, False)
    def test_every_width_and_batched_keys(self, partitionable):
        def draws(key):
            return [jax.random.bits(key, (3, 1367), f"uint{width}") for width in (8, 16, 32, 64)]

        with jax.threefry_partitionable(partitionable), jax.enable_x64(True):
            assert_same(draws, KEY)
            keys = jax.random.split(KEY, (2, 3))
            np.testing.assert_array_equal(
                *(jax.vmap(jax.vmap(f), 1)(keys)[1] for f in (ops.substitute(draws), draws))
            )
            self.assertEqual(loops_in(ops.substitute(draws), KEY), 0)
            self.assertGreater(loops_in(ops.substitute(draws, only=["sin"]), KEY), 0)

    def test_samplers_in_a_loop_and_under_a_gradient(self):
        def dropped(x, key):
            def step(x, key):
                return jnp.where(jax.random.bernoulli(key, 0.75, x.shape), 2 * x, 0), None

            return lax.scan(jax.checkpoint(step), x, jax.random.split(key, 3))[0].sum()

        x = np.ones(2049, "f4")
        slopes = (programs.run(jax.grad(f), x, KEY) for f in (ops.substitute(dropped), dropped))
        np.testing.assert_array_equal(*slopes)
        for key in KEY, jax.random.PRNGKey(7), jax.random.key(7, impl="rbg"):
            assert_same(lambda key: jax.random.permutation(key, 2049), key)
        assert_same(lambda key: jax.random.randint(key, (2049,), 0, 999), KEY)

    def test_sharding(self):
        def own(key):
            return jax.random.bits(jax.random.fold_in(key, lax.axis_index("a")), (2048,))

        with jax.set_mesh(jax.make_mesh((4,), ("a",))):
            assert_same(lambda key: jax.random.uniform(key, (8, 999), out_sharding=P("a")), KEY)
            assert_same(jax.shard_map(own, in_specs=P(), out_specs=P("a")), KEY)
        mesh = jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Auto,))
        x = jax.device_put(np.ones((8, 999), "f4"), jax.NamedSharding(mesh, P("a")))
        assert_same(lambda x: x * jax.random.uniform(KEY, x.shape), x)

    def test_other_wrappers_round_it(self):
        fn = ops.substitute(lambda key: jax.random.uniform(key, (2049,)))
        for wrapper in ops.inline, ops.reproducible, ops.stabilize:
            np.testing.assert_array_equal(wrapper(fn)(KEY), jax.random.uniform(KEY, (2049,)))
        self.assertNotIn("ascend", str(jax.make_jaxpr(ops.inline(fn))(KEY)))


class SearchTest(parameterized.TestCase):
    @parameterized.product(dtype=["float32", "bfloat16", "float16"], axis=[0, 1, None])
    def test_ties_infinities_and_nans(self, dtype, axis):
        x = np.random.default_rng(0).integers(-9, 9, (131, 257)).astype(jnp.dtype(dtype))
        x[1], x[2], x[3], x[4, ::2], x[4, 1::2] = -np.inf, np.inf, np.nan, -0.0, 0.0
        x[5, [99, 200]], x[6, -1], x[7, 0] = np.nan, np.nan, np.nan
        for rows in x, x[8:].repeat(2, 0)[:131]:
            fn = ops.substitute(lambda x: (x.argmax(axis), x.argmin(axis)))
            expected = np.float32(rows).argmax(axis), np.float32(rows).argmin(axis)
            np.testing.assert_array_equal(programs.run(fn, rows), expected)

    def test_it_is_used_and_stores_no_large_operand(self):
        def nearest(a, b):
            return jax.vmap(lambda point: abs(point - b).argmin())(a)

        a, b = np.random.default_rng(0).normal(size=(2, 5003)).astype("f4")
        fn = ops.substitute(nearest)
        np.testing.assert_array_equal(programs.run(fn, a, b), abs(a[:, None] - b).argmin(1))
        self.assertIn("stablehlo.shift_left", jax.jit(fn).lower(a, b).as_text())
        program = support.compile_program(fn, support.shaped(50_001), support.shaped(50_001))
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 2**25)

    def test_a_sample_and_a_gradient_through_the_chosen_element(self):
        x = np.random.default_rng(0).normal(size=(33, 1001)).astype("f4")
        exact = functools.partial(ops.substitute, only=["argmax", "random"])
        np.testing.assert_array_equal(
            exact(jax.random.categorical)(KEY, x), jax.random.categorical(KEY, x)
        )
        slopes = jax.grad(exact(lambda x: x[np.arange(33), x.argmax(1)].sum()))(x)
        np.testing.assert_array_equal(slopes, x == x.max(1, keepdims=True))


if __name__ == "__main__":
    absltest.main()
