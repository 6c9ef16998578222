"""Complex arguments, against MPFR and the standard library's C99 special values."""

import cmath
import itertools

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops import testing
from jax_ascend_ops._testing.sweeps import inputs
from tests import bounds, support

FUNCTIONS = [name for name in support.SINGLE_VALUED if name in support.COMPLEX]
CIRCULAR = ("sin", "cos", "tan")
INF, NAN = np.inf, np.nan


def join(real, imag, dtype):
    z = np.empty(np.shape(real), dtype)
    z.real, z.imag = real, imag
    return z


def exact_parts(name, z):
    """Each component as a (high, low) pair, from real functions at 200 bits."""
    parts = []
    with gmpy2.context(precision=200):
        for x, y in zip(
            map(gmpy2.mpfr, z.real.tolist()), map(gmpy2.mpfr, z.imag.tolist()), strict=True
        ):
            if name == "square":
                parts.append(((x - y) * (x + y), 2 * x * y))
                continue
            angle, height = (x, y) if name in CIRCULAR else (y, x)
            (sin, cos), (sinh, cosh) = gmpy2.sin_cos(angle), gmpy2.sinh_cosh(height)
            lower = sinh * sinh + cos * cos
            parts.append(
                {
                    "exp": (gmpy2.exp(height) * cos, gmpy2.exp(height) * sin),
                    "tan": (sin * cos / lower, sinh * cosh / lower),
                    "tanh": (sinh * cosh / lower, sin * cos / lower),
                    "cos": (cos * cosh, -sin * sinh),
                    "sin": (sin * cosh, cos * sinh),
                    "cosh": (cosh * cos, sinh * sin),
                    "sinh": (sinh * cos, cosh * sin),
                }[name]
            )
        for values in zip(*parts, strict=True):
            high = np.array(list(map(float, values)))
            low = [
                float(v - h) if np.isfinite(h) else 0.0 for v, h in zip(values, high, strict=True)
            ]
            yield high, np.array(low)


def any_magnitude(rng, real, size):
    info = np.finfo(real)
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, size)
    return np.ldexp(rng.uniform(1, 1.99, size), exponents) * rng.choice([-1, 1], size)


class AccuracyTest(parameterized.TestCase):
    def check(self, name, mode, z):
        with jax.enable_x64(z.dtype == np.complex128):
            w = np.asarray(support.operator(name, mode)(z))
        for got, exact in zip((w.real, w.imag), exact_parts(name, z), strict=True):
            error = testing.ulp_error(got, exact, allow_flush=True)
            self.assertLessEqual(error.max(), bounds.bound(name, mode, z.dtype), z[error.argmax()])

    @parameterized.product(
        name=FUNCTIONS,
        case=[
            ("complex64", "high_precision"),
            ("complex64", "portable"),
            ("complex128", "high_performance"),
        ],
    )
    def test_where_a_factor_overflows_or_underflows_and_where_none_does(self, name, case):
        dtype, mode = case
        rng, real = np.random.default_rng(0), np.finfo(dtype).dtype
        top = np.finfo(real).maxexp * 1.6
        angles = np.concatenate(
            [
                rng.uniform(-10, 10, 600),
                any_magnitude(rng, real, 1500),
                rng.choice(inputs.hard_cases(real), 300),
                np.finfo(real).smallest_subnormal * rng.integers(1, 1000, 300).astype(real),
            ]
        )
        heights = [rng.uniform(-3, 3, 2700), rng.uniform(-top, top, 2700)]
        heights.append(np.clip(any_magnitude(rng, real, 2700), -1e5, 1e5))
        pair = np.tile(angles, 3)[::4], np.concatenate(heights)[::4]
        self.check(name, mode, join(*(pair if name in CIRCULAR else pair[::-1]), dtype))

    @parameterized.parameters("complex64", "complex128")
    def test_square_neither_cancels_nor_overflows(self, dtype):
        rng, info = np.random.default_rng(0), np.finfo(dtype)
        x, y = (any_magnitude(rng, info.dtype, 4000).astype(info.dtype) for _ in range(2))
        close = x * (1 - info.eps * rng.integers(0, 5, x.size)).astype(info.dtype)
        x, y = np.concatenate([x, x, [info.max]]), np.concatenate([y, -close, [info.max]])
        self.check("square", "high_precision", join(x, y, dtype))

    def test_sincos_is_sin_and_cos(self):
        z = np.complex64([1 + 2j, -30 - 0.5j])
        np.testing.assert_allclose(ops.sincos(z), [np.sin(z), np.cos(z)], rtol=3e-7)


