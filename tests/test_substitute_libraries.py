"""`substitute` on programs that others wrote: Equinox with Optax, and Diffrax."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest

import jax_ascend_ops as ops
from tests import programs
from tests.programs import X


class LibraryTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))

    def test_training_follows_the_same_path(self):
        model = eqx.nn.MLP(1, 1, 16, 2, activation=jax.nn.gelu, key=jax.random.key(0))
        optimizer = optax.sgd(optax.cosine_decay_schedule(0.2, 40), momentum=0.9)

        def loss(model):
            return jnp.mean((jax.vmap(model)(X[:, None])[:, 0] - np.sin(2 * X)) ** 2)

        def step(model, state):
            value, gradient = eqx.filter_value_and_grad(loss)(model)
            updates, state = optimizer.update(gradient, state)
            return eqx.apply_updates(model, updates), state, value

        def losses(step):
            carried = model, state
            for _ in range(30):
                *carried, value = step(*carried)
                yield float(value)

        state = optimizer.init(eqx.filter(model, eqx.is_array))
        self.assertContainsSubset({"cos", "tanh"}, ops.substitutions(step, model, state).replaced)
        self.assertEmpty(programs.theirs(lambda: ops.substitute(step)(model, state)[2]))
        got = list(losses(ops.substitute(step)))
        np.testing.assert_allclose(got, list(losses(eqx.filter_jit(step))), rtol=1e-3)
        self.assertLess(got[-1], got[0] / 5)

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
        got = traced.lower().compile()(np.float32(0.5))
        programs.assert_close(got, (end, np.sin(end) / np.sin(0.5)), 1e-4)


if __name__ == "__main__":
    absltest.main()
