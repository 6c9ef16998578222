"""Each fixed algorithm is as accurate as JAX's own, and has one result, which is recorded here."""

import functools
import hashlib
import inspect
import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import scipy.linalg
import scipy.special
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from jax_ascend_ops._programs.reproducible import convolutions, decompositions
from jax_ascend_ops._programs.reproducible.decompositions import fourier
from tests import libraries, programs
from tests.test_reproducible import assert_same_bits, hard_rows, rational, rounded


def uniform(*shape, seed=0):
    """Between -1 and 1, and the same under every release of NumPy."""
    data = hashlib.shake_128(bytes([seed])).digest(4 * int(np.prod(shape)))
    return (np.frombuffer(data, "<i4") / 2**31).astype("f4").reshape(shape)


def complexes(*shape, seed=0):
    return uniform(*shape, 2, seed=seed).view("c8")[..., 0]


def definite(*shape):
    a = np.round(uniform(*shape) * 64) / 64  # So that the product is exact.
    return a @ a.swapaxes(-1, -2) + np.eye(shape[-1], dtype="f4") / 8


def transforms(m, x):
    real = m.real(x)
    along_one = [f(x, n) for f, n in ((m.fft.fft, 64), (m.fft.ifft, 37), (m.fft.irfft, 12))]
    along_two = m.fft.rfft2(real, (3, 8)), m.fft.irfft2(x, (2, 5)), m.fft.fft2(x, (1, 4))
    return *along_one, *along_two, m.fft.rfft(real, 30)


def triangular_solves(m, a, b):
    """Each reads one triangle of a full matrix."""
    for left, lower, transposed, unit in itertools.product([False, True], repeat=4):
        right_side = b if left else b.T
        if m is jnp:
            options = {"left_side": left, "lower": lower, "transpose_a": transposed}
            yield lax.linalg.triangular_solve(a, right_side, unit_diagonal=unit, **options)
            continue
        triangle = (np.tril if lower else np.triu)(a)
        triangle = np.where(np.eye(len(a)) * unit, 1, triangle.T if transposed else triangle)
        yield np.linalg.inv(triangle) @ b if left else right_side @ np.linalg.inv(triangle)


def factors(m, a):
    lu = (jax.scipy if m is jnp else scipy).linalg.lu
    return *lu(a), *lu(a[:, :4]), m.linalg.solve(a, a[0] * a[1])


def ragged(m, a, b):
    """An empty group, and rows in no group. The last two are the product's gradients."""
    sizes = np.int32([3, 0, 4])
    if m is jnp:
        y, backward = jax.vjp(lambda a, b: lax.ragged_dot(a, b, sizes), a, b)
        return y, *backward(a[:, :2])
    member = np.eye(4, 3)[np.repeat([0, 1, 2, 3], [*sizes, 2])]
    return (
        np.einsum("mg,mk,gkn->mn", member, a, b),
        np.einsum("mg,mn,gkn->mk", member, a[:, :2], b),
        np.einsum("mg,mk,mn->gkn", member, a, a[:, :2]),
    )


def running(m, x):
    if m is jnp:
        return lax.cumlogsumexp(x * 32, 1), lax.cumlogsumexp(x, 0, reverse=True)
    return np.logaddexp.accumulate(x * 32, 1), np.logaddexp.accumulate(x[::-1], 0)[::-1]


def arithmetic(m, x, y):
    yield from (x * y, x / y, x + y, x - y, m.square(x), x**5, x**-2, abs(x), m.exp(x * 8))
    yield from (m.where(x == y, 0, m.conj(x)), m.where(x != x[:1], x.imag, 1).astype(x.dtype))


def complex_sums(m, x, y):
    at = np.array([0, 2, 0])
    updated = (
        (y.at[at].add(x), y.at[at].subtract(x), y.at[at].set(x))
        if m is jnp
        else (y + np.eye(3)[at].T @ x, y - np.eye(3)[at].T @ x, np.stack([x[2], y[1], x[1]]))
    )
    return x.sum(0), x.cumsum(1), x @ y.T, *updated


def polygammas(m, x):
    special = jax.scipy.special if m is jnp else scipy.special
    return special.polygamma(np.array([[0], [1], [2], [7]]), abs(x[None]) * 8)


