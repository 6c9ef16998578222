"""What `stabilize` sees through, what it respects, and how it composes."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized
from jax import lax
from jax.scipy import special
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import special as reference

import jax_ascend_ops as ops
from tests import programs, support

X = np.float32([[-2.5, 0.3, 1.5], [0.7, -0.2, 2.0], [1.1, 0.9, -1.3]])
exp, log, sigmoid = jnp.exp, jnp.log, jax.nn.sigmoid


def softplus(x):
    return log(1 + exp(x))


def formulas(fn, *args, **options):
    sites = ops.substitutions(ops.stabilize(fn, **options), *args).sites
    return sorted(site.name for site in sites if site.fate.startswith("replaces "))


def with_a_slope_of_7(fn):
    custom = jax.custom_jvp(fn)
    custom.defjvps(lambda t, y, x: 7 * t)
    return custom


def shifted_by_hand(x):
    top = x.max(1, keepdims=True)
    return top + log(exp(x - top).sum(1, keepdims=True))


SPELLINGS = {
    "swapped": (lambda x: log(exp(x) + 1), ["softplus"]),
    "negated": (lambda x: -1 / (-exp(-x) - 1), ["sigmoid"]),
    "logistic_curve": (lambda x: x.T / (1 + exp(-x)), ["sigmoid"]),
    "numerator_of_two": (lambda x: 2 / (1 + exp(-x)) - 3, ["sigmoid"]),
    "tanh_by_a_sigmoid": (lambda x: 2 / (1 + exp(-2 * x)) - 1, ["tanh"]),
    "part_of_a_sum": (lambda x: x.T + 1 - exp(x), ["expm1"]),
    "divergence": (lambda x: 1 + x - x.T**2 - exp(x), ["expm1"]),
    "whole_power": (lambda x: (1 - x / 16) ** 12, ["pow"]),
    "next_root": (lambda x: jnp.sqrt(abs(x) + 2) - jnp.sqrt(abs(x)), ["sqrt"]),
    "batched_gamma": (jax.vmap(lambda x: special.gamma(abs(x))), ["gamma"]),
    "one_less_exp": (lambda x: 1 - exp(x), ["expm1"]),
    "log1p": (lambda x: jnp.log1p(exp(-3 * x)), ["softplus"]),
    "expm1": (lambda x: log(-jnp.expm1(-abs(x))), ["log1mexp"]),
    "reciprocal": (lambda x: jnp.reciprocal(1 + exp(x)), ["sigmoid"]),
    "float_power": (lambda x: (1 + exp(x)) ** -1.0, ["sigmoid"]),
    "square": (lambda x: 1 - jnp.square(jnp.tanh(x)), ["tanh"]),
    "product": (lambda x: log(1 - jnp.tanh(x) * jnp.tanh(x)), ["log_cosh"]),
    "half_tanh": (lambda x: 0.5 + 0.5 * jnp.tanh(x / 2), ["tanh"]),
    "ones": (lambda x: log(jnp.ones_like(x) + exp(x)), ["softplus"]),
    "numpy_ones": (lambda x: np.ones((3, 3), "f4") - jnp.cos(x), ["cos"]),
    "integer_one": (lambda x: log(jnp.int32(1).astype("f4") + x * x), ["log1p"]),
    "two_pi": (lambda x: jnp.cos(2 * np.pi * x), ["cospi"]),
    "half_pi": (lambda x: jnp.sin(x * jnp.pi / 2), ["sinpi"]),
    "log_of_two": (lambda x: log(x * x) / np.float32(np.log(2)), ["log2"]),
    "nested_jits": (
        lambda x: jax.jit(log)(jax.jit(lambda y: 1 + jax.jit(exp)(y))(x)),
        ["softplus"],
    ),
    "outer": (lambda x: log(exp(x[0])[:, None] + exp(x[1])[None]), ["logaddexp"]),
    "transposed": (lambda x: log(exp(x).T + exp(x)), ["logaddexp"]),
    "slices": (lambda x: x[0] * sigmoid(x[0]), ["silu"]),
    "composed": (lambda x: log(1 - 1 / (1 + exp(-x))), ["log_sigmoid"]),
    "one_in_another": (lambda x: exp(softplus(x)) - 1, ["expm1", "softplus"]),
    "other_users": (lambda x: (lambda e: e * log(1 + e))(exp(x)), ["softplus"]),
    "typed": (lambda x: log(ops.sigmoid(x)), ["log_sigmoid"]),
    "jax_gelu": (lambda x: jax.nn.gelu(-2 * x) * x, ["gelu"]),
    "jax_exact_gelu": (lambda x: jax.nn.gelu(x * x[::-1] + 4, False), ["gelu_erf"]),
    "jax_silu": (jax.nn.silu, ["silu"]),
    "gelu_by_hand": (
        lambda x: x * (1 + jnp.tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2,
        ["gelu"],
    ),
    "betaln_of_a_constant": (lambda x: special.betaln(2.0, abs(x)), ["betaln"]),
    "labels_of_one": (lambda x: jnp.clip(x, 0) - x * 1 + jnp.log1p(exp(-abs(x))), ["softplus"]),
    "columns": (lambda x: log(exp(x).sum(0)), ["logsumexp"]),
    "every_axis": (lambda x: special.logsumexp(x, keepdims=True), ["logsumexp"]),
    "shifted_by_hand": (shifted_by_hand, ["logsumexp"]),
    "less_columns": (lambda x: special.logsumexp(x, 0)[None] - x, ["log_softmax"]),
    "batched": (jax.vmap(lambda x: log(jax.nn.softmax(x)), 1), ["log_softmax"]),
    "half_batched": (lambda x: jax.vmap(jnp.logaddexp, (1, None), 1)(x, x[0]), ["logaddexp"]),
    "in_a_loop": (lambda x: lax.map(jax.checkpoint(softplus), x), ["softplus"]),
    "in_a_branch": (lambda x: lax.cond(x[0, 0] < 0, softplus, abs, x), ["softplus"]),
    "optax": (lambda x: optax.softmax_cross_entropy(x, x * x), ["log_softmax"]),
    # Each of these is short of a longer formula.
    "another_constant": (lambda x: log(1.001 + exp(x)), []),
    "doubled": (lambda x: log(2 + exp(x)), []),
    "stopped": (lambda x: log(1 + lax.stop_gradient(exp(x))), ["log1p"]),
    "another_element": (lambda x: x.T * sigmoid(x), []),
    "another_axis": (lambda x: x[0][:, None] * sigmoid(x[0][None]), []),
    "another_sign": (lambda x: x * sigmoid(-2 * x), []),
    "less_rows_across": (lambda x: x - special.logsumexp(x, 1)[None], ["logsumexp"]),
    "sum_of_a_broadcast": (lambda x: log(jnp.broadcast_to(exp(x[0]), (4, 3)).sum(0)), []),
    "weighted": (lambda x: special.logsumexp(x, b=x * x), ["where"]),
    "product_of_exponentials": (lambda x: exp(x) * exp(x.T), []),
    "narrowed": (lambda x: 1 - sigmoid(x).astype("f2"), []),
    "own_rule": (lambda x: log(with_a_slope_of_7(lax.logistic)(x)), []),
    "own_rule_around": (with_a_slope_of_7(jax.nn.softplus), ["softplus"]),
    "own_rule_on_a_copy": (
        lambda x: with_a_slope_of_7(jax.nn.log1mexp.fun)(abs(x)),
        ["log1mexp", "log1mexp", "where"],
    ),
    "another_mode": (lambda x: log(ops.sigmoid(x, mode="portable")), []),
}


class RecognitionTest(parameterized.TestCase):
    @parameterized.named_parameters((name, *case) for name, case in SPELLINGS.items())
    def test_what_is_found_and_that_it_means_the_same(self, fn, expected):
        self.assertEqual(formulas(fn, X), expected)

        def both(fn):
            y, pull = jax.vjp(fn, X)
            return y, pull(jnp.arange(1, y.size + 1, dtype=y.dtype).reshape(y.shape) / y.size)

        ours, theirs = programs.run(lambda: (both(ops.stabilize(fn)), both(fn)))
        programs.assert_close(ours, theirs, 2e-3 if ours[0].dtype == "f2" else 1e-5)

    def test_a_constant_must_be_the_right_number_in_the_dtype(self):
        def fn(x):
            return jnp.sin(3.1415927 * x)

        self.assertEqual(formulas(fn, X), ["sinpi"])
        with jax.enable_x64(True):
            self.assertEqual(formulas(fn, np.float64(X)), [])

    def test_complex_and_integer_formulas_stay(self):
        self.assertEqual(formulas(lambda z: log(exp(z)), X.astype("c8")), [])
        np.testing.assert_array_equal(ops.stabilize(lambda n: 1 - n * n)(np.int32([3])), [-8])

    def test_substitute_keeps_formulas(self):
        self.assertEqual(ops.substitute(softplus)(100.0), np.inf)
        self.assertEqual(ops.stabilize(softplus)(100.0), 100)

    def test_only(self):
        def fn(x):
            return softplus(x) + jax.nn.gelu(x, False) + jax.nn.log_softmax(x)

        self.assertEqual(formulas(fn, X, only=["gelu", "log1p"]), ["gelu_erf", "log1p"])
        self.assertEqual(
            programs.ours(ops.stabilize(fn, only="softplus"), X), {"softplus:high_precision"}
        )
        report = ops.substitutions(ops.stabilize(fn, only=["log_softmax"]), X)
        self.assertEqual(report.left["softplus"], {"not named in `only`": 1})
        with self.assertRaisesRegex(ValueError, "unknown operator 'softmax'.*log_softmax"):
            ops.stabilize(fn, only=["softmax"])

    def test_a_mode_that_an_operator_lacks(self):
        fn = ops.stabilize(lambda x: log(jnp.cosh(x)), mode="correctly_rounded")
        report = ops.substitutions(fn, X)
        self.assertEqual(report.left, {"log_cosh": {"not offered in 'correctly_rounded'": 1}})
        self.assertEqual(report.replaced, {"cosh": 1, "log": 1})

    @parameterized.parameters(
        jax.jit,
        jax.grad,
        lambda f: jax.jit(jax.value_and_grad(jax.jit(f))),
        lambda f: lambda x: jax.vmap(f)(jnp.stack([x, x])),
        ops.reproducible,
    )
    def test_the_report_sees_a_wrapper_through_any_transformation(self, outside):
        def fn(x):
            return (softplus(x) + jnp.tanh(x) + log(exp(x))).sum()

        wrapped = ops.stabilize(fn, only=["softplus", "log"])
        expected = ops.substitutions(wrapped, X)
        self.assertEqual(expected.replaced, {"log": 1, "softplus": 1})
        self.assertEqual(expected.left, {"tanh": {"not named in `only`": 1}})
        for _ in range(2):  # The second time, it has been traced before.
            self.assertEqual(ops.substitutions(outside(wrapped), X).sites, expected.sites)

    def test_the_report_of_one_wrapper_inside_another(self):
        inner = ops.stabilize(lambda x: softplus(x) + jnp.tanh(x), only="softplus")
        report = ops.substitutions(ops.substitute(inner), X)
        self.assertEqual((report.replaced, report.left), ({"softplus": 1, "tanh": 1}, {}))

    def test_the_report_gives_the_formula_and_its_line(self):
        line = inspect.getsourcelines(softplus)[1] + 1
        report = ops.substitutions(ops.stabilize(softplus), X)
        self.assertEqual(report.replaced, {"softplus": 1})
        self.assertEndsWith(str(report), f"replaces log(1 + exp(x))  (test_stabilize.py:{line})")


class NumberTest(parameterized.TestCase):
    def test_the_cross_entropy_has_its_slope_at_zero(self):
        def loss(x, label):
            return jnp.maximum(x, 0) - x * label + jnp.log1p(exp(-abs(x)))

        stable = ops.stabilize(loss)
        self.assertEqual((jax.grad(stable)(0.0, 1.0), jax.hessian(stable)(0.0, 1.0)), (-0.5, 0.25))

    def test_gelu_has_its_tail(self):
        for x in np.float32([-6]), jnp.bfloat16([-3]):
            np.testing.assert_array_equal(ops.stabilize(jax.nn.gelu)(x), ops.gelu(x))

    @parameterized.parameters(jax.nn.log_softmax, special.logsumexp)
    def test_infinities_are_as_in_jax(self, fn):
        rows = np.float32([[-np.inf, 0, 1], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1]])

        def both(fn):
            return fn(rows), jax.grad(lambda x: fn(x).reshape(4, -1)[:, -1].sum())(rows)

        (y, slope), (wanted, wanted_slope) = both(ops.stabilize(jax.vmap(fn))), both(jax.vmap(fn))
        for got, expected, kept in (
            (y, wanted, ~np.isnan(wanted)),
            (slope, wanted_slope, np.isfinite(wanted_slope)),
        ):
            np.testing.assert_allclose(got[kept], expected[kept], rtol=1e-6)
        self.assertTrue(np.isnan(y[3]).all())
        self.assertEqual(ops.stabilize(special.logsumexp)(np.float32([])), -np.inf)

    def test_the_slope_of_a_top_class_among_many(self):
        x = np.float32(np.linspace(0, 1e-3, 100_000))
        slope = jax.grad(lambda x: ops.stabilize(jax.nn.log_softmax)(x)[0])(x)
        np.testing.assert_allclose(slope[1:], -reference.softmax(np.float64(x))[1:], rtol=1e-6)

    @parameterized.parameters(
        (lambda x: -log(1 - sigmoid(x)), 15.72, 1),
        (lambda x: -log(1 - jnp.clip(sigmoid(x), 0.1, 2)), 15.72, 1),
        (lambda x: log(1 - jnp.tanh(x) ** 2), -7.49, 2),
        (lambda x: log(1 - jnp.tanh(x) ** 2), 7.49, -2),
    )
    def test_a_gradient_that_cancels_a_rounding_error_still_does(self, fn, x, slope):
        for gradient in ops.stabilize(jax.grad(fn)), jax.grad(ops.stabilize(fn)):
            self.assertAlmostEqual(gradient(np.float32(x)), slope, delta=1e-5)

    def test_a_formula_that_corrects_its_own_rounding_stays(self):
        def corrected(x):
            return log(1 + x) * x / ((1 + x) - 1)

        self.assertEqual(formulas(corrected, X), [])

    def test_two_sums_of_one_number_are_two_sums(self):
        def fn(s):
            return jnp.full(3, s).sum() + log(1 + jnp.full(100, s).sum())

        programs.assert_close(ops.stabilize(fn)(np.float32(2)), 6 + np.log(201))

    @parameterized.parameters(
        lambda x: (jnp.minimum((4 * x) ** 2, 1), log(1 + x**2))[1],
        lambda x: (log(1 + (4 * x) ** 2 / 16), log(1 + x**2))[1],
    )
    def test_an_operand_is_not_made_from_a_copy_that_overflows(self, fn):
        self.assertEqual(ops.stabilize(fn)(np.float16(100)), np.float16(np.log(10001)))

    @parameterized.parameters((0.0, -0.0), (np.nan, -np.nan), (np.zeros(2), np.array([0.0, -0.0])))
    def test_constants_that_differ_only_in_sign(self, first, second):
        def fn(x):
            u, v = (jnp.copysign(x, np.float32(c)) for c in (first, second))
            return log(1 + v)[1], (u * sigmoid(v))[1]

        programs.assert_close(ops.stabilize(fn)(np.float32([0.5] * 2)), (np.log(0.5), 0.1887703))

    @parameterized.parameters(
        (lambda x: (1 - exp(-x) ** 8) / (1 - exp(-x)), 1e-7, 8),
        (lambda x: log(jnp.cos(x)) / (1 - jnp.cos(x)), 4e-4, -1),
        (lambda x: exp(log(1 - exp(-x) ** 8) - log(1 - exp(-x))), 1e-7, 8),
        (lambda x: jax.checkpoint(lambda y: 1 - y**8)(exp(-x)) * (1 - exp(-x)) ** -1, 1e-7, 8),
        (lambda x: jnp.sin(np.pi * x) / jnp.tan(np.pi * x), 3.0000002, -1),
        (lambda x: (1 + x) ** (2 / x) * (1 / (1 + x)) ** (2 / x), 1e-9, 1),
    )
    def test_two_errors_that_cancel_still_do(self, fn, x, expected):
        programs.assert_close(ops.stabilize(fn)(np.float32(x)), expected, 1e-5)
        self.assertIn("cancels", str(ops.substitutions(ops.stabilize(fn), np.float32(x))))

    @parameterized.parameters(
        lambda p, y: y * log(p + 1e-7) + (1 - y) * log(1 - p),
        lambda p, y: log(p * y + (1 - p) * (1 - y)),
        lambda p, y: log(1 - p) * (p - y),
        lambda p, y: log((1 - p) / (2 - p)),
    )
    def test_a_shared_step_whose_errors_cannot_cancel_keeps_its_cure(self, fn):
        got = ops.stabilize(lambda x, y: fn(sigmoid(x), y))(np.float32(20), np.float32(0))
        programs.assert_close(got, -20)

    def test_an_infinite_slope_stays_infinite(self):
        slopes = jax.vmap(jax.grad(ops.stabilize(lambda x: log(1 - x**2))))(np.float32([1, -1]))
        np.testing.assert_array_equal(slopes, [-np.inf, np.inf])

    def test_a_large_numerator_outlasts_its_sigmoid(self):
        y = ops.stabilize(lambda x: 1e30 / (1 + exp(-x)))(np.float32(-88))
        np.testing.assert_allclose(y, 1e30 * np.exp(-88), rtol=3e-7)

    @parameterized.parameters(
        (lambda x: 2 * (exp(x) / (1 + exp(x))), 2), (lambda x: exp(x) / (0.125 * (1 + exp(x))), 8)
    )
    def test_a_numerator_is_not_scaled_until_it_overflows(self, fn, expected):
        self.assertEqual(ops.stabilize(fn)(np.float32(88.5)), expected)

    def test_a_step_that_overflows_is_gone(self):
        with jax.debug_infs(True):
            self.assertEqual(jax.grad(ops.stabilize(softplus))(np.float32(200)), 1)


def mixture(x):
    return softplus(x) * jax.nn.gelu(x) + jax.nn.log_softmax(x) + jnp.logaddexp(x, 1)


class TransformationTest(parameterized.TestCase):
    FOUND = ("gelu", "log_softmax", "logaddexp", "softplus")

    def test_types_stay(self):
        for x in 0.5, np.float16(0.5), jnp.zeros((0, 3)), jnp.ones(2, jnp.float8_e4m3fn):
            types = (jax.make_jaxpr(fn)(x).out_avals for fn in (softplus, ops.stabilize(softplus)))
            self.assertEqual(*types)

    def test_a_block_of_x64(self):
        def fn(x):
            with jax.enable_x64(True):
                return (softplus(x.astype("f8")) * 1e300).astype("f4")

        np.testing.assert_allclose(ops.stabilize(fn)(np.float32(-700)), np.exp(-700) * 1e300, 1e-7)

    def test_symbolic_shapes(self):
        shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b"), np.float32)
        self.assertSequenceEqual(formulas(mixture, shape), self.FOUND)
        exported = jax.export.export(jax.jit(ops.stabilize(mixture)))(shape)
        programs.assert_close(exported.call(X), mixture(X))

    def test_sharding(self):
        mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Explicit,))
        rows = np.resize(X, (4, 3))
        x, expected = jax.device_put(rows, NamedSharding(mesh, P("i"))), mixture(rows)
        with jax.set_mesh(mesh):
            for fn in mixture, jax.shard_map(mixture, in_specs=P("i"), out_specs=P("i")):
                self.assertSequenceEqual(formulas(fn, x), self.FOUND)
                y = ops.stabilize(fn)(x)
                self.assertTrue(y.sharding.is_equivalent_to(x.sharding, 2))
                programs.assert_close(y, expected)

    def test_second_derivatives_through_a_scan(self):
        def hessian(fn):
            return jax.hessian(lambda x: (lax.map(fn, x) ** 2).sum())

        found = programs.run(
            lambda x: [hessian(f)(x) for f in (ops.stabilize(mixture), mixture)], X
        )
        programs.assert_close(*found, 1e-4)

    @parameterized.parameters(
        lambda d: softplus(d).sum(1),
        lambda d: log(exp(-d * d).sum(1)),
        lambda d: log(exp(-d * d).sum()),
        lambda d: jax.nn.gelu(d).max(0),
    )
    def test_pairwise_terms_are_not_stored(self, fn):
        wrapped = ops.stabilize(lambda x: fn(x[:, None] - x[None]))
        program = support.compile_program(wrapped, support.shaped(100_001))
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 2**28)


if __name__ == "__main__":
    absltest.main()
