"""The references against one another and against mpmath, and the inputs that are tried."""

from unittest import mock

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

from jax_ascend_ops import _table
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import catalog, ulp
from jax_ascend_ops._testing.sweeps import inputs
from tests import support

NAMES = [name for name, operator in _table.UNARY.items() if not operator.parts]
IN_MPMATH = {  # Where it has no function of the same name.
    "square": lambda x: x * x,
    "trunc": lambda x: mpmath.mpf(int(x)),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "log_sigmoid": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "silu": lambda x: x * mpmath.sigmoid(x),
    "gelu": lambda x: x * mpmath.sigmoid(mpmath.sqrt(8 / mpmath.pi) * (x + x**3 * 44715 / 10**6)),
    "lgamma": lambda x: mpmath.re(mpmath.loggamma(x)),
    "trigamma": lambda x: (
        mpmath.psi(1, x) if x > 0 else (mpmath.pi / mpmath.sinpi(x)) ** 2 - mpmath.psi(1, 1 - x)
    ),
    "log_cosh": lambda x: mpmath.log1p(2 * mpmath.sinh(x / 2) ** 2),
    "log1mexp": lambda x: mpmath.log(-mpmath.expm1(-x)) if x < 1 else mpmath.log1p(-mpmath.exp(-x)),
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
    "gelu_erf": lambda x: x * mpmath.ncdf(x),
}


def float32_probes():
    """Both ends and a few inner points of every binade, and the delicate places."""
    rng = np.random.default_rng(0)
    fractions = np.hstack([np.tile([0, 1, 2**23 - 1], (256, 1)), rng.integers(0, 2**23, (256, 3))])
    binades = ((np.arange(256)[:, None] << 23) | fractions).astype(np.int32).view(np.float32)
    groups = [binades.ravel(), inputs.hard_cases(np.float32), np.arange(9) / 2]
    groups += [rng.uniform(0, top, 500) for top in (1, 4, 90)]
    x = np.concatenate([ulp.widen(group.astype(np.float32)) for group in groups])
    return np.concatenate([x, -x])


class ReferencesTest(parameterized.TestCase):
    def assert_screen_is_trustworthy(self, screened, exact, error):
        with np.errstate(over="ignore", invalid="ignore"):
            # Any value that overflows float32 will do, and any that it rounds to zero.
            far = (np.abs(exact.high) > 2.0**129) | (np.abs(exact.high) < 2.0**-160)
            np.testing.assert_array_equal(screened[far].astype("f4"), exact.high[far].astype("f4"))
        screened, exact = screened[~far], exact.at(~far)
        np.testing.assert_allclose(screened, exact.high, rtol=error / 4)
        truth = ulp.rounded_to_odd(exact)
        numbers = np.isfinite(truth)
        np.testing.assert_array_equal(np.signbit(screened[numbers]), np.signbit(truth[numbers]))
        # In the lower binade errors only read larger.
        np.testing.assert_array_less(np.frexp(screened)[1], np.frexp(truth)[1] + 1, "wrong binade")

    @parameterized.parameters(NAMES)
    def test_screens_agree_with_mpfr(self, name):
        (reference,) = references.resolve(name)
        x = float32_probes()
        exact, error = (
            references.precise_values(reference, x),
            catalog.FUNCTION_FACTS[name].screen_error,
        )
        self.assert_screen_is_trustworthy(references.screened(reference, x), exact, error)
        if reference.bulk:
            large = (x >= 1) & (x < np.inf)
            with jax.enable_x64(True):
                quick = np.asarray(reference.bulk(jnp.asarray(x[large])))
            np.testing.assert_allclose(quick, exact.high[large], rtol=error / 4)
        for low, high, screen, negative, _ in reference.shortcuts:
            inside = (low <= np.abs(x)) & (np.abs(x) < high) & ((x < 0) | (not negative))
            with self.subTest(low=low, high=high), np.errstate(all="ignore"):
                self.assert_screen_is_trustworthy(screen(x[inside]), exact.at(inside), error)

    @parameterized.parameters(NAMES)
    def test_precise_values_agree_with_mpmath(self, name):
        x = inputs.sample(name, 200)
        x = (
            x[np.abs(x) < 2000] if catalog.FUNCTION_FACTS[name].reach < 1e4 else x
        )  # Both libraries overflow.
        x = x[~support.at_a_pole(name, x)]
        exact = references.precise_values(references.resolve(name)[0], x)
        function = IN_MPMATH.get(name) or getattr(mpmath, name)
        with mpmath.workprec(300):
            for value, high, tail in zip(x.tolist(), exact.high, exact.tail, strict=True):
                true = function(mpmath.mpf(value))
                if np.isinf(high):
                    self.assertEqual(float(true), high)
                elif abs(high) > 1e-290:
                    units = (true - float(high)) / float(np.spacing(abs(high)))
                    self.assertAlmostEqual(float(units), tail, delta=1e-12, msg=value)

    def test_a_built_in_screen_makes_no_jax_array_which_would_fragment_the_heap(self):
        with mock.patch.object(jnp, "asarray", side_effect=AssertionError):
            self.assertEqual(references.screened(*references.resolve("exp"), np.zeros(1)), [1])

    def test_only_a_function_like_x_near_zero_must_keep_subnormals(self):
        keepers = {name for name in NAMES if not references.may_flush(name, np.float32)}
        self.assertEqual(keepers, {name for name in NAMES if _table.UNARY[name].like_x})
        self.assertFalse(references.may_flush("square", np.float16))


class InputsTest(parameterized.TestCase):
    def test_hard_cases_hold_the_known_worst(self):
        self.assertIn(6381956970095103 * 2.0**797, inputs.hard_cases(np.float64))
        self.assertIn(float.fromhex("0x1.f37c8ap+95"), inputs.hard_cases(np.float32))
        self.assertIn(float.fromhex("0x1.f9cbe2p+7"), inputs.hard_cases(np.float32))

    @parameterized.parameters(3, 56, 125)
    def test_hard_cases_hold_the_best_of_a_binade_found_by_brute_force(self, binade):
        with mpmath.workprec(300):
            step = int(mpmath.frac(mpmath.ldexp(1 / mpmath.pi, binade - 22)) * 2**64)
        m = np.arange(2**23, 2**24, dtype=np.uint64)
        best = m[np.abs((m * np.uint64(step)).view(np.int64)).argmin()]
        self.assertIn(int(best) * 2.0 ** (binade - 23), inputs.hard_cases(np.float32))

    @parameterized.parameters((np.float32, 128, 2.0**-16), (np.float64, 1024, 2.0**-42))
    def test_every_exponent_has_a_hard_case(self, dtype, exponents, closeness):
        x = inputs.hard_cases(dtype)
        near = [abs(mpmath.sin(2 * mpmath.mpf(value))) / 2 < closeness for value in x.tolist()]
        self.assertCountEqual(set(np.frexp(x[near])[1] - 1), range(exponents))

    @parameterized.parameters(("cos", 2047), ("atanh", 1023), ("acosh", 1024))
    def test_a_sample_is_seeded_and_covers_every_binade_of_the_domain(self, name, binades):
        x = inputs.sample(name, 200_000)
        low, high = _table.UNARY[name].domain
        self.assertLen(x, 200_000)
        self.assertTrue(np.all((low <= x) & (x <= high)))
        self.assertGreaterEqual(np.unique(np.abs(x).view(np.int64) >> 52).size, binades)
        np.testing.assert_array_equal(x, inputs.sample(name, 200_000))


if __name__ == "__main__":
    absltest.main()