# For each case: a function of `jnp` or `np` and its operands, those operands for a batch of two,
# and the digest of its bits. Users commit those bits, so a digest here never changes.
CASES = {
    "arithmetic": (arithmetic, [complexes(2, 50), complexes(2, 50, seed=1)], "8da09fc340787c97"),
    "cholesky": (lambda m, a: m.linalg.cholesky(a), [definite(2, 13, 13)], "c53a2dac138a9f57"),
    "complex_sums": (
        complex_sums,
        [complexes(2, 3, 7), complexes(2, 3, 7, seed=1)],
        "cd3a1e3fece967ad",
    ),
    "factors": (factors, [uniform(2, 9, 9)], "57d0209767404638"),
    "polygammas": (polygammas, [uniform(2, 40)], "aabf037d0179c187"),
    "products": (
        lambda m, x: (x.prod(1), x[:2, :3].prod(), x[:0].prod(0), m.cumprod(x, 1)),
        [1 + uniform(2, 5, 37) / 2],
        "6297cd8f803e13d4",
    ),
    "ragged": (ragged, [uniform(2, 9, 5), uniform(2, 3, 5, 2, seed=1)], "09290b75af89afa7"),
    "running": (running, [uniform(2, 4, 21)], "2323b4eb4926f08e"),
    "transforms": (transforms, [complexes(2, 3, 40)], "3a92f0ef472a57e3"),
    "triangular_solves": (
        triangular_solves,
        [definite(2, 6, 6) / 2, uniform(2, 6, 3)],
        "294b1b2743acd6ee",
    ),
}
# These are tested on a mesh, or are other names for a sum.
ELSEWHERE = """add_any ascend_sum pmax pmin psum psum2 psum_invariant reduce_scatter
    reduce_window_sum"""


def listed(fn, m):
    def results(*operands):
        found = fn(m, *operands)
        return list(found) if inspect.isgenerator(found) else jax.tree.leaves(found)

    return results


class LenientTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))


class TableTest(LenientTest):
    def test_every_decomposition_has_a_case(self):
        found = set(ELSEWHERE.split())
        for fn, operands, _ in CASES.values():
            closed = jax.make_jaxpr(listed(fn, jnp))(*(x[0] for x in operands))
            found |= {e.primitive.name for e in programs.equations(closed.jaxpr)}
        self.assertContainsSubset({*decompositions.REAL, *decompositions.COMPLEX}, found)

    @parameterized.parameters(*CASES)
    def test_accurate_and_the_same_alone_and_in_a_batch(self, name):
        fn, operands, digest = CASES[name]
        first, ours = [x[0] for x in operands], ops.reproducible(listed(fn, jnp))
        alone = programs.run(ours, *first)  # Unoptimised, so that nothing is fused.
        if name != "ragged":  # JAX cannot map a ragged product whose sizes are not mapped.
            assert_same_bits([y[0] for y in jax.vmap(ours)(*operands)], alone)
        exact = listed(fn, np)(*(x.astype(np.result_type(x, "f8")) for x in first))
        plain = programs.run(listed(fn, jnp), *first)
        for i, (y, theirs, right) in enumerate(zip(alone, plain, exact, strict=True)):
            self.assertEqual((y.shape, y.dtype), (theirs.shape, theirs.dtype))
            error, jaxs, size = (abs(np.asarray(z) - right).max() for z in (y, theirs, 0))
            self.assertLessEqual(error, max(jaxs, size * 2.0**-23), f"result {i}")
        data = b"".join(np.asarray(y).tobytes() for y in alone)
        self.assertEqual(hashlib.sha256(data).hexdigest()[:16], digest)


