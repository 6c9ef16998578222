"""Our operators under Pallas, `checkify`, `sparsify` and `jet`."""

import importlib.util
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify, jet, sparse
from jax.experimental import pallas as pl

import jax_ascend_ops as ops
from tests import programs, support
from tests.programs import X

BLOCK = support.shaped(8, 128)


def in_pallas(fn, **options):
    def kernel(x, y):
        y[...] = support.first(fn(x[...]))

    return lambda x: pl.pallas_call(kernel, support.shaped(*x.shape, dtype=x.dtype), **options)(x)


def module_of(rule):
    return getattr(rule, "func", rule).__module__


class PallasTest(parameterized.TestCase):
    @absltest.skipUnless(importlib.util.find_spec("jax.pallas"), "this jax has only the old name")
    def test_it_is_noticed_under_its_new_name_alone(self):
        with mock.patch.dict(sys.modules):
            del sys.modules["jax.experimental.pallas"]
            text = support.exported_text(in_pallas(lambda x: ops.cos(x)), "tpu", BLOCK)
        self.assertIn("tpu_custom_call", text)

    @parameterized.parameters(*support.MODES)
    def test_interpret_mode_keeps_the_bound(self, mode):
        fn = in_pallas(support.operator("cos", mode), interpret=True)
        support.assert_within_bound(fn, "cos", mode, support.float32_inputs()[::50])

    def test_every_operator_lowers_for_a_tpu(self):
        def fn(x):
            operators = support.OPERATORS.items()
            return sum(support.first(support.operator(n)(*[x] * op.arity)) for n, op in operators)

        jax.eval_shape(fn, BLOCK)  # A trace made outside must not be reused.
        self.assertIn("tpu_custom_call", support.exported_text(in_pallas(fn), "tpu", BLOCK))

    def test_a_grid_a_loop_and_a_derivative(self):
        def fn(x):
            slope = jax.grad(lambda y: ops.cos(y, mode="high_performance").sum())
            return lax.fori_loop(0, 2, lambda _, y: slope(y), x)

        block = pl.BlockSpec((8, 128), lambda i: (i, 0))
        options = {"grid": (2,), "in_specs": [block], "out_specs": block}
        x = np.resize(X, (16, 128))
        got = programs.run(in_pallas(fn, interpret=True, **options), x)
        programs.assert_close(got, np.sin(np.sin(x)))
        self.assertIn("tpu_custom_call", support.exported_text(in_pallas(fn, **options), "tpu", x))

    def test_substitute_leaves_a_kernel_alone(self):
        report = ops.substitutions(in_pallas(jnp.cos, interpret=True), BLOCK)
        self.assertEqual(report.left, {"cos": {"inside `pallas_call`": 1}})


class CheckifyTest(parameterized.TestCase):
    @parameterized.parameters(
        (ops.cos, np.inf),
        (ops.acos, 2),
        (jax.jit(ops.sincos), np.inf),
        (jax.grad(ops.sin), np.inf),
        (ops.substitute(jnp.arcsin), 2),
    )
    def test_sees_our_nan(self, fn, bad):
        checked = jax.jit(checkify.checkify(fn, checkify.nan_checks))
        self.assertIn("nan generated", checked(np.float32(bad))[0].get())
        self.assertIsNone(checked(np.float32(0.5))[0].get())

    def test_an_overflow_is_no_nan(self):
        error, _ = checkify.checkify(ops.cosh, checkify.float_checks)(np.float32([89, 100]))
        self.assertIsNone(error.get())

    def test_costs_nothing_otherwise(self):
        self.assertNotIn("stablehlo.add", jax.jit(ops.square).lower(X).as_text())


