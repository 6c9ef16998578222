"""Under `stabilize`, a long formula of one 16-bit argument is its exact value, rounded once."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from tests import programs, support

DTYPES = "bfloat16", "float16"


def sech2(x):
    return np.cosh(x) ** -2.0


def softplus(x):
    return np.logaddexp(x, 0)


# Each formula, with its value and its slope in NumPy.
FORMULAS = {
    "mish": (
        jax.nn.mish,
        lambda x: x * np.tanh(softplus(x)),
        lambda x: np.tanh(softplus(x)) + x * sech2(softplus(x)) * scipy.special.expit(x),
    ),
    "snake": (
        lambda x: x + jnp.sin(x) ** 2,
        lambda x: x + np.sin(x) ** 2,
        lambda x: 1 + np.sin(2 * x),
    ),
    "soft_cap": (
        lambda x: 30 * jnp.tanh(x / 30),
        lambda x: 30 * np.tanh(x / 30),
        lambda x: sech2(x / 30),
    ),
    "elu": (
        jax.nn.elu,
        lambda x: np.where(x > 0, x, np.expm1(x)),
        lambda x: np.exp(np.minimum(x, 0)),
    ),
    "by_way_of_float32": (
        lambda x: ops.cos(x.astype("f4") ** 2 + 1).astype(x.dtype),
        lambda x: np.cos(x * x + 1),
        lambda x: -2 * x * np.sin(x * x + 1),
    ),
    "masked_root": (
        lambda x: jnp.where(x > 0, jnp.sin(jnp.sqrt(x)), 2),
        lambda x: np.where(x > 0, np.sin(np.sqrt(x)), 2),
        lambda x: np.where(x > 0, np.cos(np.sqrt(x)) / np.sqrt(x) / 2, 0),
    ),
}


def every(dtype, limit=np.inf):
    """All values up to the limit, except bfloat16's subnormals, which a CPU may read as zero."""
    x = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype))
    with np.errstate(invalid="ignore"):
        size = abs(np.float64(x))
    return x[(size < limit) & ((size >= 2.0**-126) | (size == 0))]


def tables_in(fn, *arrays):
    return ops.substitutions(ops.stabilize(fn), *arrays).replaced.get("table", 0)


