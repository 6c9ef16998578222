"""`tune` finds the fastest candidate. The tests make up the times."""

import contextlib
import functools
import io
import types
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops._programs.tune import candidates, timing
from tests import libraries, programs, support

X = np.linspace(-3, 3, 40, dtype=np.float32).reshape(5, 8)


def model(x, scale=2.0):
    return jnp.sin(x * scale).sum(1), jnp.sin(x), jnp.log(1 + jnp.exp(x))


@contextlib.contextmanager
def costing(cost, noise=0.0):
    """Makes each call seem to take `cost(choice)` seconds. Gives the choices that are compiled."""
    real, choices, rng = candidates.Candidates.run, [], np.random.default_rng(0)

    def run(self, choice, function):
        choices.append(choice)
        labelled = functools.partial(real(self, choice, function))
        labelled.choice = choice
        return labelled

    def seconds(run, _):
        return cost(run.choice) * (1 + noise * rng.exponential())

    with (
        mock.patch.object(candidates.Candidates, "run", run),
        mock.patch.object(timing, "_seconds", seconds),
    ):
        yield choices


def ours_is_faster(choice):
    return 1 / (1 + len(choice.only) + choice.wide)


class SearchTest(parameterized.TestCase):
    def test_a_summed_sine_and_a_lone_one_are_decided_apart(self):
        def cost(choice):
            only = choice.only
            return 4 + 3 * ("sin:summed" in only) - ("sin:unsummed" in only) - ("softplus" in only)

        with costing(cost) as compiled:
            tuned = ops.tune(model, X, scale=3.0)
        report = tuned.report
        self.assertLessEqual(len(compiled), 12)
        self.assertEqual(report.gain, 2)
        self.assertEqual(report.calls.replaced, {"sin": 1, "softplus": 1})
        self.assertRegex(str(report), r"sin +1  stays JAX's  \(test_tune.py:")
        by_hand = eval(report.code)
        for fn in tuned, by_hand:
            found = programs.census(fn, X)
            self.assertEqual((found["sin"], found["sin:high_precision"], found["exp"]), (1, 1, 0))
        programs.assert_close(tuned(X, scale=3.0), model(X, 3.0), 1e-5)

    def test_one_formula_can_win_where_all_of_them_lose(self):
        with costing(lambda choice: 2 - ("silu" in choice.only) + 3 * ("log1p" in choice.only)):
            tuned = ops.tune(lambda x: jax.nn.silu(x) + jnp.log(1 + x * x), X)
        self.assertEqual(tuned.report.gain, 2)

    @parameterized.parameters(0.0, 0.1)
    def test_the_plain_program_wins_a_tie(self, noise):
        with costing(lambda choice: 1 - 0.01 * bool(choice.only), noise):
            tuned = ops.tune(lambda x: jnp.exp(x), X)
        self.assertEqual((tuned.report.code, tuned.report.gain), ("jax.jit(fn)", 1))
        self.assertEmpty(programs.ours(tuned, X))

    def test_a_gain_is_found_through_noise(self):
        with costing(lambda choice: 1 - 0.3 * bool(choice.only), noise=0.3):
            tuned = ops.tune(jnp.exp, X, mode="high_performance")
        self.assertEqual(programs.ours(tuned, X), {"exp:high_performance"})

    def test_the_search_is_short_however_many_operators_there_are(self):
        def fn(x):
            return [
                programs.primitive_function(n)(x) for n in programs.STANDING_IN if n in support.ALL
            ]

        with (
            costing(ours_is_faster) as compiled,
            mock.patch.object(candidates.Candidates, "outcome", return_value=[]),
        ):
            ops.tune(fn, X)
        self.assertLen(compiled, 12)

    def test_a_candidate_with_another_result_cannot_win(self):
        x = np.float32([1e30, 3e33])  # Beyond the fast mode's reach.
        with costing(ours_is_faster):
            report = ops.tune(jnp.sin, x, mode="high_performance").report
        self.assertEmpty(report.calls.replaced)
        self.assertIn("rejected, as its result differs", str(report))

    def test_a_large_narrow_result_does_not_hide_a_small_wrong_one(self):
        def fn(large, phase):
            return large * 1e4, jnp.sin(phase) / 100

        with costing(ours_is_faster):
            large, phase = jnp.ones(5000, jnp.bfloat16), np.float32([1e30, 3e33])
            report = ops.tune(fn, large, phase, mode="high_performance").report
        self.assertEmpty(report.calls.replaced)

    def test_a_result_that_is_only_rounding_error_rejects_nothing(self):
        def fn(x):
            return jnp.exp(x), jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1

        with costing(ours_is_faster):
            self.assertEqual(ops.tune(fn, X).report.calls.replaced, {"cos": 1, "exp": 1, "sin": 1})

    def test_a_reproducible_function_keeps_its_formulas(self):
        with costing(ours_is_faster) as compiled:
            ops.tune(
                lambda x: ops.reproducible(model)(x)[2] + jnp.log(1 + jnp.exp(x)), X[0, :2][None]
            )
        self.assertFalse(any(choice.stabilizes for choice in compiled))

    @absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
    def test_the_stretch_and_the_size_of_its_blocks_are_chosen(self):
        def fn(x):
            return (x @ x.T).max(1), abs(x @ x[:2300].T).sum(1)

        def cost(choice):
            size, rows = choice.blocks or (0, ())
            return {0: 8, 2**20: 5, 2**18: 3}.get(size, 9) + (rows != (2300,)) * bool(size)

        x = np.random.default_rng(0).normal(size=(2400, 2)).astype(np.float32)
        with costing(cost):
            code = ops.tune(fn, x).report.code
        self.assertEqual(code, "jax.jit(ops.substitute(fn, only=[], blocks={2300: 262144}))")
        self.assertEqual(eval(code).lower(x).as_text().count("stablehlo.while"), 1)

    @absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
    def test_narrow_products_are_tried_in_float32(self):
        with costing(lambda choice: 2 - choice.widen_products):
            report = ops.tune(lambda x: x @ x.T, X.astype(jnp.bfloat16)).report
        self.assertEqual(report.code, "jax.jit(ops.substitute(fn, only=[], widen_products=True))")

    @absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
    def test_xlas_less_accurate_library_is_tried_only_in_the_fast_mode(self):
        for mode in "high_precision", "high_performance":
            with costing(lambda choice: 2 - choice.library + len(choice.only)):
                tuned = ops.tune(jnp.sin, X, mode=mode)
            self.assertEqual("ELTWISE" in tuned.report.code, mode == "high_performance")
            programs.assert_close(tuned(X), np.sin(X), 1e-6)

    def test_no_budget_runs_nothing(self):
        with mock.patch.object(candidates.Candidates, "outcome") as outcome:
            self.assertEqual(ops.tune(model, X, budget=0).report.code, "jax.jit(model)")
        outcome.assert_not_called()

    def test_a_transformed_function_is_not_called_by_the_name_of_its_original(self):
        self.assertEqual(ops.tune(jax.vmap(model), X[None], budget=0).report.code, "jax.jit(fn)")

    def test_with_a_real_clock(self):
        programs.assert_close(ops.tune(jnp.tanh, X, budget=5)(X), np.tanh(X))


class UseTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(costing(ours_is_faster))

    def test_transformations_and_other_shapes(self):
        tuned = ops.tune(jnp.sin, X)
        self.assertEqual("compiler_options" in tuned.report.code, support.ON_CPU)
        programs.assert_close(tuned(X[0]), np.sin(X[0]))
        programs.assert_close(tuned.lower(X).compile()(X), np.sin(X))
        programs.assert_close(jax.jit(lambda x: tuned(x) + tuned(X))(X), 2 * np.sin(X))
        for around in (lambda f: f), jax.jit:
            programs.assert_close(around(jax.vmap(jax.grad(tuned)))(X[0]), np.cos(X[0]))

    def test_an_integer_is_traced_as_under_jit(self):
        traced = []
        tuned = ops.tune(lambda x, n: (traced.append(1), jnp.exp(x) * n)[1], X, 1)
        before = len(traced)
        programs.assert_close(tuned(X, 3), 3 * np.exp(X))
        self.assertLen(traced, before)

    def test_what_jit_cannot_take(self):
        def fn(network, x, kind):
            return getattr(jnp, kind)(network(x))

        network = eqx.nn.MLP(8, 2, 4, 1, jnp.tanh, key=jax.random.key(0))
        tuned = ops.tune(fn, network, X[0], kind="exp")
        self.assertEqual(tuned.report.code, 'ops.substitute(fn, only=["exp", "tanh"])')
        programs.assert_close(tuned(network, X[1], kind="cos"), fn(network, X[1], "cos"))

    def test_what_jit_cannot_take_is_traced_once_and_sees_new_weights(self):
        traced = []

        def scaled(weights, x, rate, kind):
            traced.append(kind)
            return getattr(jnp, kind)(x) * weights[0] * rate

        weights = [jnp.float32(2)]
        tuned = ops.tune(functools.partial(scaled, weights), X, 0.5, "exp")
        self.assertIsInstance(tuned, ops.Tuned)
        tuned(X, 0.5, "exp")
        before, weights[0] = len(traced), jnp.float32(3)
        programs.assert_close(tuned(X, 0.25, "exp"), 0.75 * np.exp(X))
        self.assertLen(traced, before)
        self.assertIn("stablehlo", tuned.lower(X, 0.5, "exp").as_text())

    def test_an_object_that_may_change_unseen_is_read_at_each_call(self):
        settings = types.SimpleNamespace(scale=2)
        tuned = ops.tune(lambda x, settings: jnp.exp(x) * settings.scale, X, settings)
        for settings.scale in 2, 3:
            programs.assert_close(tuned(X, settings), settings.scale * np.exp(X))

    @parameterized.parameters("given", "inner", "inner and static")
    def test_donation(self, how):
        def update(big, x, n=0):
            return big.at[n].set(jnp.exp(x).sum())

        big, rest = jnp.zeros(100), [X, 0] if "static" in how else [X]
        if how == "given":
            tuned = ops.tune(update, big, X, donate_argnums=0)
        else:
            static = {"static_argnums": 2} if "static" in how else {}
            tuned = ops.tune(jax.jit(update, donate_argnums=0, **static), big, *rest)
        self.assertEqual(tuned.report.calls.replaced, {"exp": 1})
        self.assertFalse(big.is_deleted())
        programs.assert_close(tuned(big, *rest)[0], np.exp(X).sum())
        self.assertTrue(big.is_deleted())

    def test_options_reach_jit_and_the_code(self):
        def fn(x, kind):
            return getattr(jnp, kind)(x)

        tuned = ops.tune(fn, X, kind="exp", static_argnames="kind")
        self.assertIsInstance(tuned, ops.Tuned)
        for each in tuned, eval(tuned.report.code, globals(), {"fn": fn}):
            programs.assert_close(each(X, kind="cos"), np.cos(X))

    def test_a_flax_model_is_not_trained_by_the_search(self):
        nnx = libraries.imported("flax.nnx")

        def step(counter, x):
            counter[...] += 1
            return jnp.exp(x)

        counter = nnx.Variable(jnp.zeros(()))
        tuned = ops.tune(step, counter, X)
        self.assertEqual(counter[...], 0)
        tuned(counter, X)
        self.assertEqual(counter[...], 1)

    def test_effects_need_consent(self):
        def printing(x):
            jax.debug.print("ran")
            return jnp.exp(x)

        with contextlib.redirect_stdout(io.StringIO()) as output:
            with self.assertRaisesRegex(ValueError, "repeat its `debug_.*allow_effects=True"):
                ops.tune(lambda x: jax.lax.map(printing, x), X)
            self.assertEmpty(output.getvalue())

    def test_a_reference_is_put_back(self):
        def step(total, x):
            total[...] += jnp.exp(x)

        total = jax.new_ref(jnp.asarray(X))
        with self.assertRaisesRegex(ValueError, "allow_effects"):
            ops.tune(step, total, X)
        tuned = ops.tune(step, total, X, allow_effects=True)
        self.assertEqual(tuned.report.calls.replaced, {"exp": 1})
        tuned(total, X)
        programs.assert_close(total[...], X + np.exp(X))

    @parameterized.parameters(
        ({"mode": "fast"}, "high_performance"),
        ({"budget": -1}, "seconds"),
        ({"budget": "1"}, "seconds"),
    )
    def test_bad_options(self, options, message):
        with self.assertRaisesRegex(ValueError, message):
            ops.tune(model, X, **options)

    def test_a_bad_place_in_only(self):
        with self.assertRaisesRegex(ValueError, 'choose "summed" or "unsummed"'):
            ops.substitute(model, only=["sin:lone"])


class ReportTest(absltest.TestCase):
    def test_a_trial_that_did_not_hold_is_explained(self):
        def printed(trial):
            return repr(ops.Tuning("jax.jit(f)", 1.0, ops.Substitutions({}, {}), {"g": trial}))

        self.assertIn("reads 1.98, but that did not hold", printed(1.98))
        self.assertNotIn("did not hold", printed(1.02))


if __name__ == "__main__":
    absltest.main()
