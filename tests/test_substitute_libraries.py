"""`substitute` on programs that others wrote: Diffrax, Equinox, Flax, Keras and NumPyro."""

import contextlib
import functools
import io
import subprocess
import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from examples import substitute as example
from tests import libraries, programs

wrap = functools.partial(ops.substitute, only=())  # It compiles faster.
BATCH = programs.X.reshape(4, 2)


class LibraryCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))


class LibraryTest(LibraryCase):
    def test_no_library_is_imported(self):
        code = (
            "import sys, jax_ascend_ops as ops; ops.substitute(lambda x: x)(1.0);"
            "assert not {'equinox', 'flax', 'keras', 'numpyro'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", code], check=True)

    def test_an_equinox_model_as_the_callable(self):
        model = eqx.nn.MLP(2, 1, 2, 1, activation=jnp.tanh, key=jax.random.key(0))

        def slopes(wrapper):
            return eqx.filter_jit(eqx.filter_grad(lambda m: wrapper(m)(BATCH[0]).sum()))(model)

        programs.assert_close(slopes(ops.substitute), slopes(lambda m: m))
        abstract = eqx.filter_eval_shape(lambda: model)
        self.assertEqual(ops.substitutions(abstract, BATCH[0]).replaced, {"tanh": 1})

    def test_the_example_trains_as_it_would_unwrapped(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            got = example.main()
        for name in ("cos", "tanh"):  # In Optax's schedule, and in GELU.
            self.assertRegex(output.getvalue(), rf"(?m)^{name} +\d+  replaced")
        expected = example.train(eqx.filter_jit(example.step), *example.start())
        np.testing.assert_allclose(got[:20], expected[:20], rtol=1e-3)
        self.assertLess(got[-1], got[0] / 100)

    def test_a_solve_and_its_gradient(self):
        def solve(start):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, _: jnp.sin(y)),
                diffrax.Bosh3(),
                t0=0,
                t1=1,
                dt0=0.1,
                y0=start,
                stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
                max_steps=64,
            ).ys[0]

        traced = jax.jit(jax.value_and_grad(ops.substitute(solve))).trace(np.float32(0.5))
        names = {eqn.primitive.name for eqn in programs.equations(traced.jaxpr)}
        self.assertEqual(names & {"sin", "cos", "ascend_kernel"}, {"ascend_kernel"})
        end = 2 * np.arctan(np.e * np.tan(0.25))  # y' = sin y has tan(y / 2) grow as e^t.
        got = traced.lower().compile(programs.UNOPTIMIZED)(np.float32(0.5))
        programs.assert_close(got, (end, np.sin(end) / np.sin(0.5)), 1e-4)