class TableTest(parameterized.TestCase):
    def assert_within(self, got, exact, ulps):
        limits = jnp.finfo(got.dtype)
        fits = abs(exact) <= float(limits.max)
        binade = np.floor(np.log2(np.maximum(abs(exact), float(limits.smallest_normal))))
        allowed = ulps * 2.0 ** (binade - limits.nmant) + 2.0**-126
        self.assertGreater(fits.mean(), 0.4)
        np.testing.assert_array_less(abs(np.float64(got) - exact)[fits], allowed[fits])

    @parameterized.product(name=list(FORMULAS), dtype=DTYPES)
    @np.errstate(all="ignore")
    def test_every_value_and_slope(self, name, dtype):
        fn, value, slope = FORMULAS[name]
        x = every(dtype)
        self.assertEqual(tables_in(fn, x), 1)
        self.assert_within(jax.jit(ops.stabilize(fn))(x), value(np.float64(x)), 0.500001)
        x = every(dtype, 8)
        t = np.resize(np.array([1, -0.75, 3], x.dtype), x.shape)

        def backward(fn):
            return lambda x, t: jax.vjp(fn, x)[1](t)[0]

        for form in backward(ops.stabilize(fn)), ops.stabilize(backward(fn)):
            self.assert_within(jax.jit(form)(x, t), slope(np.float64(x)) * np.float64(t), 0.51)

    def test_a_zero_cotangent_times_a_slope_beyond_float32(self):
        fn = ops.stabilize(
            lambda x, t: jax.vjp(lambda x: jnp.exp(x) * x, x)[1](t)[0], only=["table"]
        )
        x, t = jnp.bfloat16([84.5, 84.5]), jnp.bfloat16([0, 1])
        self.assertIn("table", ops.substitutions(fn, x, t).replaced)
        np.testing.assert_array_equal(np.float32(fn(x, t)), [0, np.inf])

    @np.errstate(all="ignore")
    def test_every_function_may_stand_in_a_formula(self):
        x = np.linspace(0.1, 0.7, 50).astype(np.float16)
        for name in sorted(set(programs.STANDING_IN) - {"fmod"}):
            function, arity = programs.primitive_function(name), support.OPERATORS[name].arity
            shift = 1 + (name == "acosh")

            def fn(x, function=function, arity=arity, shift=shift):
                return function(*[x * 0.75 + (shift - 0.875)] * arity)

            with self.subTest(name):
                self.assertEqual(tables_in(fn, x), 1)
                got = jax.jit(jax.vmap(jax.value_and_grad(ops.stabilize(fn))))(x)
                with jax.enable_x64(True):
                    exact = jax.jit(jax.vmap(jax.value_and_grad(fn)))(np.float64(x))
                np.testing.assert_allclose(np.float64(got), exact, 2**-11, 1e-7)

    def test_a_second_slope(self):
        x = every("float16", 4)[::37]
        got = jax.vmap(jax.grad(jax.grad(ops.stabilize(FORMULAS["snake"][0]))))(x)
        self.assert_within(got, 2 * np.cos(2 * np.float64(x)), 0.51)

    def test_a_dropped_cotangent_stays_dropped_and_a_selected_nan_stays(self):
        fn, x = FORMULAS["masked_root"][0], jnp.bfloat16([-1, 1])
        for form in jax.vjp(ops.stabilize(fn), x)[1], ops.stabilize(lambda t: jax.vjp(fn, x)[1](t)):
            np.testing.assert_array_equal(np.float32(form(x * np.nan)[0]), [0, np.nan])

    @parameterized.product(
        fn=[jax.nn.log1mexp, lambda x: jnp.sin(jnp.sqrt(x)), lambda x: jnp.tanh(3 / (x * 3))],
        dtype=DTYPES,
    )
    def test_a_selected_constant_has_no_slope_even_at_a_pole(self, fn, dtype):
        stable = ops.stabilize(lambda x: fn(jnp.where(x > 0, x, 0)).sum())
        np.testing.assert_array_equal(np.float32(jax.grad(stable)(jnp.array([0, -1], dtype))), 0)

    def test_a_slope_may_exceed_float16_where_its_product_does_not(self):
        fn, x = ops.stabilize(lambda x: jnp.log(x * 3) * 9), jnp.float16(2**-14)
        self.assertEqual(jax.jvp(fn, [x], [x])[1], 9)

    @parameterized.named_parameters(
        ("short", lambda x: jnp.exp(2 * x)),
        ("affine", lambda x: ((((x * 3 + 1) * 3 + 1) * 3 + 1) * 3 + 1) * 3),
        ("quantized", lambda x: jnp.exp(jnp.round(x * 3) / 3)),
        ("rounded_by_a_sum", lambda x: jnp.exp(x + 256 - 256)),
        ("rounded_by_a_cast", lambda x: jnp.exp((x * 3).astype("f2").astype(x.dtype)) * 3),
        ("guarded", lambda x: jnp.where(jnp.exp(x) < jnp.inf, jnp.exp(x), 1)),
        ("two_arguments", lambda x: jnp.sin(x * x[::-1]) * 3),
        ("float32", lambda x: jnp.sin(jnp.cos(x.astype("f4")))),
    )
    def test_what_is_left_alone(self, fn):
        self.assertEqual(tables_in(fn, jnp.ones(4, jnp.bfloat16)), 0)

    @parameterized.named_parameters(
        ("a_geometric_sum", lambda m, x, n: (1 - (y := m.exp(-x / 3)) ** n) / (1 - y)),
        ("spelt_twice", lambda m, x, n: (1 - m.cos(x) ** n) / (1 - m.cos(x) ** 3)),
        ("logarithms", lambda m, x, n: m.log(y := m.cosh(x)) / m.log(y.astype(n.dtype))),
    )
    def test_rounding_errors_that_cancel_still_do(self, fn):
        x, n = np.linspace(0.04, 0.1, 200).astype("f2"), np.full(200, 4, "f4")
        with jax.numpy_dtype_promotion("standard"):
            got = jax.jit(ops.stabilize(lambda x, n: fn(jnp, x, n)))(x, n)
        np.testing.assert_allclose(got, fn(np, np.float64(x), np.float64(n)), 0.01)

    def test_a_value_that_is_computed_twice_is_the_same_both_times(self):
        """`substitute` computes the squares again, to find the one that equals their maximum."""

        def fn(x, a):
            sines = jnp.sin(x[:, None] * a[None] + 0.125)
            return (sines * sines).max(1).sum()

        x, a = np.linspace(0.1, 1, 9).astype(jnp.bfloat16), jnp.bfloat16([0.25, 1])
        got = ops.stabilize(ops.substitute(jax.grad(fn)))(x, a)
        np.testing.assert_allclose(np.float64(got), np.sin(2 * np.float64(x) + 0.25), 0.03)

    def test_a_shared_step_whose_error_cannot_cancel_leaves_the_table(self):
        def fn(x, a):
            y = jnp.exp(x)
            return jnp.log(1 + y * y) * 3, y * a

        self.assertEqual(tables_in(fn, *jnp.ones((2, 4), jnp.bfloat16)), 1)

    def test_the_argument_may_be_one_of_several_results(self):
        def fn(x):
            return FORMULAS["snake"][0](lax.optimization_barrier((x[:1], jnp.cumsum(x)))[1])

        self.assertEqual(tables_in(fn, jnp.ones(4, jnp.bfloat16)), 1)

    def test_constants_are_rounded_as_written(self):
        def fn(x):
            return jnp.where(True, jnp.sqrt(x - jnp.log(2.0)) * jnp.cos(x), x)

        x = jnp.bfloat16(np.log(2))
        self.assertEqual((tables_in(fn, x), ops.stabilize(fn)(x)), (1, 0))

    def test_a_closed_over_array_gives_the_same_bits_whether_or_not_it_is_traced(self):
        def fn(x, a):
            return ops.reproducible(ops.stabilize(lambda x: jnp.sin(x * a + 1) * 7))(x)

        x, a = every("bfloat16", 9)[::99], jnp.bfloat16(3)
        np.testing.assert_array_equal(fn(x, a), jax.jit(fn)(x, a))

    def test_a_derivative_for_which_we_have_no_kernel(self):
        fn = ops.stabilize(lambda x: ops.trigamma(x * 2 + 1) * 3)
        got = jax.grad(jax.grad(fn))(jnp.bfloat16(1.5))
        self.assertEqual(got, jnp.bfloat16(12 * scipy.special.polygamma(3, 4)))

    def test_a_rule_of_the_users_is_kept(self):
        fn = jax.custom_jvp(lambda x: jnp.sin(x) ** 2 + x)
        fn.defjvp(lambda xs, ts: (fn(*xs), ts[0] * 5))
        self.assertEqual(jax.grad(ops.stabilize(lambda x: fn(x) * 3 + x))(jnp.bfloat16(1)), 16)

    def test_no_result_depends_on_the_batch(self):
        def fn(x):  # With one row, JAX leaves the reshape out.
            return (jnp.sin((x * 3 + 1).reshape(1, -1)) * 7).reshape(x.shape)

        x, stable = (
            every("bfloat16", 99)[::64][:512].reshape(8, 64),
            ops.reproducible(ops.stabilize(fn)),
        )
        np.testing.assert_array_equal(stable(x)[5:6], stable(x[5:6]))
        np.testing.assert_array_equal(stable(x)[5:6, :1], stable(x[5:6, :1]))

    def test_the_entries_are_the_same_everywhere(self):
        x = np.arange(2**16, dtype=np.uint16).view(np.float16)
        fn = ops.stabilize(lambda x: (jnp.tan(x) - x) / x**3 + lax.lgamma(x) * jnp.exp(-x))
        found = ops.reproducible(jax.vmap(jax.value_and_grad(fn)))(x)
        self.assertEqual(
            hashlib.sha256(np.array(found).tobytes()).hexdigest()[:16], "74fd801d6b9af9ff"
        )


if __name__ == "__main__":
    absltest.main()
