"""Programs that JAX gets right, and that replacing their functions one by one could spoil."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from jax_ascend_ops import testing
from tests import programs, support


def slopes(fn):
    return jax.jit(jax.vmap(jax.grad(fn)))


class WideBlockTest(absltest.TestCase):
    def test_a_block_of_x64_keeps_its_bits(self):
        def fn(x):
            with jax.enable_x64(True):
                y = jnp.exp(x.astype(jnp.float64) * 200)
                y = lax.scan(lambda y, _: (jnp.exp(jnp.log(y)), None), y, length=2)[0]
                return jnp.log(jnp.sum(jnp.cosh(jnp.log(y)))).astype(jnp.float32)

        x, expected = np.ones(1, np.float32), (200 - np.log(2), np.float32([200]))
        for form in jax.value_and_grad(ops.substitute(fn)), ops.substitute(jax.value_and_grad(fn)):
            programs.assert_close(form(x), expected)
        typed = ops.inline(ops.substitute(fn))
        programs.assert_close(typed(x), expected[0])


class UnusedResultTest(parameterized.TestCase):
    """A slope that is known to be zero never meets an infinite one."""

    @parameterized.product(
        wrapper=[ops.substitute, ops.reproducible], outside=[lambda f: f, jax.jit]
    )
    def test_a_result_that_is_dropped_or_does_not_move(self, wrapper, outside):
        pair = wrapper(lambda x, y: (jnp.exp(x), jnp.sqrt(x) + y, 2 * y))

        def dropped(x):
            return pair(x, jnp.sqrt(x))[0]

        def constant(x):
            first, _, still = pair(x, jnp.zeros(()))
            return first + jnp.sqrt(still)

        for derivative, fn in (jax.grad, dropped), (jax.grad, constant), (jax.jacfwd, constant):
            self.assertEqual(outside(derivative(fn))(np.float32(0)), 1)


class ContractionTest(parameterized.TestCase):
    X = np.float32([1e10, 2e10])

    @parameterized.parameters(2, 5000)
    def test_a_row_less_its_own_maximum(self, length):
        def fn(x, mask):
            return [
                jax.nn.softmax(x * 0.3),
                jax.nn.softmax(x * 0.3 + x * x * 1e-11),
                jnp.exp(jax.nn.log_softmax(x / 0.7)),
                jnp.exp(x * 0.3 - jnp.max(x * 0.3)),
                jax.nn.softmax(jnp.where(mask, x, -1e30) / 0.7),
                jax.nn.softmax((x - 1e30 * (1 - mask.astype(x.dtype))) / 0.7),
            ]

        x = np.linspace(1e10, 2e10, length, dtype=np.float32)
        *peaked, masked, added = ops.substitute(fn)(x, np.zeros(length, bool))
        np.testing.assert_array_equal(peaked, [np.arange(length) == length - 1] * 4)
        np.testing.assert_allclose([masked, added], 1 / length, rtol=1e-6)

    @parameterized.parameters(
        (lambda m, a, x, b: a / m.exp(x) / b,),
        (lambda m, a, x, b: a / m.exp2(1.44 * x) / b,),
        (lambda m, a, x, b: a / (0.027 * b) ** x / b,),
        (lambda m, a, x, b: b / (a / m.exp(x)),),
    )
    def test_two_divisors_are_not_multiplied_together(self, fn):
        operands = np.float32([[1e30], [85], [100]])
        got = programs.run(ops.substitute(lambda *xs: fn(jnp, *xs)), *operands)
        np.testing.assert_allclose(got, fn(np, *np.float64(operands)), 1e-4)

    @parameterized.parameters(7, 3001)
    def test_the_diagonal_of_pairwise_differences_is_zero(self, length):
        def fn(x):
            z = 1.001 * x
            return z[:, None] - z[None, :]

        x = np.random.default_rng(0).normal(size=length).astype("f4")
        np.testing.assert_array_equal(np.diag(ops.substitute(fn)(x)), 0)

    def test_inside_a_derivative_rule(self):
        def fn(x):
            return jax.nn.softplus(x * 0.3)

        for form in slopes(ops.substitute(fn)), ops.substitute(slopes(fn)):
            np.testing.assert_array_equal(form(self.X), np.float32([0.3, 0.3]))


def cross_entropy(p, label=0.0):
    p = jnp.clip(p, 1e-30, 1)
    return -(label * jnp.log(p) + (1 - label) * jnp.log(1 - p))


def logistic(x):
    return 1 / (1 + np.exp(-x))


# A program, its exact slope, and where its float32 result is nearly saturated.
COMPLEMENTS = {
    "sigmoid": (lambda x: -jnp.log(1 - jax.nn.sigmoid(x)), logistic, 15.72),
    "log1p": (lambda x: -jnp.log1p(-jax.nn.sigmoid(x)), logistic, 15.72),
    "clipped": (lambda x: cross_entropy(jax.nn.sigmoid(x)), logistic, 15.72),
    "checkpoint": (lambda x: cross_entropy(jax.checkpoint(jax.nn.sigmoid)(x)), logistic, 15.72),
    "logit": (lambda x: jax.scipy.special.logit(jax.nn.sigmoid(x)), np.ones_like, 15.72),
    "tanh": (lambda x: jnp.log(1 - jnp.tanh(x) ** 2), lambda x: -2 * np.tanh(x), 7.49),
    "atanh": (lambda x: jnp.arctanh(jnp.tanh(x)), np.ones_like, 7.49),
    "expm1": (lambda x: jnp.log(1 + jnp.expm1(-x)), lambda x: -np.ones_like(x), 15.72),
}


class SaturationTest(parameterized.TestCase):
    @parameterized.product(name=list(COMPLEMENTS), dtype=["float32", "bfloat16"])
    def test_a_slope_divided_by_the_distance_from_one(self, name, dtype):
        fn, exact, edge = COMPLEMENTS[name]
        x = np.linspace(*((edge - 2, edge) if dtype == "float32" else (2, 5)), 40).astype(dtype)
        wanted = exact(x.astype(float))
        ours, theirs = (
            abs(np.float64(slopes(f)(x)) / wanted - 1) for f in (ops.substitute(fn), fn)
        )
        finite = np.isfinite(theirs)
        self.assertGreater(finite.sum(), 9)
        allowed = theirs[finite].max() + 4 * float(jnp.finfo(dtype).eps)
        self.assertLessEqual(ours[finite].max(), allowed)

    def test_deeply_nested_loops_are_searched_once_each(self):
        """Searched once for each operand, these would take 8^12 steps."""

        def nested(depth, xs):
            if not depth:
                return [jnp.tanh(x) for x in xs]
            return lax.scan(lambda xs, _: (nested(depth - 1, xs), None), xs, length=1)[0]

        found = programs.census(ops.substitute(lambda xs: nested(12, xs)), [programs.X] * 8)
        self.assertEqual(found["tanh:high_precision"], 8)

    def test_elsewhere_the_slope_stays_exact(self):
        slope = jax.grad(ops.substitute(lambda x: 1 - jax.nn.sigmoid(x)))(np.float32(20))
        self.assertEqual(slope, np.float32(-2.0611537e-9))


@absltest.skipUnless(support.ON_CPU, "only the CPU's sums are ours")
class SumTest(parameterized.TestCase):
    @parameterized.parameters(
        ("float32", "high_precision", 1), ("float32", "portable", 1), ("float64", "portable", 1),
        ("float32", "high_performance", 0),
    )  # fmt: skip
    def test_one_dominant_term(self, dtype, mode, axis):
        """Each other term is just too small to change a running total."""
        x = np.full((64, 4096), np.log(0.49 * np.finfo(dtype).eps), dtype)
        x[np.arange(64), np.arange(64) * 33] = 0
        fn = ops.substitute(lambda x: jnp.exp(x).sum(axis), mode=mode)
        with jax.enable_x64(dtype == "float64"):
            x = x if axis else x.T
            self.assertIn("ascend_sum", programs.census(fn, x))
            got = np.asarray(fn(x))
        rest = 4095 * np.exp(np.float64(x.min()))
        self.assertLessEqual(testing.ulp_error(got, (1.0, rest)).max(), 4)


if __name__ == "__main__":
    absltest.main()
