"""The cures that need no list: masks, norms, variances, limits and sums of 16-bit floats."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from tests import programs, support

where, sqrt, log, exp = jnp.where, jnp.sqrt, jnp.log, jnp.exp
POINTS = np.float32([[0, 0], [3, 4]])
ROWS = np.float32([[0, np.log(3)], [-np.inf, -np.inf]])
GAPS = np.float32([[1, 2], [np.nan, np.nan]])


def distances(points):
    squares = ((points[:, None] - points[None]) ** 2).sum(-1)
    return where(np.eye(2, dtype=bool), 0, sqrt(squares)).sum()


def masked_row(logits):
    return where(np.array([[True], [False]]), jax.nn.softmax(logits), 0)[:, 0].sum()


def nested(x):
    return where(x > 0, where(x > 1, log(x - 1), sqrt(x)), where(x < -1, sqrt(-1 - x), x)).sum()


def shared_by_two(x):
    y = sqrt(x)
    return (where(x > 0, y, 0) + where(x > 1, y * y, 0)).sum()


# A function, an argument, and the slope there. JAX gives NaN for each.
MASKED = {
    "branch": (lambda x: where(x > 0, sqrt(x), x / 4), -4, 0.25),
    "distances": (distances, POINTS, [[-1.2, -1.6], [1.2, 1.6]]),
    "row": (masked_row, ROWS, [[3 / 16, -3 / 16], [0, 0]]),
    "nested": (nested, [-5, -0.5, 0.25, 3], [-0.25, 1, 1, 0.5]),
    "two_selects": (shared_by_two, [-1, 0.25, 4], [0, 1, 1.25]),
    "weight": (lambda w: where(GAPS > 0, (w * GAPS) ** 2, 0).sum(), 1, 10),
    "reduction": (
        lambda x: where(x[:, 0] > 0, log(sqrt(x).sum(1)), 0).sum(),
        [[4, 4], [-1, 0]],
        [[1 / 16] * 2, [0, 0]],
    ),
    "own_result": (lambda x: jnp.nan_to_num(log(x), neginf=0).sum(), [0, 2], [0, 0.5]),
    "overflow": (lambda x: where(x > 0, x, exp(x) - 1), 100, 1),
    "moved": (lambda x: where(x[::-1] > 0, sqrt(x)[::-1], 0).sum(), [-1, 4], [0, 0.25]),
    "select": (
        lambda x: jnp.select([x > 1, x > 0], [log(x - 1), sqrt(x)], x).sum(),
        [-1, 0.25, 3],
        [1, 1, 0.5],
    ),
    "loop": (lambda x: lax.map(lambda y: where(y > 0, sqrt(y), 0), x).sum(), [-1, 4], [0, 0.25]),
}


def total(fn):
    return lambda x: fn(x).sum()


class Case(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_rank_promotion("allow"))


class MaskTest(Case):
    @parameterized.named_parameters((name, *case) for name, case in MASKED.items())
    def test_a_masked_element_adds_nothing(self, fn, x, slope):
        x = np.float32(x)
        self.assertTrue(np.isnan(programs.run(jax.grad(fn), x)).any())
        value, got = programs.run(jax.value_and_grad(ops.stabilize(fn)), x)
        programs.assert_close((value, got), (programs.run(fn, x), np.float32(slope)))

    @parameterized.parameters("branch", "distances", "row", "nested", "weight", "reduction", "loop")
    def test_nor_does_it_with_the_gradient_inside(self, name):
        fn, x, slope = MASKED[name]
        with warnings.catch_warnings(action="ignore"):
            got = programs.run(ops.stabilize(jax.grad(fn)), np.float32(x))
        programs.assert_close(got, np.float32(slope))

    def test_rows_of_a_matrix_product(self):
        def fn(w):
            return where(np.array([[True], [False]]), jnp.tanh(GAPS @ w), 0).sum()

        got = programs.run(jax.grad(ops.stabilize(fn)), np.zeros((2, 3), "f4"))
        programs.assert_close(got, np.float32([[1] * 3, [2] * 3]))

    def test_to_the_third_order_in_either_mode(self):
        fn = ops.stabilize(lambda x: where(x > 0, sqrt(x), x**3))
        for d in jax.grad, jax.jacfwd:
            got = programs.run(jax.vmap(d(jax.grad(d(fn)))), np.float32([-4, 1]))
            programs.assert_close(got, np.float32([6, 0.375]))

    def test_a_slope_that_is_selected_stays(self):
        fn = ops.stabilize(lambda x: where(x > -2, sqrt(x), 0) + 0 * where(x > 5, log(x - 6), 0))
        got = programs.run(jax.vmap(jax.grad(fn)), np.float32([-3, -1, 0, 6]))
        np.testing.assert_array_equal(got, [0, np.nan, np.inf, np.nan])

    def test_a_linear_function_can_still_be_transposed(self):
        a = np.float32([1, 2])
        fn = ops.stabilize(lambda v: where(a > 1, v * a, v))
        programs.assert_close(jax.linear_transpose(fn, a)(a)[0], np.float32([1, 4]))

    @parameterized.parameters(
        lambda x, key: jax.nn.relu(x @ x),
        lambda x, key: where(x > 0, x, 0.1 * x),
        lambda x, key: where(jax.random.bernoulli(key, 0.9, x.shape), jnp.tanh(x @ x) / 0.9, 0),
        lambda x, key: where(np.tri(4, dtype=bool), x @ x.T / 2, -1e9),
    )
    def test_where_no_step_can_spoil_it_nothing_is_added(self, fn):
        def selects(gradient):
            return jax.jit(gradient).lower(support.shaped(4, 4)).as_text().count("select ")

        loss = total(lambda x: fn(x, jax.random.key(0)))
        for form in (lambda w: jax.grad(w(loss))), (lambda w: w(jax.grad(loss))):
            others = form(lambda f: ops.stabilize(f, only=["norm"]))
            self.assertEqual(
                selects(form(lambda f: ops.stabilize(f, only=["where"]))), selects(others)
            )


NORMS = {
    "linalg": jnp.linalg.norm,
    "sum": lambda x: sqrt((x**2).sum()),
    "pair": lambda x: sqrt(x[0] * x[0] + x[1] * x[1]),
    "power": lambda x: (jnp.square(x[0]) + x[1] ** 2.0) ** 0.5,
    "mean": lambda x: sqrt(jnp.mean(x * x)) * 2**0.5,
    "std": lambda x: jnp.concatenate([x, -x]).std() * 2**0.5,
}


class NormTest(Case):
    @parameterized.parameters(*NORMS)
    def test_it_neither_overflows_nor_underflows(self, name):
        sizes = np.float32([1e-37, 1e-25, 1e-20, 1e-12, 1, 1e18, 1e25, 1e35])
        fn = jax.vmap(jax.value_and_grad(ops.stabilize(NORMS[name])))
        got, slopes = programs.run(fn, sizes[:, None] * np.float32([3, 4]))
        np.testing.assert_allclose(got, 5 * np.float64(sizes), 3e-7)
        np.testing.assert_allclose(slopes, np.tile([0.6, 0.8], (8, 1)), 1e-6)

    @parameterized.parameters(*NORMS)
    def test_at_zero_it_has_no_slope_and_its_square_is_smooth(self, name):
        fn, zero = NORMS[name], np.zeros(2, "f4")
        np.testing.assert_array_equal(programs.run(jax.grad(ops.stabilize(fn)), zero), zero)
        for square, curvature in (lambda x: fn(x) ** 2, 2), (lambda x: (fn(x) / 2) ** 2, 0.5):
            got = programs.run(jax.hessian(ops.stabilize(square)), zero)
            programs.assert_close(got, curvature * np.eye(2))

    def test_special_values_and_narrow_types(self):
        rows = np.float32([[np.inf, 1], [np.nan, 1], [0, 0]])
        norms = ops.stabilize(lambda x: jnp.linalg.norm(x, axis=-1))
        np.testing.assert_array_equal(norms(rows), [np.inf, np.nan, 0])
        self.assertEqual(norms(np.float16([3000, 4000])), 5000)
        self.assertEqual(norms(jnp.bfloat16([3, 4]) * 2.0**100), 5 * 2.0**100)

    def test_a_sum_with_any_other_term_stays(self):
        for fn in (lambda x: sqrt((x * x).sum() + 1e-6), lambda x: sqrt((x * x * x).sum())):
            self.assertEmpty(ops.substitutions(ops.stabilize(fn), POINTS).replaced)


class VarianceTest(Case):
    @parameterized.parameters(
        lambda x: jnp.mean(x * x, 1) - jnp.mean(x, 1) ** 2,
        lambda x: ((x**2).mean(1, keepdims=True) - jnp.square(x.mean(1, keepdims=True)))[:, 0],
        lambda x: jnp.maximum(0, lax.square(x).sum(1) / 100 - (x.sum(1) / 100) ** 2),
    )
    def test_it_is_taken_about_the_mean(self, fn):
        x = (np.random.default_rng(0).normal(size=(3, 100)) + 3000).astype("f4")
        got, slopes = programs.run(jax.value_and_grad(total(ops.stabilize(fn))), x)
        exact = np.float64(x)
        programs.assert_close(got, exact.var(1).sum())
        programs.assert_close(slopes, (exact - exact.mean(1, keepdims=True)) / 50)

    @parameterized.parameters(
        lambda x: jnp.mean(x * x, 1) - jnp.mean(x, 0) ** 2,
        lambda x: jnp.mean(x * x, 1) - jnp.mean(x + 1, 1) ** 2,
        lambda x: (x * x).sum(1) / 3 - (x.sum(1) / 3) ** 2,
        lambda x: (x * x).mean(1)[:, None] - x.mean(1)[None] ** 2,
    )
    def test_look_alikes_stay(self, fn):
        programs.assert_close(ops.stabilize(fn)(POINTS), fn(POINTS))


class LimitTest(Case):
    @parameterized.parameters(
        lambda x: -(jax.nn.softmax(x) * log(jax.nn.softmax(x))).sum(),
        lambda x: -(exp(jax.nn.log_softmax(x)) * jax.nn.log_softmax(x)).sum(),
        lambda x: -(jax.nn.softmax(x) * jax.nn.log_softmax(x)).sum(),
    )
    def test_the_entropy_of_a_class_that_cannot_occur(self, fn):
        got = programs.run(jax.value_and_grad(ops.stabilize(fn)), np.float32([0, 1, -np.inf]))
        programs.assert_close(got, (0.5822031, np.float32([0.19661193, -0.19661193, 0])))


class AccumulationTest(Case):
    @parameterized.parameters("bfloat16", "float16")
    def test_many_small_terms(self, dtype):
        rows, ones = np.zeros(4096, np.int32), jnp.ones(4096, dtype)
        table = jnp.zeros((3, 2), dtype)

        def read(table):
            return table[rows].astype("f4").sum()

        for slope in jax.grad(ops.stabilize(read))(table), ops.stabilize(jax.grad(read))(table):
            np.testing.assert_array_equal(np.float32(slope), [[4096] * 2, [0] * 2, [0] * 2])
        bins = ops.stabilize(lambda x: jax.ops.segment_sum(x, rows, 1))(ones)
        totals = ops.stabilize(lambda x: lax.cumsum(x))(ones * 0.3)
        self.assertEqual((bins.dtype, bins[0]), (dtype, 4096))
        exact = float(ones[0] * 0.3) * np.arange(1, 4097)
        np.testing.assert_array_equal(totals, exact.astype(jnp.dtype(dtype)))


class GradientInsideTest(Case):
    def test_one_warning_says_what_to_wrap(self):
        def loss(x):
            return log(jnp.cosh(x))

        def harmless(x):
            return log(1 + x) + (exp(x) - 1) + log(1 + exp(x))

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for fn in jax.grad(ops.stabilize(loss)), ops.stabilize(jax.value_and_grad(harmless)):
                jax.eval_shape(fn, 1.0)
            self.assertEmpty(caught)
            for x in np.float32(1), np.float16(1):
                jax.eval_shape(ops.stabilize(jax.value_and_grad(loss)), x)
        (warning,) = caught
        self.assertRegex(str(warning.message), r"log\(cosh\(x\)\).*jax.grad\(ops.stabilize\(loss")
        self.assertEqual(
            (warning.filename, warning.lineno), (__file__, loss.__code__.co_firstlineno + 1)
        )


class SoftmaxTest(absltest.TestCase):
    def test_it_keeps_xlas_exponential_unless_ours_is_asked_for(self):
        x = np.ones((2, 3), np.float32)
        report = ops.substitutions(ops.stabilize(jax.nn.softmax), x)
        self.assertIn("in a softmax", *report.left["exp"])
        for options in {"only": ["exp"]}, {"mode": "correctly_rounded"}:
            report = ops.substitutions(ops.stabilize(jax.nn.softmax, **options), x)
            self.assertEqual(report.replaced, {"exp": 1})


class PowerTest(absltest.TestCase):
    def test_one_to_an_infinite_power(self):
        fn = ops.stabilize(lambda x, n: ((1 + x) ** n, (1 + x) ** n - 1))
        got = fn(np.float32([0, 0, 0.1]), np.float32([np.inf, -np.inf, -np.inf]))
        np.testing.assert_array_equal(got, [[1, 1, 0], [0, 0, -1]])


if __name__ == "__main__":
    absltest.main()
