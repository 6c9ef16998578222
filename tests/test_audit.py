"""`audit` finds each kind of fault at its line, and nothing in a sound program."""

import contextlib
import inspect
import io
import pickle

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import io_callback, pallas

import jax_ascend_ops as ops
from benchmarks import planted, programs
from tests import libraries

RNG = np.random.default_rng(0)
WIDE = np.linspace(-110, 110, 45, dtype=np.float32) + np.float32(0.37)
SMALL = np.float32([0.731, 3.3e-3, 1.7e-5])


def normal(*shape, dtype="float32"):
    return RNG.normal(size=shape).astype(jnp.dtype(dtype))


def overflow(x):
    e = jnp.exp(x)  # Here.
    y = jnp.log(1 + e)
    return 2 * jnp.maximum(y, 1) + 1


def underflow(x):
    e = jnp.exp(-x * x)  # Here.
    return jnp.log(3 * e)


def cancellation(x):
    c = jnp.cos(x)
    y = 1 - c  # Here.
    return jnp.sqrt(y) * 3


def variance(x):
    square = jnp.mean(x * x)
    return square - jnp.mean(x) ** 2  # Here.


def phase(t):
    angle = 1234.567 * t
    return jnp.sin(angle)  # Here.


def masked_root(x):
    return jnp.where(x > 0, jnp.sqrt(x), 0).sum()  # Here.


def saturated(x):
    return -jnp.log(1 - jax.nn.sigmoid(x))  # Here.


def gelu(x):
    return jax.nn.gelu(x)  # Here.


def log_softmax(x):
    return jax.nn.log_softmax(x)  # Here.


def half_precision_norm(x):
    squares = x * x  # Here.
    return jnp.sqrt(squares.sum())


def zeta(x):
    return lax.igammac(x, x + 1)  # Here.


def running_total(x):
    return lax.scan(lambda total, term: (total + term, None), x[0] * 0, x)[0]  # Here.


def guarded(x):
    e = jnp.exp(x)  # Here.
    return jnp.nan_to_num(e / (1 + e))


def likelihood(p):
    return jnp.log(jnp.prod(p))  # Here.


def distances(a):
    squares = (a * a).sum(1)
    return jnp.sqrt(jnp.maximum(squares[:, None] + squares[None] - 2 * a @ a.T, 0))  # Here.


def position(x):
    powers = jnp.exp(x)  # Here.
    return jnp.argmax(powers)


def logarithm(x):
    return jnp.log(x) * 2  # Here.


def tie(x):
    return jnp.argmax(jax.nn.sigmoid(x))  # Here.


def roots(x):
    return jnp.sqrt(x + 1) - jnp.sqrt(x)  # Here.


def root_of_a_power(x):
    a = jnp.exp(x)  # Here.
    return jnp.sqrt(a - 1)


def one_pass(x):
    mean = x.mean(-1, keepdims=True)
    spread = (x * x).mean(-1, keepdims=True) - mean * mean  # Here.
    return (x - mean) * lax.rsqrt(spread + 1e-5)


def digamma(x):
    return lax.digamma(x).sum()  # Here.


def euler(start):
    term, solver = diffrax.ODETerm(lambda t, y, _: 1.0), diffrax.Euler()
    return diffrax.diffeqsolve(term, solver, 0, 1, 2**-12, start).ys  # Here.


def ticks(step):
    def tick(state):
        return state[0] + step, state[1] + 1  # Here.

    return lax.while_loop(lambda state: state[0] < 2, tick, (1.0, 0))[1]


def kernel_matrix(x):
    gram = jnp.exp(-((x[:, None] - x) ** 2) / 4096)
    return jnp.linalg.cholesky(gram)  # Here.


def line_of(fn):
    lines, first = inspect.getsourcelines(fn)
    return first + next(i for i, line in enumerate(lines) if line.endswith("# Here.\n"))


def repeated(fn):
    def loop(x):
        return lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, fn(x)), (0, x))[1]

    return loop


def same(fn):
    return fn


