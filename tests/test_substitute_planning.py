"""What `substitute` does because it sees an operator's neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify, jet, sparse

import jax_ascend_ops as ops
from tests import programs, support
from tests.programs import X

LARGE = support.shaped(64, 128)
WAVES = np.random.default_rng(0).uniform(-3, 3, LARGE.shape).astype(np.float32)


def found(fn, *args):
    return programs.census(ops.substitute(fn), *args, once=True)


def kernels(fn, *args):
    return {name.split(":")[0]: n for name, n in found(fn, *args).items() if ":" in name}


def summed(x):
    return jnp.sum(jnp.sin(x), axis=-1)


class SharingTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda x: (jnp.sin(2 * x), jax.jit(jnp.cos)(2 * x), jnp.sin(2 * x)), {"sincos": 1}),
        (jax.value_and_grad(lambda x: jnp.sin(x) @ x), {"sincos": 1}),
        (lambda x: x * jnp.sin(x) + jnp.cos(x), {"sin_of_sincos": 1, "cos_of_sincos": 1}),
        (lambda x: (jnp.sin(2 * x), jnp.cos(3 * x)), {"sin": 1, "cos": 1}),
        (lambda x: (jnp.sin(x), jnp.cos(lax.stop_gradient(x))), {"sin": 1, "cos": 1}),
        (lambda x: (jnp.sin(x), jnp.cos(x))[0], {"sin": 1, "cos": 1}),  # The cosine is dead.
    )
    def test_what_is_shared(self, fn, expected):
        self.assertEqual(kernels(fn, X), expected)

    @absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
    def test_short_rows_are_flattened_unless_they_come_from_a_broadcast(self):
        def both(x):
            return jnp.sin(2 * x), jnp.cos(2 * x)

        x, wrapped = WAVES.reshape(-1, 4), ops.substitute(both)
        eqns = programs.equations(jax.make_jaxpr(wrapped)(x))
        shapes = [eqn.invars[0].aval.shape for eqn in eqns if "kernel" in eqn.params]
        self.assertEqual(shapes, [(x.size,)])
        programs.assert_close(programs.run(wrapped, x), (np.sin(2 * x), np.cos(2 * x)))
        self.assertEqual(kernels(lambda x: both(x[:, :1] * x), x), {"sin": 1, "cos": 1})

    def test_only_is_kept(self):
        wrapped = ops.substitute(lambda x: (jnp.sin(x), jnp.cos(x)), only=["cos"])
        self.assertEqual(programs.ours(wrapped, X), {"cos:high_precision"})

    @parameterized.parameters(*support.OPERATORS["sincos"].modes)
    def test_fused_parts_keep_the_bound(self, mode):
        def fn(x, first):
            return jnp.where(first, jnp.sin(x), jnp.cos(x))

        def both(x):
            return tuple(wrapped(x, np.full(x.shape, first)) for first in (True, False))

        wrapped = ops.substitute(fn, mode=mode)
        self.assertIn(f"sin_of_sincos:{mode}", programs.ours(both, X))
        support.assert_within_bound(both, "sincos", mode, support.float32_inputs()[::20])

    def test_derivatives_of_fused_parts(self):
        fn = jax.vmap(jax.grad(ops.substitute(lambda x: jnp.sin(x) - 2 * jnp.cos(x))))
        programs.assert_close(programs.run(fn, X), np.cos(X) + 2 * np.sin(X))


@absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
class SumTest(parameterized.TestCase):
    def test_a_fourier_sum_stores_nothing(self):
        def fn(t, w):
            phases = t[:, None] * w[None, :]
            return jnp.mean(jnp.where(phases > 0, jnp.sin(phases), 2 * jnp.cos(phases)), axis=1)

        t, w = WAVES[0], WAVES.ravel()[:800]
        program = support.compile_program(ops.substitute(fn), t, w)
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 4 * w.size)
        phases = np.outer(t, w).astype(float)
        expected = np.where(phases > 0, np.sin(phases), 2 * np.cos(phases)).mean(1)
        programs.assert_close(program(t, w), expected)

    def test_its_gradient_stores_only_sines_and_cosines(self):
        def loss(t, w):
            phases = t[:, None] * w[None, :]
            return jnp.sum(jnp.sum(w[None, :] * (jnp.sin(phases) + jnp.cos(phases)), axis=1) ** 2)

        gradient = ops.substitute(jax.grad(loss))
        program = support.compile_program(gradient, support.shaped(256), support.shaped(512))
        self.assertLess(program.memory_analysis().temp_size_in_bytes, 2.1 * 4 * 256 * 512)

    def test_every_layout_of_terms(self):
        cases = [((2, 4096), 1), ((2048, 3), 1), ((64, 100), (0, 1)), ((32, 2, 64), 0)]
        cases += [((8, 1021), 1), ((4096,), 0), ((0, 8), 0)]
        xs = [np.resize(WAVES, shape) for shape, _ in cases]

        def fn(m, xs):
            return [m.sin(x).sum(axes) for x, (_, axes) in zip(xs, cases, strict=True)]

        wrapped = ops.substitute(lambda xs: fn(jnp, xs))
        self.assertEqual(programs.census(wrapped, xs, once=True)["ascend_sum"], len(cases))
        expected = fn(np, [x.astype(float) for x in xs])
        programs.assert_close(programs.run(wrapped, xs), expected, 5e-5)

    def test_float64_and_bfloat16(self):
        with jax.enable_x64():
            xs = WAVES.astype(np.float64), WAVES.astype(jnp.bfloat16)
            double, half = programs.run(ops.substitute(lambda xs: [*map(summed, xs)]), xs)
        programs.assert_close(double, np.sin(xs[0]).sum(1), 1e-13)
        terms = np.sin(xs[1].astype(float)).astype(jnp.bfloat16)
        self.assertEqual(half.dtype, jnp.bfloat16)
        programs.assert_close(np.float64(half), terms.astype(float).sum(1), 2**-8)

    @parameterized.parameters(
        lambda x: (summed(x), jnp.sin(x)),
        lambda x: jnp.sum(jnp.sin(x) @ x.T),
        lambda x: jnp.sum(jnp.sin(x[:, :1]) * x),
    )
    def test_stored_terms_keep_the_usual_sum(self, fn):
        self.assertNotIn("ascend_sum", found(fn, LARGE))

    def test_transformations(self):
        def results(x):
            fn, scaled = ops.substitute(summed), ops.substitute(lambda v: (jnp.sin(x) * v).sum())
            return [
                jax.vmap(fn, 2)(x.reshape(4, 16, 128)),
                jax.jvp(fn, [x], [x])[1],
                jax.grad(lambda x: fn(x).sum())(x),
                *jax.linear_transpose(scaled, x)(np.float32(1)),
                jet.jet(ops.substitute(lambda x: summed(x)), [x], [[x]])[1][0],
            ]

        sine, cosine = np.sin(WAVES), np.cos(WAVES)
        slope = (cosine * WAVES).sum(1)
        expected = [sine.reshape(4, 16, 128).sum(1).T, slope, cosine, sine, slope]
        programs.assert_close(programs.run(results, WAVES), expected, 2e-5)

    def test_other_tools_and_platforms(self):
        wrapped = ops.substitute(summed)
        self.assertNotIn("ascend_sum", programs.census(ops.inline(wrapped), LARGE))
        self.assertIn("applies stablehlo.add", support.exported_text(wrapped, "cuda", LARGE))
        matrix = sparse.BCOO((X[:2], np.int32([[0], [2]])), shape=(3,), unique_indices=True)
        programs.assert_close(programs.run(sparse.sparsify(wrapped), matrix), np.sin(X[:2]).sum())
        checked = checkify.checkify(
            ops.substitute(lambda x: jnp.sinh(x).sum()), checkify.nan_checks
        )
        self.assertIn("nan generated", programs.run(checked, np.float32([100, -100]))[0].get())


def chain(length, step=jnp.sin):
    def fn(x):
        for _ in range(length):
            x = step(x)
        return x

    return fn


@absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
class CutTest(parameterized.TestCase):
    @parameterized.parameters(
        (chain(2), LARGE, 0),
        (chain(9), LARGE, 4),
        (chain(9), X, 0),
        (chain(9, lambda x: jnp.sin(x) @ x.T @ x), LARGE, 0),
        (lambda x: sum(jnp.sin(k * x) for k in range(9)), LARGE, 0),
        (lambda x: jnp.argmax(2 * jnp.cos(x), axis=1), LARGE, 1),
        (lambda x: jnp.argmin(jnp.cos(x)), LARGE, 1),
        (lambda x: (jnp.argmax(x), jnp.cos(x)), LARGE, 0),
    )
    def test_number_of_cuts(self, fn, x, count):
        self.assertEqual(found(fn, x)["optimization_barrier"], count)

    def test_a_cut_chain_holds_one_state_at_a_time(self):
        wrapped = ops.substitute(chain(8, lambda x: x + jnp.sin(x) / 4))
        self.assertEqual(programs.census(wrapped, WAVES)["optimization_barrier"], 3)
        program = support.compile_program(wrapped, WAVES)
        self.assertLessEqual(program.memory_analysis().temp_size_in_bytes, WAVES.nbytes)
        expected = chain(8, lambda x: x + np.sin(x) / 4)(WAVES.astype(float))
        programs.assert_close(program(WAVES), expected)


if __name__ == "__main__":
    absltest.main()