class EdgeTest(LenientTest):
    def test_twiddle_factors(self):
        for n in 1, 7, 64, 1_000_003:
            k = np.unique(np.linspace(0, n - 1, 65).astype(int))
            real, imag = fourier.twiddle_factors(k, n)
            with mpmath.workdps(30):
                exact = [complex(mpmath.expjpi(mpmath.mpf(-2 * int(each)) / n)) for each in k]
            np.testing.assert_allclose(real + 1j * imag, exact, 0, 2.0**-51)

    def test_polygamma_on_both_sides_of_zero(self):
        x = np.float32([-1000.3, -7.5, -2.01, -0.4, -1e-4, 0.01, 1, 30, 4e4])
        orders = np.array([[1], [2], [3], [6]])
        with mpmath.workdps(40):
            exact = np.vectorize(lambda m, x: float(mpmath.psi(int(m), float(x))))(orders, x)
        fn = ops.reproducible(jax.scipy.special.polygamma)
        got = fn(orders, np.append(x, np.float32([0, -3, np.inf])))
        np.testing.assert_allclose(got[:, :-3], exact, 2.0**-24)
        poles = [[np.inf] * 2 + [0], [np.nan] * 2 + [0]]
        np.testing.assert_array_equal(got[:, -3:], poles * 2)

    def test_a_zero_among_factors_that_overflow_float64(self):
        x = np.float32([1e-3, 0, *[1e37] * 30])
        running, whole = ops.reproducible(lambda x: (jnp.cumprod(x), jnp.prod(x)))(x)
        np.testing.assert_array_equal([*running, whole], [x[0], *[0] * 32])
        self.assertEqual(ops.reproducible(jnp.prod)(x[2:]), np.inf)

    def test_an_infinite_pivot(self):
        got = ops.reproducible(jnp.linalg.cholesky)(np.float32([[4, 1], [1, np.inf]]))
        np.testing.assert_array_equal(got, [[2, 0], [0.5, np.inf]])

    def test_complex_extremes(self):
        inf, nan = np.inf, np.nan
        x = np.complex64([1 - 2j, 1j, complex(inf, 1), 3e30 + 4e30j, 3e-30 + 4e-30j, nan])
        y = np.complex64([0, complex(inf, inf), 1 + 1j, 1e30j, 1e-30j, 1])
        z = np.complex64([89 + 0.8j, 1000, complex(-inf, inf), 0, 0, 0])
        got = ops.reproducible(lambda x, y, z: (x / y, abs(x), jnp.exp(z)))(x, y, z)
        quotients = [complex(inf, -inf), 0, complex(inf, -inf), 4 - 3j, 4 - 3j, nan]
        np.testing.assert_allclose(got[0], quotients, 2e-7)
        np.testing.assert_allclose(got[1], abs(x.astype("c16")), 1e-7)
        np.testing.assert_allclose(got[2][:3], [np.exp(complex(z[0])), inf, 0], 3e-7)

    def test_singular_and_indefinite_matrices(self):
        a = np.float32([[1, 2, 0], [2, 1, 0], [0, 0, 0]])

        def fn(a):
            return jnp.linalg.cholesky(a), lax.linalg.lu(a), jnp.linalg.slogdet(a)[0]

        programs.assert_close(ops.reproducible(fn)(a), fn(a))

    def test_running_totals_of_infinities(self):
        x = np.float32([-np.inf, -np.inf, 1, np.inf, np.inf, np.nan])
        np.testing.assert_array_equal(ops.reproducible(lax.cumlogsumexp)(x), x)

    def test_casts_from_small_floats(self):
        names = [name for name in dir(jnp) if name.startswith(("float8_", "float4_"))]
        types = [jnp.dtype(getattr(jnp, name)) for name in names]
        every = [np.arange(2 ** jnp.finfo(t).bits, dtype="u1").view(t) for t in types]
        for dtype in np.float32, np.float16:
            got = ops.reproducible(lambda xs, t=dtype: [x.astype(t) for x in xs])(every)
            for y, x in zip(got, every, strict=True):
                with np.errstate(all="ignore"):
                    exact = x.astype("f8")
                    wanted = np.where(abs(exact) < 2.0**-126, 0, exact).astype(dtype)
                np.testing.assert_array_equal(y, wanted, err_msg=x.dtype.name)

    def test_what_is_allowed_stays_as_it_is(self):
        def fn(a):
            return jnp.linalg.cholesky(a), jnp.fft.fft(a)

        text = jax.jit(ops.reproducible(fn, allow=["cholesky", "complex64"])).lower(definite(3, 3))
        self.assertRegex(text.as_text(), "(?s)potrf.*stablehlo.fft|stablehlo.fft.*potrf")


class MeshTest(LenientTest):
    def test_collectives(self):
        def fn(x):
            scattered = lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True)
            special = jnp.where((lax.axis_index("i") == 3) & (jnp.arange(24) == 23), np.nan, x)
            return scattered, lax.pmax(special, "i"), lax.pmin(special, "i")

        x = hard_rows("float32").T[:, :24]
        with jax.set_mesh(jax.make_mesh((8,), ("i",))):
            mapped = jax.shard_map(fn, out_specs=(P(None, "i"), P(), P()))
            got = ops.reproducible(mapped)(jax.device_put(x, P("i")))
        extremes = [np.append(f(x, 0)[:23] + 0, np.float32("nan"))[None] for f in (np.max, np.min)]
        assert_same_bits(got, [rounded(rational(x).sum(0)[None], "float32"), *extremes])

    def test_a_sharded_batch(self):
        def fn(a):
            factor, pivots, _ = lax.linalg.lu(a)
            return (
                lax.linalg.triangular_solve(a, a),
                factor,
                pivots,
                abs(jnp.fft.rfft(a)),
                a.prod(1),
            )

        a = definite(4, 4, 4)
        alone = programs.run(ops.reproducible(fn), a)
        with jax.set_mesh(jax.make_mesh((4,), ("i",))):
            for each in fn, jax.shard_map(fn, out_specs=P("i")):
                assert_same_bits(ops.reproducible(each)(jax.device_put(a, P("i"))), alone)

    def test_an_update_with_a_sharding(self):
        def fn(x, at):
            return x.at[at].set(jnp.float32([10, 11, 12]), out_sharding=P("i"))

        with jax.set_mesh(jax.make_mesh((4,), ("i",))):
            x = jax.device_put(np.zeros(4, "f4"), P("i"))
            got = ops.reproducible(fn)(x, np.int32([1, 3, 1]))
        np.testing.assert_array_equal(got, [0, 12, 0, 11])
        self.assertEqual(got.sharding.spec, P("i"))