FAULTS = {
    "overflow": (overflow, same, WIDE, "overflow", True),
    "underflow": (underflow, same, np.float32([1.1, 12.3]), "underflow", False),
    "cancellation": (cancellation, same, SMALL, "cancellation", True),
    "variance": (variance, same, normal(500) + 3000, "cancellation", True),
    "phase": (phase, same, np.linspace(0, 1000, 99, dtype="f4"), "rounded phase", False),
    "nan": (masked_root, jax.grad, np.float32([-1, 2]), "NaN", True),
    "pole": (saturated, same, np.float32([1.3, 20.1]), "cancellation", True),
    "beyond_float64": (saturated, same, np.float32([1.3, 50.1]), "cancellation", True),
    "gelu": (gelu, same, np.float32([-6, 1]), "cancellation", True),
    "bfloat16_gelu": (gelu, same, jnp.bfloat16([-3.1, -3.3, 1]), "cancellation", True),
    "log_softmax": (log_softmax, same, np.float32([16.94, 0]), "cancellation", True),
    "float16": (half_precision_norm, same, np.float16([300, 400]), "overflow", True),
    "function": (zeta, same, np.float32([30000.0]), "inaccurate function", False),
    "sum": (running_total, same, jnp.full(2000, 0.25, "bfloat16"), "accumulated rounding", False),
    "guarded": (guarded, same, np.float32([100, 1.1]), "overflow", True),
    "clipped": (overflow, lambda f: lambda x: jnp.clip(f(x), 0, 1000), WIDE[-3:], "overflow", True),
    "long_product": (likelihood, same, np.full(400, 0.1, "f4"), "underflow", False),
    "diagonal": (distances, same, normal(30, 16) * 100, "cancellation", False),
    "argmax": (position, same, np.float32([100, 200]), "overflow", False),
    "tie": (tie, same, np.float32([20, 30]), "cancellation", False),
    "absorbed": (roots, same, np.float32([1e17]), "cancellation", True),
    "still_infinite": (root_of_a_power, same, np.float32([100]), "overflow", False),
    "bfloat16_variance": (
        one_pass,
        same,
        normal(64, 256, dtype="bfloat16") + 8,
        "cancellation",
        True,
    ),
    "wrong_in_float64": (digamma, jax.grad, np.float32([-17.5]), "inaccurate function", True),
    "diffrax": (euler, same, np.float32(4096), "accumulated rounding", False),
    "trip_count": (ticks, same, np.float32(1.7e-6), "accumulated rounding", False),
    "factorisation": (kernel_matrix, same, np.float32([0, 1, 2, 3]), "accumulated rounding", False),
    "stabilized": (underflow, ops.stabilize, np.float32([12.3]), "underflow", False),
    "reproducible": (overflow, ops.reproducible, WIDE[-3:], "overflow", True),
    "among_nans": (
        cancellation,
        same,
        np.float32([np.nan] * 9999 + [3.3e-3]),
        "cancellation",
        True,
    ),
    "wide": (logarithm, lambda f: ops.stabilize(f, wide=True), np.float32([-1]), "NaN", False),
    "beside_bfloat16": (
        cancellation,
        lambda f: lambda x: (x.astype("bfloat16") * 3, f(x)),
        SMALL[:2],
        "cancellation",
        True,
    ),
    "small_row": (
        cancellation,
        lambda f: lambda x: jnp.zeros((4, 2)).at[1:].add(f(x)[:, None] @ jnp.ones((1, 2))),
        SMALL,
        "cancellation",
        True,
    ),
    "in_a_jit": (overflow, lambda f: jax.jit(jax.checkpoint(f)), WIDE, "overflow", True),
    "in_a_scan": (cancellation, lambda f: lambda x: lax.map(f, x), SMALL, "cancellation", True),
    "in_a_while": (overflow, repeated, WIDE, "overflow", True),
    "in_a_branch": (
        overflow,
        lambda f: lambda x: lax.cond(x[0] < 0, f, abs, x),
        WIDE,
        "overflow",
        True,
    ),
    "in_a_gradient": (overflow, lambda f: jax.vmap(jax.grad(f)), WIDE[20:], "overflow", True),
    "before_a_product": (
        overflow,
        lambda f: lambda x: f(x) @ jnp.ones((45, 2)),
        WIDE,
        "overflow",
        True,
    ),
}


def network(weights, x):
    for w in weights:
        x = jax.nn.standardize(jnp.tanh(x @ w) + x)
    return x


