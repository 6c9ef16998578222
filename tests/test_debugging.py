"""JAX's debugging aids and upgrade flags work, and point to the user's line."""

import contextlib
import gc
import io
import linecache
import traceback
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify, pallas

import jax_ascend_ops as ops
from jax_ascend_ops._core import calls
from jax_ascend_ops._programs.ir import kinds
from tests import programs, support
from tests.programs import X
from tests.test_substitute_transformations import NESTS, total


def two_logarithms(m, finish=lambda y: y):
    def fn(x):
        innocent = m.log(x + 5)
        guilty = m.log(x)
        return finish(innocent + guilty)

    return fn


FORMS = {
    "typed": lambda: two_logarithms(ops),
    "jitted": lambda: jax.jit(two_logarithms(ops)),
    "wrapped": lambda: ops.substitute(two_logarithms(jnp)),
    "summed": lambda: jax.jit(ops.substitute(two_logarithms(jnp, jnp.sum))),
    "typed_and_wrapped": lambda: ops.substitute(two_logarithms(ops)),
}


def last_line(python_traceback):
    return [f.line for f in traceback.extract_tb(python_traceback) if f.filename == __file__][-1]


class BlameTest(parameterized.TestCase):
    @parameterized.parameters(*FORMS)
    def test_checkify(self, form):
        error, _ = checkify.checkify(FORMS[form](), checkify.nan_checks)(X)
        where = error.get_exception().traceback_info.as_python_traceback()
        self.assertStartsWith(last_line(where), "guilty")

    @parameterized.parameters(*FORMS)
    def test_debug_nans(self, form):
        try:
            with jax.debug_nans(True), contextlib.redirect_stdout(io.StringIO()):
                FORMS[form]()(X).block_until_ready()
        except FloatingPointError as error:
            self.assertStartsWith(last_line(error.__traceback__), "guilty")
        else:
            self.fail("no NaN was found")

    def test_a_large_finite_result_does_not_trip_debug_infs(self):
        with jax.debug_infs(True):
            self.assertTrue(np.isfinite(jax.vmap(ops.exp)(np.float32([88.5]))).all())


class ReportTest(absltest.TestCase):
    def test_inexact_functions_and_source_lines(self):
        def fn(x):
            first = jax.nn.softplus(x)
            second = jax.nn.softplus(x * 2)
            bessel = lax.bessel_i0e(x) * jax.scipy.special.i0e(x)
            return first, second, bessel, jnp.sqrt(x)

        report = ops.substitutions(fn, X)
        self.assertEqual(report.inexact, {"bessel_i0e": 2})
        lines = [(s.name, linecache.getline(s.file, s.line).split()[0]) for s in report.sites]
        expected = [(name, line) for line in ("first", "second") for name in ("exp", "log1p")]
        self.assertEqual(lines, expected + [("bessel_i0e", "bessel")] * 2)
        self.assertRegex(str(report), r"bessel_i0e +2  inexact.*\(test_debugging.py:\d+\)")

    def test_every_elementwise_primitive_of_jax_is_classified(self):
        def is_elementwise(primitive):
            for count, params in np.ndindex(3, 2):
                with contextlib.suppress(Exception):
                    options = {"accuracy": None} if params else {}
                    y = jax.eval_shape(lambda x: primitive.bind(*[x] * (count + 1), **options), X)  # noqa: B023
                    if y.shape == X.shape:
                        return True
            return False

        found = {p.name for n, p in vars(lax).items() if n.endswith("_p") and is_elementwise(p)}
        self.assertContainsSubset({"rsqrt", "atan2"}, found)
        self.assertEmpty([name for name in found if not kinds.TABLE[name] & kinds.Kind.ELEMENTWISE])


class LeakTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.checking_leaks())
        gc.freeze()  # The checker collects garbage after each trace. It need not see old objects.

    def test_every_operator_and_its_slope(self):
        def fn(x):
            operators = support.OPERATORS.items()
            return sum(support.first(support.operator(n)(*[x] * op.arity)) for n, op in operators)

        self.assertIn("stablehlo", jax.jit(jax.grad(fn)).lower(np.float32(1)).as_text())

    @parameterized.parameters("scan", "custom_vjp")
    def test_wrappers(self, name):
        fn = ops.substitute(total(lambda x: jnp.cos(x) * jnp.sin(x) + NESTS[name](x)))
        expected = jax.grad(fn.__wrapped__)(X)
        programs.assert_close(programs.run(jax.grad(fn), X), expected)

    def test_blocks_and_inline(self):
        fn = ops.inline(lambda x: ops.cos(x, soc=ops.tiling.Soc("small", 2, 256)))
        programs.assert_close(fn(np.resize(X, 40)), np.cos(np.resize(X, 40)))


class UpgradeFlagTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        for name in [name for name in jax.config.values if name.endswith("3") and "rg" not in name]:
            self.addCleanup(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, True)

    @parameterized.parameters("checkpoint", "custom_jvp", "custom_vjp", "softplus")
    def test_substitute_enters(self, name):
        fn = total(lambda x: NESTS.get(name, jax.nn.softplus)(x))
        self.assertEmpty(ops.substitutions(fn, X).left)
        traced = jax.jit(jax.value_and_grad(ops.substitute(fn))).trace(X)
        self.assertNotRegex(traced.lower().as_text(), r"stablehlo.(sine|exponential)|chlo\.")
        programs.assert_close(traced.lower().compile()(X), jax.value_and_grad(fn)(X), 1e-5)

    def test_scan_and_typed_calls(self):
        def fn(x):
            return lax.scan(lambda y, _: (ops.cos(jnp.sin(y)), None), x, length=2)[0]

        self.assertNotIn("stablehlo.sine", jax.jit(ops.substitute(fn)).lower(X).as_text())
        expected = np.cos(np.sin(np.cos(np.sin(X))))
        programs.assert_close([ops.substitute(fn)(X), ops.inline(fn)(X)], [expected] * 2)


class PallasDetectionTest(parameterized.TestCase):
    @parameterized.parameters(*support.OPERATORS)
    def test_a_call_outside_a_kernel_is_traced_once(self, name):
        """Pallas is detected by an error of its own. Without that, each call would compile."""
        self.assertTrue(pallas.pallas_call)  # It is imported, so the detection runs.
        fn, xs = support.operator(name), [np.ones((3, 1, 7), "f4")] * support.OPERATORS[name].arity
        stages, counts = ("jaxpr_trace_duration", "backend_compile_duration"), []
        for _ in range(2):
            with programs.compilations(stages) as seen:
                fn(*xs)
            counts.append(len(seen))
        self.assertGreater(counts[0], 0)
        self.assertEqual(counts[1], 0)
        with mock.patch.object(calls, "_build", side_effect=AssertionError("built again")):
            jax.make_jaxpr(lambda *xs: fn(*xs))(*xs)


if __name__ == "__main__":
    absltest.main()