class ProgramTest(LenientTest):
    def test_a_gaussian_process_and_its_gradient(self):
        def evidence(scale, x, y):
            kernel = jnp.exp(-((x[:, None] - x) ** 2) / scale) + jnp.eye(len(x), dtype=x.dtype) / 8
            factor = jax.scipy.linalg.cho_factor(kernel, lower=True)
            return (
                y @ jax.scipy.linalg.cho_solve(factor, y) / 2 + jnp.log(jnp.diag(factor[0])).sum()
            )

        arguments = np.float32(0.3), uniform(20), uniform(20, seed=1)
        got = jax.value_and_grad(ops.reproducible(evidence))(*arguments)
        with jax.enable_x64(True):
            exact = jax.jit(jax.value_and_grad(evidence))(*map(np.float64, arguments))
        np.testing.assert_allclose(got, exact, 1e-4)  # The condition number is about 100.

    def test_diffrax_runs_and_still_raises_its_errors(self):
        diffrax, equinox = map(libraries.imported, ("diffrax", "equinox"))

        def end(rate, until):
            term = diffrax.ODETerm(lambda t, y, _: -rate * y)
            solver = diffrax.Heun()
            return diffrax.diffeqsolve(term, solver, 0, until, 2.0**-6, 1.0, max_steps=64).ys[0]

        fn = equinox.filter_jit(jax.value_and_grad(ops.reproducible(end)))
        got = fn(jnp.float32(0.5), jnp.float32(1))
        np.testing.assert_allclose(got, np.exp(-0.5) * np.array([1, -1]), 1e-4)
        with self.assertRaisesRegex(Exception, "maximum number of solver steps"):
            jax.block_until_ready(fn(jnp.float32(0.5), jnp.float32(2)))


class ConvolutionTest(LenientTest):
    @parameterized.parameters(
        ((2, 4, 7, 6), (6, 2, 3, 2), {"feature_group_count": 2, "rhs_dilation": (1, 2)}),
        ((4, 3, 5, 5), (6, 3, 2, 2), {"batch_group_count": 2, "lhs_dilation": (2, 1)}),
    )
    def test_every_option(self, x_shape, w_shape, options):
        """Small whole numbers, which any sum of products gets right."""
        fn = functools.partial(
            lax.conv_general_dilated,
            window_strides=(2, 1),
            padding=((1, 2), (-1, 1)),
            dimension_numbers=("NCHW", "OIHW", "HWCN"),
            **options,
        )
        x, w = (np.round(uniform(*shape) * 9) for shape in (x_shape, w_shape))
        with absltest.mock.patch.object(convolutions, "_MOST_PATCH_ELEMENTS", 500):
            np.testing.assert_array_equal(ops.reproducible(fn)(x, w), fn(x, w))
        self.assertNotIn("convolution", jax.jit(ops.reproducible(fn)).lower(x, w).as_text())

    def test_an_infinite_weight_meets_the_padding_on_any_number_of_devices(self):
        fn = ops.reproducible(lambda x, w: lax.conv(x, w, (1,), "SAME"))
        x, w = np.ones((1, 1, 8), "f4"), np.float32([[[np.inf, 1, 1]]])
        for count in 1, 4:
            mesh = jax.sharding.Mesh(jax.devices()[:count], "i")
            spread = jax.device_put(x, jax.NamedSharding(mesh, P(None, None, "i")))
            np.testing.assert_array_equal(fn(spread, w)[0, 0], [np.nan] + [np.inf] * 7)


if __name__ == "__main__":
    absltest.main()