class SpecialValueTest(parameterized.TestCase):
    # Where cmath raises: Annex G's cosh and sinh of x + ∞i, by x. Signs are unspecified.
    INVALID = (
        {0.0: (NAN, 0), 2.0: (NAN, NAN), INF: (INF, NAN)},
        {0.0: (0, NAN), 2.0: (NAN, NAN), INF: (INF, NAN)},
    )

    def expected(self, name, x, y):
        try:
            w = getattr(cmath, name)(complex(x, y))
        except ValueError:
            if name == "exp":
                return (INF, NAN) if x == INF else (NAN, NAN)
            if name.startswith("tan"):
                return NAN, NAN
            parts = self.INVALID[name.startswith("sin")][abs(x if name.endswith("h") else y)]
            return parts[::-1] if name == "sin" else parts
        return w.real, w.imag

    @parameterized.product(
        name=FUNCTIONS, case=[("complex64", "portable"), ("complex128", "high_precision")]
    )
    def test_annex_g(self, name, case):
        dtype, mode = case
        points = list(itertools.product([0.0, -0.0, 2.0, -2.0, INF, -INF, NAN], repeat=2))
        with jax.enable_x64(dtype == "complex128"):
            results = np.asarray(support.operator(name, mode)(join(*np.transpose(points), dtype)))
        for (x, y), w in zip(points, results, strict=True):
            got, expected = np.array([w.real, w.imag]), np.array(self.expected(name, x, y))
            if name.startswith("tan") and np.isnan(expected).all():
                got[np.array([x, y]) == 0] = NAN  # C23 keeps that zero, as we do, and C99 does not.
            np.testing.assert_allclose(abs(got), abs(expected), rtol=1e-6, err_msg=f"{x}, {y}")
            if not np.isnan(expected).any() and np.isfinite([x, y]).any():
                np.testing.assert_array_equal(np.signbit(got), np.signbit(expected), f"{x}, {y}")

    def test_square(self):
        z = join([INF, INF, NAN, -0.0, 2], [1, NAN, INF, 3, -0.0], np.complex64)
        w = np.asarray(ops.square(z))
        np.testing.assert_array_equal(w.real, [INF, INF, -INF, -9, 4])
        np.testing.assert_array_equal(w.imag, [INF, NAN, NAN, 0, 0])
        self.assertTrue(np.signbit(w.imag[3:]).all())

    @parameterized.parameters("sin", "sinh", "tan", "tanh")
    def test_a_subnormal_argument_is_returned(self, name):
        z = np.complex64([1e-40 - 3e-42j])
        np.testing.assert_array_equal(getattr(ops, name)(z), z)


class DerivativeTest(parameterized.TestCase):
    @parameterized.parameters(*FUNCTIONS, "square")
    def test_by_the_conventions_of_jnp(self, name):
        def derivatives(fn):
            holomorphic = jax.grad(fn, holomorphic=True)
            real_valued = jax.grad(lambda z: jnp.abs(fn(z)))
            second = jax.grad(holomorphic, holomorphic=True)
            return jax.jit(lambda z: (holomorphic(z), real_valued(z), second(z)))(0.7 - 1.2j)

        np.testing.assert_allclose(*(derivatives(getattr(m, name)) for m in (ops, jnp)), rtol=2e-6)


if __name__ == "__main__":
    absltest.main()
