"""Derivatives, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import jet

import jax_ascend_ops as ops
from jax_ascend_ops import _contract, testing
from tests import support

SLOPES = {
    "sin": mp.cos,
    "cos": lambda x: -mp.sin(x),
    "tan": lambda x: mp.sec(x) ** 2,
    "sinpi": lambda x: mp.pi * mp.cospi(x),
    "cospi": lambda x: -mp.pi * mp.sinpi(x),
    "asin": lambda x: 1 / mp.sqrt(1 - x * x),
    "acos": lambda x: -1 / mp.sqrt(1 - x * x),
    "atan": lambda x: 1 / (1 + x * x),
    "sinh": mp.cosh,
    "cosh": mp.sinh,
    "tanh": lambda x: mp.sech(x) ** 2,
    "asinh": lambda x: 1 / mp.sqrt(x * x + 1),
    "acosh": lambda x: 1 / mp.sqrt(x * x - 1),
    "atanh": lambda x: 1 / (1 - x * x),
    "square": lambda x: 2 * x,
}


def derivative(fn):
    return lambda x: jax.vjp(fn, x)[1](jnp.ones_like(x))[0]


def forward_derivative(fn):
    return lambda x: jax.jvp(fn, (x,), (jnp.ones_like(x),))[1]


def hard_arguments(name, dtype):
    """Every magnitude, the tails, and both sides of 1, strictly inside the domain."""
    rng, info = np.random.default_rng(0), jnp.finfo(dtype)
    steps = np.ldexp(rng.uniform(1, 2, 100), -rng.integers(1, info.nmant + 1, 100))
    spread = np.ldexp(rng.uniform(1, 1.9, 200), rng.integers(info.minexp, info.maxexp, 200))
    tails = rng.uniform(0, min(info.maxexp * 0.69, 1e3), 200)
    x = np.concatenate([1 - steps, 1 + steps, spread, tails, rng.uniform(0, 3, 300)])
    x = (x * rng.choice([-1, 1], x.size)).astype(dtype)
    low, high = _contract.OPERATORS[name].domain
    return x[(x > low) & (x < high)]


class FirstDerivativeTest(parameterized.TestCase):
    @parameterized.product(name=list(SLOPES), dtype=["float16", "float32", "float64"])
    def test_within_the_bound(self, name, dtype):
        for mode in support.MODES if dtype == "float32" else support.MODES[::2]:
            x = support.covered(name, mode, hard_arguments(name, dtype))
            if name in ("cosh", "sinh", "tanh"):
                x = x[np.abs(x) < 1e4]
            with mp.workprec(200):
                exact = [SLOPES[name](mp.mpf(float(v))) for v in x]
                high = np.array([float(v) for v in exact])
                low = np.array([float(v - float(v)) if abs(v) < 1e308 else 0 for v in exact])
            with jax.enable_x64(dtype == "float64"):
                slope = jax.jit(derivative(support.operator(name, mode)))(x)
            error = testing.ulp_error(slope, (high, low), allow_flush=dtype != "float16")
            self.assertLessEqual(
                error.max(), _contract.derivative_bound(mode), (mode, x[error.argmax()])
            )

    def test_known_values(self):
        self.assertEqual(jax.grad(ops.tanh)(20.0), np.float32(1.6993417e-17))
        for fn, x, slope in [
            (ops.asin, 1.0, np.inf),
            (ops.acos, -1.0, -np.inf),
            (ops.acosh, 1.0, np.inf),
            (ops.atanh, -1.0, np.inf),
            (ops.atanh, 2.0, np.nan),
            (ops.acosh, -2.0, np.nan),
            (ops.atan, np.inf, 0),
            (ops.asinh, -np.inf, 0),
            (ops.tanh, np.inf, 0),
            (ops.trunc, 2.5, 0),
            (ops.trunc, np.inf, 0),
        ]:
            np.testing.assert_array_equal(jax.grad(fn)(x), slope, f"{fn.__name__} at {x}")

    @parameterized.parameters(*support.ALL)
    def test_reverse_mode_saves_one_array_for_each_result(self, name):
        results, pullback = jax.eval_shape(
            lambda x: jax.vjp(support.operator(name), x), support.shaped(64)
        )
        saved = [leaf for leaf in jax.tree.leaves(pullback) if leaf.shape == (64,)]
        self.assertLessEqual(len(saved), len(jax.tree.leaves(results)))

    def test_integers_have_no_derivative(self):
        gradient = jax.grad(lambda n: ops.square(n).astype(float) * ops.cos(n), allow_int=True)(3)
        self.assertEqual(gradient.dtype, jax.dtypes.float0)


class HigherDerivativeTest(parameterized.TestCase):
    @parameterized.parameters(*SLOPES)
    def test_to_third_order_forward_and_reverse(self, name):
        x, fn = support.in_domain(name, 8), support.operator(name)
        second = forward_derivative(derivative(fn))
        for order, got in enumerate(jax.jit(lambda x: (second(x), derivative(second)(x)))(x), 1):
            with mp.workprec(100):
                exact = [float(mp.diff(SLOPES[name], float(v), order)) for v in x]
            np.testing.assert_allclose(got, exact, rtol=3e-6, atol=1e-6)

    @parameterized.parameters(ops.atan, ops.asinh, ops.acosh, ops.tanh)
    def test_the_second_vanishes_at_infinity(self, fn):
        self.assertEqual(jax.grad(jax.grad(fn))(np.inf), 0)

    def test_sincos(self):
        x = support.in_domain("sincos")

        def mixed(x):
            sine, cosine = ops.sincos(x)
            return sine + 2 * cosine

        third = derivative(forward_derivative(derivative(mixed)))(x)
        np.testing.assert_allclose(third, 2 * np.sin(x) - np.cos(x), atol=5e-7)

    @parameterized.parameters(None, "Ascend310P1")
    def test_inside_scan_where_jax_drops_custom_rules(self, soc):
        def twice(x):
            return lax.scan(lambda y, _: (ops.sin(y, soc=soc), None), x, length=2)[0]

        x = support.in_domain("sin", 9000)
        s, c = np.sin(x.astype(float)), np.cos(x.astype(float))
        expected = -np.sin(s) * c * c - np.cos(s) * s
        np.testing.assert_allclose(derivative(derivative(twice))(x), expected, atol=1e-6)

    @parameterized.parameters("sin", "square")
    def test_jet_raises(self, name):
        # Which error depends on how far that version of jet gets.
        with self.assertRaises((KeyError, AttributeError, jax.errors.UnexpectedTracerError)):
            jet.jet(getattr(ops, name), (jnp.float32(1),), ((jnp.float32(1),),))


if __name__ == "__main__":
    absltest.main()
