"""With `blocks`, a program gives JAX's results and gradients, and never stores its large arrays."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from jax_ascend_ops._programs.ir import stretches
from tests import programs, support

MIB = 2**20


def labels_of(x, w):
    return jnp.arange(len(x)) * 7 % w.shape[1]


def cross_entropy(x, w):
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ w), labels_of(x, w)[:, None], 1).mean()


def indexed(x, w):
    logits = x @ w
    return (jax.nn.logsumexp(logits, 1) - logits[jnp.arange(len(x)), labels_of(x, w)]).mean()


def both_ways(x, w):
    kernel = jnp.exp(x @ w / 4)
    return (kernel @ w[0] / 16) ** 2, x[:, 0] @ kernel, lax.stop_gradient(kernel).max(0)


# Each takes x, of shape (n, 3), and w, of shape (3, m). Its large arrays have n · m elements.
PROGRAMS = {
    "cross_entropy": cross_entropy,
    "indexed": indexed,
    "one_hot": lambda x, w: (
        jax.nn.log_softmax(x @ w) * jax.nn.one_hot(labels_of(x, w), w.shape[1]) @ w[0]
    ),
    "both_ways": both_ways,
    "mlp": lambda x, w: jnp.tanh(jax.nn.relu(x @ w + w[:1]) @ w.T),
    "slices": lambda x, w: (lambda z: z[:, 0] * z[:, ::-1].cumsum(1)[:, 2::3].sum(1))(x @ w),
    "top_k": lambda x, w: lax.top_k(jnp.sin(x @ w), 2)[0],
    "nearest": lambda x, w: x[:, 0] * w[0][(x @ w).argmin(1)],
    "maximum": lambda x, w: jnp.exp(x @ w * 0.3).max(1),
}


def total(fn):
    return lambda *xs: sum(jnp.sin(y).sum() for y in jax.tree.leaves(fn(*xs)))


# Each takes a wrapper and a program.
FORMS = {
    "value": lambda wrap, fn: wrap(fn),
    "inside": lambda wrap, fn: wrap(jax.value_and_grad(total(fn), (0, 1))),
    "outside": lambda wrap, fn: jax.value_and_grad(wrap(total(fn)), (0, 1)),
}


def in_blocks(size, **options):
    return functools.partial(ops.substitute, only=[], blocks=size, **options)


def operands(n, m, dtype=np.float32):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)).astype(dtype), rng.normal(size=(3, m)).astype(dtype)


def temporaries(fn, n=20_011, m=4096):
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n, 3), (3, m))]
    return (
        jax.jit(fn)
        .lower(*shapes)
        .compile(programs.UNOPTIMIZED)
        .memory_analysis()
        .temp_size_in_bytes
    )


def loops(fn, *arrays):
    return jax.jit(fn).lower(*arrays).as_text().count("stablehlo.while")


@absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
class BlocksTest(parameterized.TestCase):
    def assert_as_in_jax(self, form, size, arrays, tolerance=1e-4):
        lowered = jax.jit(form(in_blocks(size))).lower(*arrays)
        self.assertIn("stablehlo.while", lowered.as_text())
        plain = jax.jit(form(lambda fn: fn), compiler_options=programs.UNOPTIMIZED)
        got, expected = lowered.compile(programs.UNOPTIMIZED)(*arrays), plain(*arrays)
        for y, right in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
            self.assertEqual(y.dtype, right.dtype)
            right = np.float64(right)
            np.testing.assert_allclose(np.float64(y), right, 0, tolerance * abs(right).max())

    @parameterized.parameters(*PROGRAMS)
    def test_values_and_gradients_with_a_tail(self, name):
        def form(wrap):
            return lambda *xs: [each(wrap, PROGRAMS[name])(*xs) for each in FORMS.values()]

        self.assert_as_in_jax(form, 200, operands(53, 40))

    @parameterized.product(name=list(PROGRAMS), form=list(FORMS))
    def test_no_large_array_is_stored(self, name, form):
        self.assertLess(temporaries(FORMS[form](in_blocks(2**18), PROGRAMS[name])), 32 * MIB)

    def test_a_mapping_chooses_the_stretch(self):
        def fn(x, w):
            return jnp.exp(x @ w).sum(1), jnp.sin(x @ w[:, :30]).sum(1)

        for size, count in (200, 2), ({40: 200}, 1), ({30: 100, 40: 200}, 2), ({7: 200}, 0):
            self.assertEqual(loops(in_blocks(size)(fn), *operands(53, 40)), count)

    def test_a_stretch_that_is_not_named_still_stores_no_results_of_ours(self):
        fn = ops.substitute(lambda x, w: jnp.exp(x[:, :1] - w[:1]).sum(1), blocks={7: 2**18})
        self.assertLess(temporaries(fn), 32 * MIB)

    def test_a_product_meets_no_maximum_of_another_copy(self):
        def fn(x, w):
            z = x @ w
            return jnp.exp(z - z.max()).sum(1)

        text = jax.jit(in_blocks(200)(fn)).lower(*operands(50, 40)).as_text()
        self.assertEqual(text.count("stablehlo.dot_general"), 1)

    def test_the_slope_of_a_maximum_over_all_blocks(self):
        def form(wrap):
            return wrap(jax.grad(lambda x, w: jnp.exp(x[:, :1] * w[:1] + 0.3).max()))

        self.assert_as_in_jax(form, 200, operands(53, 40))

    def test_indices_that_are_out_of_range(self):
        def fn(x, w):
            rows, columns = jnp.array([-99, -1, 0, 20, 52, 53, 99]), jnp.arange(7)
            return [
                jnp.exp(x @ w * k).at[rows, columns].get(mode=mode, fill_value=5)
                for k, mode in ((1, "fill"), (2, "clip"))
            ]

        self.assert_as_in_jax(
            lambda wrap: wrap(jax.value_and_grad(total(fn))), 200, operands(53, 40)
        )

    def test_many_shares_of_a_narrow_product_are_rounded_once(self):
        def fn(x, w):
            z = x @ w
            return z.max(1), x.T @ z

        x, w = jnp.ones((1203, 3), jnp.bfloat16), jnp.ones((3, 40), jnp.bfloat16)
        np.testing.assert_array_equal(jax.jit(in_blocks(160)(fn))(x, w)[1], jnp.bfloat16(3609))

    def test_in_a_loop_under_vmap_and_beside_a_draw(self):
        def fn(x, w):
            def step(x, key):
                z = x @ w
                noise = jax.random.normal(key, x.shape)
                return x + jax.nn.softmax(z) @ w.T * noise / 4, None

            return lax.scan(step, x, jax.random.split(jax.random.key(0)))[0]

        def form(wrap):
            return lambda x, w: jax.vmap(wrap(fn), (0, None))(jnp.stack([x, -x]), w)

        self.assert_as_in_jax(form, 200, operands(53, 40))
        self.assertLess(temporaries(form(in_blocks(2**18))), 32 * MIB)

    def test_vmap_leaves_a_shared_result_without_an_axis(self):
        x, w = operands(5, 4)
        for wrap in in_blocks(200), ops.substitute, functools.partial(ops.stabilize, wide=True):
            fn = wrap(lambda x, w: ((x @ w).sum(), w * 2))
            np.testing.assert_array_equal(jax.vmap(fn, (0, None), (0, None))(x, w)[1], w * 2)

    def test_a_stretch_may_give_keys(self):
        def fn(keys, x, w):
            return jnp.where(x @ w > 0, keys, keys[:, ::-1])[:, 0]

        arrays = jax.random.split(jax.random.key(0), (53, 40)), *operands(53, 40)
        self.assertTrue((jax.jit(in_blocks(200)(fn))(*arrays) == fn(*arrays)).all())

    def test_columns_are_cut_if_a_row_is_too_long(self):
        with mock.patch.object(stretches, "SHORTEST_ROW", 8):
            form = functools.partial(FORMS["inside"], fn=cross_entropy)
            self.assert_as_in_jax(form, 50, operands(2, 301))

    def test_a_sharded_program_is_left_whole(self):
        x, w = operands(56, 40)
        mesh = jax.make_mesh((2,), ("a",), (AxisType.Auto,))
        x, fn = jax.device_put(x, NamedSharding(mesh, P("a"))), in_blocks(200)(cross_entropy)
        self.assertEqual(loops(fn, x, w), 0)
        np.testing.assert_allclose(jax.jit(fn)(x, w), cross_entropy(x, w), 1e-5)

    @parameterized.parameters(0, -1, True, 2.0**20, "rows", [[4]], ({4096: 0},))
    def test_a_bad_size(self, size):
        with self.assertRaisesRegex(ValueError, "positive number of elements"):
            ops.stabilize(cross_entropy, blocks=size)


@absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
class ProductsTest(absltest.TestCase):
    def test_a_narrow_product_runs_in_float32_and_keeps_its_type(self):
        x, w = operands(5, 7, jnp.bfloat16)
        fn = jax.jit(ops.substitute(jax.jit(jnp.matmul), widen_products=True))
        self.assertRegex(fn.lower(x, w).as_text(), r"dot_general.*5x3xf32>, tensor<3x7xf32>")
        np.testing.assert_array_equal(
            fn(x, w), (np.float64(x) @ np.float64(w)).astype(x.dtype), strict=True
        )
        self.assertNotIn("xf32", jax.jit(ops.substitute(jnp.matmul)).lower(x, w).as_text())


if __name__ == "__main__":
    absltest.main()
