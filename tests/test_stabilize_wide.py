"""With `wide=True`, a program gives what it does under x64, rounded once."""

import contextlib
import functools
import io

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from tests import libraries, programs, support

wide = functools.partial(ops.stabilize, wide=True)
X = np.float32([0.75, 1.5, 2.25])


def shaken(x):
    """`x`, of which float32 keeps only a few bits."""
    return (x + 65536 * x[::-1] ** 2) - 65536 * x[::-1] ** 2


@jax.custom_vjp
def with_a_rule(x):
    return shaken(x)


with_a_rule.defvjp(lambda x: (shaken(x), x), lambda x, g: (g * shaken(x / 3),))


def hilbert(x):
    return 1 / (jnp.arange(3, dtype=x.dtype)[:, None] + x[None] + 20)


def gram(x):
    return jnp.exp(-((x[:, None] - x[None]) ** 2) / 256)


PROGRAMS = {
    "product": lambda x: (
        (x[:, None] + 4096) @ (x[None] + 4096) - 4096**2 - 4096 * (x[:, None] + x[None])
    ),
    "scan": lambda x: lax.scan(lambda y, _: (jnp.sin(shaken(y)), y), x, length=3)[1],
    "cond": lambda x: lax.cond(x[0] > 0, lambda y: shaken(y / 3), jnp.cos, x),
    "checkpoint": jax.checkpoint(lambda x: jnp.tanh(shaken(x / 3))),
    "rule": lambda x: with_a_rule(x / 3),
    "overflow": lambda x: jnp.sqrt(jnp.exp(64 * x) + 1) * jnp.exp(-32 * x) * x,
    "solve": lambda x: jnp.linalg.solve(hilbert(x), x),
    "cholesky": lambda x: jnp.log(jnp.diag(jnp.linalg.cholesky(gram(x)))),
    "eigh": lambda x: jnp.log(jnp.linalg.eigvalsh(gram(x))),
    "svd": lambda x: jnp.log(jnp.linalg.svd(gram(x), compute_uv=False)),
    "fft": lambda x: (jnp.fft.ifft(jnp.fft.fft(x / 3 + 65536)).real - 65536) * x,
    "indexing": lambda x: jnp.sort(x.at[jnp.array([0, 0])].add(shaken(x / 3)[:2])).cumprod(),
    "window": lambda x: lax.reduce_window(shaken(x / 3), -np.inf, lax.max, (2,), (1,), "VALID"),
}


def under_x64(fn, x):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, programs.run(fn, np.float64(x)))


def assert_rounded(got, exact):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(exact), strict=True):
        assert a.dtype == np.float32, a.dtype
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-7 * abs(b).max())


class WideTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))

    @parameterized.parameters(*PROGRAMS)
    def test_values_and_gradients_on_either_side(self, name):
        fn, weights = PROGRAMS[name], np.float32(1.5)

        def both(fn):
            return lambda x: (lambda y, pull: (y, pull(jnp.full_like(y, weights))))(*jax.vjp(fn, x))

        exact = under_x64(both(fn), X)
        assert_rounded(
            programs.run(lambda x: [both(wide(fn))(x), wide(both(fn))(x)], X), [exact] * 2
        )
        self.assertFalse(jax.enable_x64.value)

    def test_vmap_a_second_derivative_and_no_jit(self):
        def fn(x):
            return jnp.sin(shaken(x / 3)).sum()

        rows = np.stack([X, X / 2])
        assert_rounded(
            jax.vmap(jax.hessian(wide(fn)))(rows), under_x64(jax.vmap(jax.hessian(fn)), rows)
        )

    def test_a_while_loop_forwards_and_a_part_of_a_model(self):
        def fn(x):
            return lax.while_loop(lambda y: y[0] > 0.1, lambda y: shaken(y / 3), x)

        def model(inner):
            return lambda x: lax.map(lambda y: jax.jvp(inner, [2 * y], [y]), x[None])

        assert_rounded(programs.run(model(wide(fn)), X), under_x64(model(fn), X))

    def test_every_operator_and_its_slope(self):
        def fn(x):
            chosen = (op for op in support.OPERATORS.values() if not op.options)
            calls = (
                lambda x, op=op: getattr(ops, op.name)(*[x, x + 1][: op.arity]) for op in chosen
            )
            calls = *calls, lambda x: x ** jnp.int32([3]), lambda x: 0.875**x, lambda x: x**2.5
            return [(call(x), jax.jvp(call, [x], [x])) for call in calls]

        x = np.float32([0.3])
        for got, exact in zip(programs.run(wide(fn), x), under_x64(fn, x), strict=True):
            np.testing.assert_allclose(jax.tree.leaves(got), jax.tree.leaves(exact), 2e-7)

    def test_a_product_that_meets_its_own_maximum_has_one_value(self):
        x = np.float32(np.random.default_rng(0).normal(size=(2, 50, 7)) * 1e22)
        slope = jax.grad(lambda x: (x * 0.3 + 1e21).max(-1).sum())
        for fn, wanted in (
            (lambda x: jax.nn.logsumexp(x / 3, -1), x.max(-1) / 3),
            (slope, 0.3 * (x == x.max(-1, keepdims=True))),
        ):
            for nested in fn, functools.partial(lax.map, fn):
                np.testing.assert_allclose(jax.jit(wide(nested))(x), wanted, 1e-6)

    def test_known_values(self):
        mass = wide(jax.scipy.stats.poisson.logpmf)(1e6, 1e6)
        self.assertAlmostEqual(float(mass), -7.826694, places=5)
        a, b = np.float32([[1000.25, 2000.5]]), np.float32([[1000.5, 2000.5]])
        self.assertEqual(
            wide(lambda a, b: (a * a).sum() + (b * b).sum() - 2 * a @ b.T)(a, b), 0.0625
        )

    def test_types_stay_and_a_result_is_rounded_once(self):
        def fn(x, n):
            return x + x * 2.0**-8 + x * 2.0**-40, n + 1, jnp.exp(1.0), x * 1j

        x = jnp.bfloat16([1])
        got = wide(fn)(x, np.int32([1]))
        self.assertEqual([*map(jax.typeof, got)], [*map(jax.typeof, jax.jit(fn)(x, np.int32([1])))])
        self.assertEqual(got[0][0], 1 + 2.0**-7)

    def test_draws_bits_and_callbacks_see_the_programs_own_types(self):
        seen = []

        def fn(key, x):
            draws = [
                jax.random.normal(key, (9,)),
                jax.random.gamma(key, x),
                jax.random.uniform(key, (9,)),
            ]
            doubled = jax.pure_callback(lambda y: (seen.append(y.dtype), 2 * y)[1], x, x)
            return *draws, lax.bitcast_convert_type(x, "i4"), jnp.nextafter(x, 9), doubled

        key = jax.random.key(0)
        for got, expected in zip(wide(fn)(key, X), jax.jit(fn)(key, X), strict=True):
            np.testing.assert_array_equal(got, expected)
        self.assertEqual(seen, [np.float32] * 2)

    def test_a_print_comes_once_under_a_gradient(self):
        def fn(x):
            return lax.map(lambda y: (jax.debug.print("ran"), y * y)[1], x[:1]).sum()

        with contextlib.redirect_stdout(io.StringIO()) as output:
            jax.grad(wide(fn))(X)
            jax.effects_barrier()
        self.assertEqual(output.getvalue(), "ran\n")

    def test_sharding(self):
        def fn(x):
            return jax.shard_map(
                lambda y: lax.psum(shaken(y / 3), "a"), in_specs=P("a"), out_specs=P()
            )(x)

        with jax.set_mesh(jax.make_mesh((2,), ("a",))):
            assert_rounded(wide(fn)(jax.device_put(np.tile(X, 2), P("a"))), np.float64(X) / 1.5)

    def test_other_wrappers_round_it(self):
        fn = wide(lambda x: ops.gelu(shaken(x / 3)))
        with self.assertRaisesRegex(ValueError, "unless x64 is on"):
            ops.inline(fn)(X)
        with jax.enable_x64(True):
            self.assertNotIn("ascend", str(jax.make_jaxpr(ops.inline(fn))(X)))
            np.testing.assert_array_equal(ops.inline(fn)(X), fn(X))
        np.testing.assert_array_equal(ops.substitute(fn)(X), fn(X))
        ops.audit(fn, X).assert_sound()
        with self.assertRaisesRegex(ValueError, "cannot fix.*\n.*ascend_wide"):
            ops.reproducible(fn)(X)

    def test_pairwise_terms_are_not_stored(self):
        fn = wide(lambda x: jax.nn.softplus(x[:, None] - x).sum(1))
        program = support.compile_program(fn, support.shaped(50_001))
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 2**28)

    def test_what_cannot_be_widened_is_refused(self):
        def copy(x, y):
            y[...] = x[...]

        def fn(x):
            return pallas.pallas_call(copy, support.shaped(3), interpret=True)(x)

        with self.assertRaisesRegex(ValueError, r"`pallas_call` at test_stabilize_wide.py:\d+"):
            wide(fn)(X)
        with self.assertRaisesRegex(ValueError, "which a TPU lacks"):
            support.exported_text(wide(jnp.exp), "tpu", X)
        with self.assertRaisesRegex(ValueError, "jax.Ref"):
            wide(lambda ref: ref[...])(jax.new_ref(jnp.zeros(2)))
        with self.assertRaisesRegex(TypeError, "True or False"):
            ops.stabilize(fn, wide="yes")

    @parameterized.parameters(diffrax.Euler, diffrax.ImplicitEuler)
    def test_diffrax(self, solver):
        def solve(rate):
            options = (
                {} if solver is diffrax.Euler else {"root_finder": optimistix.Newton(1e-3, 1e-3)}
            )
            term = diffrax.ODETerm(lambda t, y, _: rate)
            end = diffrax.diffeqsolve(
                term, solver(**options), 0, 2**-6, 2**-12, jnp.float32(4096), max_steps=64
            )
            return end.ys[0] - 4096

        got = programs.run(jax.value_and_grad(wide(solve)), np.float32(1))
        assert_rounded(got, (np.float64(2**-6),) * 2)

    def test_numpyro(self):
        distributions = libraries.imported("numpyro.distributions")

        def fn(x):
            return distributions.Gamma(1e6, 1e6).log_prob(x)

        x = np.float32(1.001)
        exact = under_x64(jax.value_and_grad(fn), x)
        assert_rounded(programs.run(jax.value_and_grad(wide(fn)), x), exact)


if __name__ == "__main__":
    absltest.main()