def adam(weights, x):
    optimizer, wide = optax.adam(1e-3), jax.tree.map(jnp.float32, weights)
    slopes = jax.grad(lambda w: jax.nn.relu(network(w, x)).astype("f4").var())(weights)
    return optimizer.update(jax.tree.map(jnp.float32, slopes), optimizer.init(wide))


def sound_programs():
    def layers(dtype):
        return [normal(32, 32, dtype=dtype) / 6 for _ in range(3)], normal(200, 32, dtype=dtype)

    def drawn(key):
        return jax.random.normal(key, (300, 40)) @ jax.random.normal(key, (40, 300))

    yield "products", lambda a, b: a @ b - a[:, :1], normal(300, 64), normal(64, 300)
    yield "network", network, *layers("float32")
    yield "bfloat16_network", network, *layers("bfloat16")
    yield "gradient", jax.grad(lambda *xs: network(*xs)[:, 0].var()), *layers("float32")
    yield "sines", lambda x: jnp.sin(30 * x) + jnp.cos(x), normal(50_000)
    yield "drawn", drawn, jax.random.key(0)
    yield "masked_nan", lambda x: jnp.where(x > 0, jnp.log(x), 0), WIDE
    yield "swallowed_overflow", lambda x: 1 + 1 / (1 + jnp.exp(x)), WIDE
    yield "swallowed_cancellation", lambda x: 2 + (1 - jnp.cos(x)), SMALL
    yield "mask_of_infinities", lambda x: jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf)), normal(9)
    yield "a_true_overflow", jnp.exp, WIDE
    yield "an_overflow_of_float64", jnp.exp, WIDE * 10
    yield "a_pole", lambda x: jnp.log(1 - x), np.float32([1, 0.25])
    yield "a_right_guard", lambda x: jnp.where(jnp.isinf(y := jnp.log1p(jnp.exp(x))), x, y), WIDE
    yield "a_nan_that_was_given", lambda x: x * x + 1, np.float32([np.nan, 1])
    yield "an_exact_zero", lambda x: (x - x.mean()).sum(), normal(1000)
    yield "stabilized", ops.stabilize(overflow), WIDE
    yield "complex", lambda x: jnp.fft.fft(x) * 1j, normal(256)
    yield "integers", lambda n: n * n, np.arange(3)
    yield "indexing", lambda x: jnp.sort(x.at[jnp.array([1, 1])].add(x[0]))[::2].cumsum(), normal(9)
    yield "exact_zeros", lambda x: (jnp.exp(x) - 1, (x + 1) - 3), np.float32([0, 2])
    yield "a_tie", lambda n: jnp.floor(n * 0.7), np.arange(99, dtype="f4")
    yield "solved", lambda a: jnp.linalg.solve(a @ a.T + jnp.eye(20), a), normal(20, 20)
    yield "eigenvalues", lambda a: jnp.linalg.eigvalsh(a + a.T), normal(20, 20)
    yield "classes", lambda *xs: network(*xs).argmax(1), *layers("bfloat16")
    yield "stored_in_16_bits", lambda w: jnp.exp(w) - 2.697, np.full((16, 16), 127 / 128, "f4")
    yield "adam", adam, *layers("bfloat16")
    yield "empty", lambda x: jnp.exp(x) - 1, normal(0, 3)
    yield "transformer", *(lambda fn, arguments: (fn, *arguments))(*programs.transformer(0.25))


class AuditTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))

    @parameterized.named_parameters((name, *case) for name, case in FAULTS.items())
    def test_one_cause_is_found(self, fn, around, x, kind, cured):
        report = ops.audit(around(fn), x)
        found = [(f.file, f.line, f.kind, f.cured) for f in report.findings]
        self.assertEqual(found, [(__file__, line_of(fn), kind, cured)], str(report))

    @parameterized.named_parameters(*sound_programs())
    def test_a_sound_program_has_no_findings(self, fn, *arguments):
        ops.audit(fn, *arguments).assert_sound()

    def test_two_causes_in_one_result_among_many_steps(self):
        def fn(x, small):
            for _ in range(16):
                x = x * 1.0001 + 0.01
            return cancellation(small).sum() * 1e4, (
                overflow(x).sum() + 1e9 * variance(small + 100)
            )

        findings = ops.audit(fn, WIDE, SMALL[1:]).findings
        expected = [(line_of(f), f is cancellation) for f in (overflow, variance, cancellation)]
        self.assertCountEqual([(f.line, f.cured) for f in findings], expected)
        self.assertEqual(
            [f.error for f in findings], sorted((f.error for f in findings), reverse=True)
        )

    def test_the_error_and_the_example_are_true(self):
        report = ops.audit(cancellation, SMALL[:2])
        x = np.float64(SMALL[1])
        error = abs(cancellation(SMALL[1]) / np.float32(3 * np.sqrt(2) * np.sin(x / 2)) - 1)
        ((finding,), (result,)) = report.findings, report.results
        self.assertEqual(finding.example, (x,))
        np.testing.assert_allclose([finding.error, result.before], error, rtol=1e-2)
        self.assertLess(result.after, 2e-7)
        with self.assertRaisesRegex(AssertionError, r"(?s)y = 1 - c .*ops.stabilize"):
            report.assert_sound()

    def test_it_says_what_it_cannot_judge(self):
        def fn(x):
            return jax.pure_callback(np.exp, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

        report = ops.audit(lambda x: (fn(x), x * x), SMALL)
        self.assertEqual([each.verdict for each in report.results], ["not judged", "sound"])
        with self.assertRaisesRegex(
            AssertionError, "(?s)allow_unjudged.*`pure_callback` at test_a"
        ):
            report.assert_sound()
        report.assert_sound(allow_unjudged=True)
        report = ops.audit(lambda x: (x + 1) - x, np.float32([1e30]))
        self.assertEqual(report.results[0].verdict, "not judged")
        self.assertIn("too short", report.notes[0])

    def test_the_signs_of_a_factorisation_are_no_fault(self):
        a = np.random.default_rng(0).normal(size=(40, 12, 12)).astype("f4")
        report = ops.audit(jnp.linalg.svd, a)
        self.assertEmpty(report.findings)
        self.assertEqual(report.results[1].verdict, "sound")

    def test_on_several_devices_and_in_a_pallas_kernel(self):
        def summed(x):
            return lax.psum(jnp.log(1 + jnp.exp(x)), "a")

        def copy(x, y):
            y[...] = x[...]

        with jax.set_mesh(jax.make_mesh((2,), ("a",))):
            x = jax.device_put(np.float32([1, 100]), jax.P("a"))
            for fn in overflow, jax.shard_map(summed, in_specs=jax.P("a"), out_specs=jax.P()):
                self.assertEqual([f.remedy for f in ops.audit(fn, x).findings], ["stabilize"])
        report = ops.audit(pallas.pallas_call(copy, SMALL, interpret=True), SMALL)
        self.assertEqual(report.results[0].verdict, "not judged")

    def test_a_program_in_float64(self):
        cases = [(roots, 1e17, "wrong"), (roots, 3.3, "sound")]
        cases += [(lambda x: x - jnp.sin(x), 1.1e-7, "not judged")]
        for fn, x, verdict in cases:
            with jax.enable_x64(True):
                self.assertEqual(ops.audit(fn, np.array([x])).results[0].verdict, verdict)

    def test_an_infinity_that_float64_shares(self):
        distributions = libraries.imported("numpyro.distributions")
        report = ops.audit(
            lambda x: distributions.TruncatedNormal(0, 1, low=15, high=16).log_prob(x),
            np.float32(15.1),
        )
        self.assertEqual((report.results[0].verdict, report.findings[0].remedy), ("wrong", None))

    def test_an_ill_conditioned_result_is_excused_and_a_tolerance_is_heeded(self):
        x = np.float32([1.0001, 1.0003])
        self.assertEqual(
            ops.audit(lambda x: jnp.exp(x) - 2.718, x).results[0].verdict, "ill-conditioned"
        )
        x = np.float32([0.02])
        self.assertNotEmpty(ops.audit(cancellation, x).findings)
        ops.audit(cancellation, x, tolerance=1e-3).assert_sound()
        ops.audit(cancellation, 15 * x).assert_sound()
        self.assertNotEmpty(ops.audit(cancellation, 15 * x, tolerance=1e-7).findings)

    def test_the_remedy_is_the_cheapest_that_works(self):
        def advised(fn, x):
            (finding,) = ops.audit(fn, np.float32(x)).findings
            return finding.remedy, finding.advice

        self.assertEqual(
            advised(overflow, [100]), ("stabilize", "Wrap the function in ops.stabilize.")
        )
        self.assertEqual(advised(root_of_a_power, [100])[0], "wide=True")
        self.assertIsNone(advised(lambda x: jnp.log(jnp.exp(x) + jnp.exp(x * x) * x), [100])[0])
        self.assertIn("jax.grad(ops.stabilize(loss))", advised(jax.grad(masked_root), [-1])[1])
        wrapped = jax.grad(ops.stabilize(lambda x: root_of_a_power(x).sum()))
        self.assertRegex(advised(wrapped, [100])[1], r"^Pass wide=True(?!.*stabilize\(loss)")

    def test_a_known_cause_has_advice_of_its_own(self):
        def attention(scores):
            masked = jnp.where(np.tri(4, k=-1), scores, -jnp.inf)
            return (jax.nn.softmax(masked) @ scores + scores) * 2 + scores

        def normalized(x):
            return x * lax.rsqrt((x * x).mean() + 1e-8)

        (finding,) = ops.audit(attention, normal(4, 4)).findings
        self.assertIn("fully masked", finding.advice)
        self.assertEndsWith(finding.detail, f"at test_audit.py:{finding.line - 1}.")
        (finding,) = ops.audit(normalized, np.zeros(3, "f2")).findings
        self.assertIn("is 0 in float16", finding.advice)
        (finding,) = ops.audit(jax.grad(jnp.linalg.norm), np.zeros(3, "f4")).findings
        self.assertIn("slope of a root at 0", finding.advice)

    def test_the_error_with_stabilize_is_true(self):
        x = np.float32([1e-7])
        self.assertLess(ops.audit(lambda x: (1 - jnp.cos(x)) / x**2, x).results[0].after, 3e-7)
        weights, x = [normal(32, 32, dtype="bfloat16") / 6], normal(99, 32, dtype="bfloat16")
        with jax.enable_x64(True):
            exact = np.asarray(network([np.float64(weights[0])], np.float64(x)))
        got = (np.float64(jax.jit(f)(weights, x)) for f in (network, ops.stabilize(network)))
        errors = [np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in got]
        (result,) = pickle.loads(pickle.dumps(ops.audit(network, weights, x))).results
        np.testing.assert_allclose([result.before, result.after], errors, rtol=0.01)

    @parameterized.named_parameters(
        (case.label, case)
        for case in planted.training_steps(2, layers=1, width=64, length=16)
        if case.label in ("Model", "OnePassVariance")  # The benchmark checks every one.
    )
    def test_a_bug_in_a_training_step_is_named_first(self, case):
        report = ops.audit(case.fn, *case.arguments)
        if case.line is None:
            report.assert_sound()
        self.assertEqual(next((f.line for f in report.findings), None), case.line, str(report))

    def test_it_has_no_effects(self):
        def printing(x):
            jax.debug.print("{}", x)
            return x + 1

        with contextlib.redirect_stdout(io.StringIO()) as output:
            ops.audit(lambda x: lax.map(printing, x), SMALL)
            jax.effects_barrier()
        self.assertEqual((output.getvalue(), jax.enable_x64.value), ("", False))
        with self.assertRaisesRegex(ValueError, "would repeat its `io_callback`"):
            ops.audit(lambda x: io_callback(print, None, x), SMALL)

    def test_bad_calls(self):
        with self.assertRaisesRegex(TypeError, "needs arrays that have values"):
            jax.jit(lambda x: ops.audit(overflow, x))(SMALL)
        with self.assertRaisesRegex(TypeError, "audit takes a function"):
            ops.audit(SMALL)
        with self.assertRaisesRegex(ValueError, "jax.Ref"):
            ops.audit(lambda ref: ref[...], jax.new_ref(jnp.zeros(2)))
        with self.assertRaisesRegex(ValueError, "tolerance must be"):
            ops.audit(overflow, SMALL, tolerance="1e-3")


if __name__ == "__main__":
    absltest.main()