class FlaxTest(LibraryCase):
    def setUp(self):
        super().setUp()
        self.nnx = nnx = libraries.imported("flax.nnx")

        class Model(nnx.Module):
            def __init__(self):
                rngs = nnx.Rngs(jax.random.key(0, impl="rbg"))
                self.first = nnx.Linear(2, 2, rngs=rngs)
                self.second = nnx.Linear(2, 2, rngs=rngs)
                self.second.kernel = self.first.kernel
                self.norm = nnx.BatchNorm(2, rngs=rngs)
                self.dropout = nnx.Dropout(0.25, rngs=rngs)
                self.sizes = [1.0]

            def __call__(self, x):
                return self.second(self.dropout(jnp.tanh(self.norm(self.first(x))))) * self.sizes[0]

            def loss(self, x):
                return jnp.mean(self(x) ** 2)

        self.Model = Model

    def assert_same_state(self, got, expected):
        def arrays(node):
            leaves = jax.tree.leaves(self.nnx.state(node))
            return [x for x in leaves if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)]

        programs.assert_close(arrays(got), arrays(expected), 1e-5)

    @parameterized.parameters(
        "step", "step in jit", "jit in step", "loss", "loss in jit", "closure", "method", "partial"
    )
    def test_training_is_as_unwrapped(self, form):
        nnx = self.nnx

        def train(form):
            model = self.Model()
            optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)

            def step(model, optimizer, x, loss=self.Model.loss):
                value, slopes = nnx.value_and_grad(loss)(model, x)
                optimizer.update(model, slopes)
                return value, slopes

            round_loss = functools.partial(step, loss=ops.substitute(self.Model.loss))
            closure = wrap(lambda x: step(model, optimizer, x))
            partial = wrap(functools.partial(step, model, optimizer))
            run = {
                None: nnx.jit(step),
                "step": ops.substitute(step),
                "step in jit": nnx.jit(wrap(step)),
                "jit in step": wrap(nnx.jit(step)),
                "loss": round_loss,
                "loss in jit": nnx.jit(round_loss),
                "closure": lambda model, optimizer, x: closure(x),
                "method": nnx.jit(functools.partial(step, loss=lambda m, x: wrap(m.loss)(x))),
                "partial": lambda model, optimizer, x: partial(x),
            }[form]
            results = [run(model, optimizer, BATCH) for _ in range(3)]
            self.assertIs(model.first.kernel, model.second.kernel)
            self.assertEqual(optimizer.step[...], 3)
            return jax.tree.leaves(results), (model, optimizer)

        if not hasattr(FlaxTest, "unwrapped"):
            FlaxTest.unwrapped = train(None)
        results, state = train(form)
        programs.assert_close(results, FlaxTest.unwrapped[0], 1e-5)
        self.assert_same_state(state, FlaxTest.unwrapped[1])

    @parameterized.parameters(False, True)
    def test_a_model_is_read_at_each_call(self, closed_over):
        model, twin = self.Model(), self.Model()
        fn = wrap((lambda x: model(x)) if closed_over else model)

        def double(model):
            model.first.kernel[...] *= 2

        for change in (id, double, self.Model.eval, lambda m: m.sizes.insert(0, 2.0)):
            change(model), change(twin)
            programs.assert_close(fn(BATCH), twin(BATCH), 1e-5)
        self.assert_same_state(model, twin)

    def test_a_model_that_is_only_read_under_jax_jit(self):
        model = self.Model()
        with self.assertRaisesRegex(Exception, "Cannot mutate"):
            jax.jit(wrap(model))(BATCH)
        model.eval()
        with jax.checking_leaks():
            programs.assert_close(jax.jit(wrap(lambda x: model(x)))(BATCH), model(BATCH), 1e-5)

    def test_an_inner_scan_keeps_no_tracer_of_a_closed_over_model(self):
        layer = self.Model().first

        def body(x, _):
            return layer(x), None

        def fn(x):
            return jax.lax.scan(body, x, length=2)[0]

        programs.assert_close(wrap(fn)(BATCH), fn(BATCH))

    def test_a_variable_that_is_both_passed_and_closed_over(self):
        count = self.nnx.Variable(jnp.zeros(()))
        holder = self.nnx.Dict(count=count)

        @wrap
        def fn(holder):
            holder["count"][...] += 1
            count[...] *= 2

        with jax.checking_leaks():
            fn(holder), fn(holder)
        self.assertEqual(count[...], 6)

    def test_attributes_that_are_added_set_and_removed(self):
        nnx, model = self.nnx, self.Model()
        model.old = nnx.Param(jnp.zeros(()))

        @wrap
        def fn(model, x):
            model.seen = nnx.Intermediate(x + model.seen[...] if hasattr(model, "seen") else x)
            model.calls = getattr(model, "calls", 0) + 1
            if hasattr(model, "old"):
                del model.old
            return model, nnx.List([model.first])

        for _ in range(2):
            same, new = fn(model, BATCH)
        self.assertIs(same, model)
        self.assertIs(new[0], model.first)
        self.assertEqual((model.calls, hasattr(model, "old")), (2, False))
        programs.assert_close(nnx.pop(model, nnx.Intermediate)["seen"][...], 2 * BATCH)
        new.append(model.second)  # It belongs to the caller's trace.
        with self.assertRaisesRegex(Exception, "Cannot mutate"):
            jax.jit(lambda x: fn(model, x)[0].calls)(BATCH)

    def test_linen(self):
        model = libraries.imported("flax.linen").Dense(2)
        variables = model.init(jax.random.key(0, impl="rbg"), BATCH)
        got = wrap(model.apply)(variables, BATCH), wrap(model.bind(variables))(BATCH)
        programs.assert_close(got, (model.apply(variables, BATCH),) * 2)

    def test_a_report_changes_nothing(self):
        model = self.Model()
        self.assertEqual(ops.substitutions(model, BATCH).replaced, {"rsqrt": 1, "tanh": 1})
        self.assert_same_state(model, self.Model())