class SparseTest(parameterized.TestCase):
    DENSE = np.float32([[0, 0.5, 0], [-0.25, 0, 0.75]])

    MATRIX = (np.float32([0.5, -0.25, 0.75]), np.int32([[0, 1], [1, 0], [1, 2]]))

    def matrix(self):
        return sparse.BCOO(self.MATRIX, shape=self.DENSE.shape, unique_indices=True)

    @parameterized.parameters(*support.ALL)
    def test_takes_what_preserves_zero(self, name):
        fn = sparse.sparsify(support.operator(name))
        if support.OPERATORS[name].parts or programs.exact(name, 0.0) != 0:
            with self.assertRaisesRegex(NotImplementedError, f"{name} does not.*todense"):
                jax.eval_shape(fn, self.matrix())
        else:
            self.assertEqual(programs.ours(fn, self.matrix()), {f"{name}:high_precision"})
            self.assertEqual(jax.eval_shape(fn, self.matrix()).nse, 3)

    def test_two_operands_are_refused(self):
        with self.assertRaises(NotImplementedError):
            jax.eval_shape(sparse.sparsify(lambda m: ops.atan2(m, m)), self.matrix())

    def test_others_keep_the_rules_of_jax(self):
        fn = sparse.sparsify(jax.jit(lambda m: jnp.sin(m)))
        self.assertIn("jit", programs.census(fn, self.matrix()))
        with self.assertRaisesRegex(NotImplementedError, "sparse rule for jit"):
            jax.eval_shape(lambda m: fn(sparse.BCSR.from_bcoo(m)), self.matrix())

    @parameterized.parameters(False, True)
    def test_duplicates_are_summed_first(self, use_tracer):
        matrix = sparse.BCOO((jnp.float32([1, 2, 4]), jnp.int32([[0], [0], [2]])), shape=(3,))
        fn = sparse.sparsify(ops.sin, use_tracer=use_tracer)
        programs.assert_close(programs.run(lambda m: fn(m).todense(), matrix), np.sin([3, 0, 4]))

    def test_duplicates_are_summed_in_a_jit_that_was_traced_before(self):
        matrix = sparse.BCOO((jnp.float32([1, 2, 4]), jnp.int32([[0], [0], [2]])), shape=(3,))
        fn = jax.jit(lambda x: ops.sin(x))
        fn(jnp.zeros(3))
        programs.assert_close(sparse.sparsify(fn)(matrix).todense(), np.sin([3, 0, 4]))

    def test_we_add_rules_only_for_our_own_primitives(self):
        ops.sin(X)
        for rules in sparse.transform.sparse_rules_bcoo, sparse.transform.sparse_rules_bcsr:
            ours = [p.name for p, rule in rules.items() if "jax_ascend_ops" in module_of(rule)]
            self.assertContainsSubset(["ascend_kernel"], ours)
            self.assertEmpty([name for name in ours if not name.startswith("ascend_")])

    def test_bcsr(self):
        def fn(matrix):
            return sparse.sparsify(ops.tanh)(sparse.BCSR.from_bcoo(matrix)).todense()

        programs.assert_close(programs.run(fn, self.matrix()), np.tanh(self.DENSE))

    def test_a_gradient(self):
        fn = sparse.sparsify(lambda a, m: ops.sin(m * a).sum())
        got = programs.run(jax.grad(fn), 2.0, self.matrix())
        programs.assert_close(got, np.sum(self.DENSE * np.cos(2 * self.DENSE)))


class JetTest(parameterized.TestCase):
    def test_taylor_series(self):
        def series(name, points):
            def fn(*xs):
                return support.first(support.operator(name)(*xs))

            # One order more for two operands, whose second derivatives test bits.
            terms = [*np.float32([0.5, -0.25, 0.125])][: len(points) + 1]
            return jet.jet(fn, points, [terms] * len(points))[1]

        points = {name: [x[0] for x in programs.operands(name)] for name in support.OPERATORS}
        got = programs.run(lambda points: {n: series(n, xs) for n, xs in points.items()}, points)
        t = np.linspace(-0.005, 0.005, 9)
        for name, xs in points.items():
            values = programs.exact(name, *(float(x) + t / 2 - t**2 / 8 + t**3 / 48 for x in xs))
            curve = np.polynomial.Polynomial.fit(t, values, 8)
            expected = [curve.deriv(n)(0) for n in range(1, len(xs) + 2)]
            np.testing.assert_allclose(got[name], expected, 2e-5, 2e-6, err_msg=name)

    def test_a_slope_that_has_a_rule_of_its_own(self):
        """Γ′(1) and Γ″(1), whose float16 slope is a `custom_jvp` function."""
        _, got = jet.jet(ops.gamma, [np.float16(1)], [[np.float16(1), np.float16(0)]])
        np.testing.assert_allclose(got, [-np.euler_gamma, np.euler_gamma**2 + np.pi**2 / 6], 4e-3)

    def test_a_high_order_through_jit_and_substitute(self):
        fn, series = ops.substitute(lambda x: jnp.sin(x)), [np.ones_like(X)] + [0 * X] * 7
        _, got = programs.run(lambda x: jet.jet(fn, [x], [series]), X)
        programs.assert_close(got, [np.sin(X + n * np.pi / 2) for n in range(1, 9)], 1e-4)

    def test_an_earlier_trace_names_the_way_round(self):
        fn = jax.jit(lambda x: ops.sin(x))
        fn(X)
        with self.assertRaisesRegex(NotImplementedError, "custom_jvp.*disable_jit"):
            jet.jet(fn, [X], [[X]])
        with jax.disable_jit():
            programs.assert_close(jet.jet(fn, [X], [[X]])[1], [X * np.cos(X)])


if __name__ == "__main__":
    absltest.main()
