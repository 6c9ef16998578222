"""`substitute` inside and outside JAX's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from tests import programs, support
from tests.programs import X

FAST = "high_performance"


@jax.custom_jvp
def odd_forward_rule(x):
    return jnp.sin(x)


odd_forward_rule.defjvp(lambda xs, ts: (odd_forward_rule(*xs), ts[0] * jnp.cosh(xs[0])))


@jax.custom_vjp
def odd_reverse_rule(x):
    return x * 2


odd_reverse_rule.defvjp(
    lambda x: (x * 2, (x, jnp.sin(x))), lambda r, g: (g * r[1] * jnp.cosh(r[0]),)
)


def solved(x):
    def divide(_, b):
        return b / jnp.cosh(x)

    return lax.custom_linear_solve(lambda v: v * jnp.cosh(x), x, divide, symmetric=True)


def with_a_reference(x):
    total = jax.new_ref(x)

    def add(_, carry):
        total[...] += jnp.sin(total[...])
        return carry

    lax.fori_loop(0, 2, add, 0)
    return total[...]


NESTS = {
    "jit": lambda x: jax.jit(lambda y: jnp.sin(y * X) + x)(x),
    "scan": lambda x: lax.scan(lambda c, y: (jnp.sin(c + y), jnp.cosh(x)), x, x)[0],
    "cond": lambda x: lax.cond(x[0] < 0, jnp.sin, lambda y: jnp.tanh(y * X), x),
    "checkpoint": lambda x: jax.checkpoint(lambda y: jnp.sin(jnp.sin(y * X)))(x),
    "custom_jvp": odd_forward_rule,
    "custom_vjp": lambda x: jnp.sin(odd_reverse_rule(x)),
    "custom_vjp_in_scan": lambda x: lax.map(odd_reverse_rule, jnp.sin(x)),
    "linear_solve": solved,
    "gelu": jax.nn.gelu,
}


def total(fn):
    return lambda x: jnp.sum(fn(x))


class NestingTest(parameterized.TestCase):
    @parameterized.parameters(*NESTS)
    def test_values_and_gradients(self, name):
        fn = NESTS[name]

        def both(f):
            return jax.value_and_grad(total(f))

        expected = programs.run(both(fn), X)
        inside, outside = ops.substitute(both(fn), mode=FAST), both(ops.substitute(fn, mode=FAST))
        wrapped = jax.jit(lambda x: [inside(x), outside(x)])
        self.assertEmpty(programs.theirs(wrapped, X))
        programs.assert_close(programs.run(wrapped, X), [expected] * 2, 1e-5)

    def test_while_loop(self):
        def fn(x):
            return lax.while_loop(lambda y: jnp.cosh(y[0]) > 1.1, jnp.sin, x)

        self.assertEmpty(programs.theirs(ops.substitute(fn), X))
        programs.assert_close(ops.substitute(fn)(X), fn(X))

    def test_rules_of_a_higher_order(self):
        wrapped = jax.vmap(jax.grad(jax.grad(ops.substitute(odd_forward_rule))))
        self.assertEmpty(programs.theirs(wrapped, X))
        programs.assert_close(programs.run(wrapped, X), np.sinh(X))

    def test_symbolic_zeros_reach_a_rule(self):
        @jax.custom_vjp
        def fn(x, y):
            return x * y, x

        def backward(x, cotangents):
            self.assertIsInstance(cotangents[1], jax.custom_derivatives.SymbolicZero)
            return cotangents[0] * jnp.sin(x), None

        fn.defvjp(lambda x, y: (fn(x.value, y.value), x.value), backward, symbolic_zeros=True)
        gradient = jax.grad(lambda x: ops.substitute(fn)(x, X)[0].sum())
        self.assertEmpty(programs.theirs(gradient, X))
        programs.assert_close(programs.run(gradient, X), np.sin(X))

    def test_checkpoint_still_recomputes(self):
        fn = ops.substitute(jax.checkpoint(lambda x: jnp.sin(jnp.sin(x))))
        _, pullback = jax.eval_shape(lambda x: jax.vjp(fn, x), X)
        self.assertLen(jax.tree.leaves(pullback), 1)

    def test_a_closed_over_tracer(self):
        def fn(a):
            return ops.substitute(lambda x: jnp.sin(a * x))(X).sum()

        programs.assert_close(jax.jit(jax.grad(fn))(2.0), np.sum(X * np.cos(2 * X)))

    def test_twice(self):
        wrapped = ops.substitute(ops.substitute(NESTS["cond"], only=["sin"]), mode=FAST)
        self.assertEqual(programs.ours(wrapped, X), {"sin:high_precision", f"tanh:{FAST}"})

    def test_references(self):
        self.assertEmpty(programs.theirs(ops.substitute(with_a_reference), X))
        programs.assert_close(ops.substitute(with_a_reference)(X), with_a_reference(X))

    def test_effects_run_once_and_in_order(self):
        seen = []

        def step(x, _):
            jax.debug.callback(seen.append, x, ordered=True)
            return jnp.cos(x), None

        ops.substitute(lambda x: lax.scan(step, x, length=3))(np.float32(0))
        jax.effects_barrier()
        programs.assert_close(np.array(seen), np.array([0, 1, np.cos(1)]))

    def test_symbolic_shapes(self):
        def fn(x):
            return jnp.sum(jnp.sin(x) * jnp.cos(x), axis=1) / x.shape[0]

        shape = support.shaped(*jax.export.symbolic_shape("n, m"))
        exported = jax.export.export(jax.jit(ops.substitute(fn)))(shape)
        self.assertNotIn("stablehlo.sine", exported.mlir_module())
        programs.assert_close(exported.call(X.reshape(2, 4)), fn(X.reshape(2, 4)))

    def test_named_scopes_stay(self):
        fn = ops.substitute(jax.named_scope("my_layer")(jax.jit(lambda x: jnp.sin(x) * x)))
        self.assertIn("my_layer", jax.jit(fn).lower(X).as_text(debug_info=True))


class RandomTest(parameterized.TestCase):
    def test_draws_move_by_rounding_only(self):
        def draw(key):
            return jax.random.cauchy(key, [64]), jax.random.gumbel(key, [64])

        def both(seed):
            key = jax.random.key(seed, impl="rbg")
            return ops.substitute(draw)(key), draw(key)

        self.assertEmpty(programs.theirs(lambda: ops.substitute(draw)(jax.random.PRNGKey(0))))
        programs.assert_close(*programs.run(both, 0))

    def test_a_rejection_sampler_is_left(self):
        @jax.jit
        def sample(key, rejects):
            def again(state):
                key, own = jax.random.split(state[0])
                return key, jnp.sin(jax.random.uniform(own)), state[2] + 1

            return lax.while_loop(rejects, again, (key, 0.0, 0))[1]

        key = jax.random.key(0)
        by_chance = jax.tree_util.Partial(lambda state: state[1] < 0.5)
        by_count = jax.tree_util.Partial(lambda state: state[2] < 5)
        self.assertIn("rejection sampler", str(ops.substitutions(sample, key, by_chance)))
        self.assertEqual(programs.theirs(ops.substitute(sample), key, by_chance), {"sin"})
        self.assertEmpty(programs.theirs(ops.substitute(sample), key, by_count))

    @parameterized.parameters(jax.random.poisson, jax.random.gamma)
    def test_jax_samplers_that_reject_are_left(self, sampler):
        wrapped = ops.substitute(lambda key: sampler(key, 1e5, [2]))
        self.assertEmpty(programs.ours(lambda: wrapped(jax.random.key(0))))


@absltest.skipUnless(support.ON_CPU, "needs eight devices")
class ShardingTest(parameterized.TestCase):
    @parameterized.parameters(AxisType.Auto, AxisType.Explicit)
    def test_shardings_stay(self, axis_type):
        def fn(x):
            return jnp.sin(x) * jnp.cos(x), jnp.sum(jnp.cos(2 * x), axis=1)

        mesh = jax.make_mesh((4, 2), ("a", "b"), (axis_type,) * 2)
        values = np.random.default_rng(0).uniform(-1, 1, (256, 512)).astype(np.float32)
        x = jax.device_put(values, NamedSharding(mesh, P("a", "b")))
        with jax.set_mesh(mesh):
            program = jax.jit(ops.substitute(fn)).lower(x).compile(programs.UNOPTIMIZED)
            got, expected, text = program(x), programs.run(fn, x), program.as_text()
        for a, b in zip(got, expected, strict=True):
            self.assertTrue(a.sharding.is_equivalent_to(b.sharding, a.ndim))
        self.assertNotRegex(text, "all-gather|all-to-all")
        programs.assert_close(got, expected, 1e-5)

    @parameterized.parameters(ops.substitute, ops.stabilize, ops.reproducible)
    def test_sums_that_are_left_unreduced(self, wrapper):
        def fn(x):
            y, partial = jnp.exp(x), P(unreduced={"a"})
            total = lax.reduce_sum(y, (0,), out_sharding=partial)
            dots = [jnp.einsum("ki,ki->i", a, x, out_sharding=partial) for a in (x, y)]
            product = jnp.einsum("ki,kj->ij", y, x, out_sharding=partial)
            return [jax.reshard(each, P()) for each in (total, dots[0] + dots[1], product)]

        x = np.linspace(0, 1, 32, dtype=np.float32).reshape(8, 4)
        expected = [np.exp(x).sum(0), ((x + np.exp(x)) * x).sum(0), np.exp(x).T @ x]
        with jax.set_mesh(jax.make_mesh((4,), ("a",), (AxisType.Explicit,))):
            for wrapped in wrapper(fn), jax.jit(wrapper(fn)):
                programs.assert_close(wrapped(jax.device_put(x, P("a"))), expected)

    def test_reproducible_refuses_to_return_partial_sums(self):
        fn = ops.reproducible(lambda x: lax.reduce_sum(x, (0,), out_sharding=P(unreduced={"a"})))
        mesh = jax.make_mesh((4,), ("a",), (AxisType.Explicit,))
        with jax.set_mesh(mesh), self.assertRaisesRegex(ValueError, "`reduce_sum` with unreduced"):
            fn(jax.device_put(X, P("a")))

    def test_a_jit_keeps_its_out_sharding(self):
        sharding = NamedSharding(jax.make_mesh((8,), ("a",), (AxisType.Auto,)), P("a"))
        wrapped = ops.substitute(jax.jit(jnp.sin, out_shardings=sharding))
        self.assertEmpty(programs.theirs(wrapped, X))
        for each in wrapped, ops.reproducible(wrapped):
            self.assertTrue(each(X).sharding.is_equivalent_to(sharding, 1))

    @parameterized.parameters(True, False)
    def test_shard_map(self, check_vma):
        def mapped(fn):
            mesh = jax.make_mesh((4,), ("a",), (AxisType.Auto,))
            return jax.shard_map(fn, mesh=mesh, in_specs=P("a"), out_specs=P(), check_vma=check_vma)

        def body(x):
            x = lax.scan(lambda y, _: (jnp.sin(y) + lax.pmean(y, "a"), None), x, length=2)[0]
            return lax.psum(x.sum(), "a")

        forms = ops.substitute(mapped(body)), mapped(ops.substitute(body))
        both = jax.jit(lambda x: [jax.value_and_grad(wrapped)(x) for wrapped in forms])
        self.assertEmpty(programs.theirs(both, X))
        expected = programs.run(jax.value_and_grad(mapped(body)), X)
        programs.assert_close(programs.run(both, X), [expected] * 2)


if __name__ == "__main__":
    absltest.main()