class KerasTest(LibraryCase):
    def setUp(self):
        super().setUp()
        keras = libraries.imported("keras")
        layers = keras.layers.Dense(2, "tanh", kernel_initializer="ones")
        self.model = keras.Sequential(
            [keras.Input((2,)), layers, keras.layers.BatchNormalization()]
        )

    def test_inference_sees_new_weights(self):
        fn = wrap(self.model)
        for first in True, False:
            self.model.set_weights([w + 0.25 for w in self.model.get_weights()])
            with programs.compilations() as compiled:
                got = fn(BATCH)
            programs.assert_close(got, self.model(BATCH), 1e-5)
            self.assertTrue(first or not compiled)

    def test_a_stateless_call_is_as_unwrapped(self):
        model = self.model
        variables = [
            [v.value for v in vs]
            for vs in (model.trainable_variables, model.non_trainable_variables)
        ]

        def loss(call, weights):
            y, statistics = call(weights, variables[1], BATCH, training=True)
            return jnp.sum(y**3), statistics

        got, expected = (
            jax.jit(jax.value_and_grad(functools.partial(loss, call), has_aux=True))(variables[0])
            for call in (ops.substitute(model.stateless_call), model.stateless_call)
        )
        programs.assert_close(got, expected, 1e-4)

    def test_a_call_that_updates_variables_is_refused(self):
        before = self.model.get_weights()
        with self.assertRaisesRegex(RuntimeError, "mutates an argument.*stateless_call"):
            wrap(self.model)(BATCH, training=True)
        programs.assert_close(self.model.get_weights(), before)


class NumPyroTest(LibraryCase):
    def setUp(self):
        super().setUp()
        self.numpyro = libraries.imported("numpyro")

    def model(self):
        numpyro, normal = self.numpyro, self.numpyro.distributions.Normal

        def model(y):
            mean = jnp.sin(numpyro.sample("angle", normal(0, 1)))
            with numpyro.plate("data", len(y)):
                numpyro.sample("y", normal(mean, 1), obs=y)

        return model

    def test_a_wrapped_model_is_refused(self):
        infer, model = self.numpyro.infer, ops.substitute(self.model())
        mcmc = infer.MCMC(infer.NUTS(model), num_warmup=1, num_samples=1, progress_bar=False)
        with self.assertRaisesRegex(RuntimeError, "has side effects.*'angle'.*potential_fn"):
            mcmc.run(jax.random.key(0), programs.X)
        with self.assertRaisesRegex(RuntimeError, "has side effects"):
            self.numpyro.handlers.seed(model, 0)(programs.X)

    def test_an_earlier_call_does_not_hide_the_sites(self):
        numpyro = self.numpyro
        fn = wrap(lambda x: numpyro.deterministic("y", 2 * x))
        fn(programs.X)
        with self.assertRaisesRegex(RuntimeError, "has side effects"):
            numpyro.handlers.trace(fn).get_trace(programs.X)

    def test_a_pure_function_may_be_wrapped_inside_a_model(self):
        numpyro, double = self.numpyro, wrap(lambda x: 2 * x)
        sites = numpyro.handlers.trace(lambda x: numpyro.deterministic("y", double(x)))
        programs.assert_close(sites.get_trace(programs.X)["y"]["value"], 2 * programs.X)

    def test_the_potential_is_as_unwrapped(self):
        infer, model = self.numpyro.infer, self.model()
        potential = functools.partial(infer.util.potential_energy, model, (programs.X,), {})
        with self.numpyro.handlers.seed(rng_seed=0):
            got = jax.value_and_grad(ops.substitute(potential))({"angle": jnp.float32(0.5)})
        programs.assert_close(got, jax.value_and_grad(potential)({"angle": jnp.float32(0.5)}))

    def test_variational_inference_is_as_unwrapped(self):
        infer, model = self.numpyro.infer, self.model()
        guide = infer.autoguide.AutoDelta(model)
        svi = infer.SVI(model, guide, self.numpyro.optim.SGD(0.01), infer.Trace_ELBO())
        start = svi.init(jax.random.key(0, impl="rbg"), programs.X)

        def fit(update):
            state, _ = update(start, programs.X)
            state, loss = update(state, programs.X)
            return svi.get_params(state), loss

        programs.assert_close(fit(ops.substitute(svi.update)), fit(jax.jit(svi.update)), 1e-5)


if __name__ == "__main__":
    absltest.main()
