"""A wrapped reduction stores no more than JAX's does, and gives the same result in blocks."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from jax_ascend_ops._programs.ir import blocks, stretches
from tests import programs, support

MIB = 2**20


def gaps(x):
    return x[:, None] - x[None, :] / 2


def bell(x):
    return jnp.exp(-(gaps(x) ** 2))


def weighted_mean(x):
    weights = bell(x)
    return (weights * x[None, :]).sum(1) / weights.sum(1)


def in_space(x):
    points = jnp.stack([x, 2 * x, x * x], 1)
    return jnp.exp(-((points[:, None] - points[None, :]) ** 2).sum(-1)).sum(1)


REDUCTIONS = {
    "rows": lambda x: bell(x).sum(1),
    "columns": lambda x: bell(x).mean(0),
    "total": lambda x: bell(x).sum(),
    "max": lambda x: jnp.sin(gaps(x) / 9).max(1),
    "argmax": lambda x: jnp.sin(gaps(x)).argmax(1),
    "argmin_of_all": lambda x: jnp.sinh(gaps(x) * jnp.roll(x, 9)[None, :]).argmin(),
    "any": lambda x: (bell(x) > 0.999).any(0),
    "reducer": lambda x: lax.reduce(bell(x), np.float32(0), lambda a, b: b + a, [0]),
    "floor": lambda x: lax.reduce(bell(x), np.float32(0.5), lambda a, b: lax.max(b, a), [0, 1]),
    "chain": lambda x: jnp.tanh(jnp.sin(jnp.cos(bell(x)))).sum(1),
    "two_sums": weighted_mean,
    "variance": lambda x: bell(x).var(1),
    "norm": lambda x: jnp.linalg.norm(bell(x), axis=1),
    "einsum": lambda x: jnp.einsum("ij,ij->i", bell(x), gaps(x)),
    "vdot": lambda x: jnp.vdot(bell(x), bell(2 * x)),
    "transposed": lambda x: (bell(x) * (1 - jnp.eye(x.size))).T.sum(1),
    "joined": lambda x: jnp.concatenate([bell(x), bell(2 * x)], 1).sum(1),
    "nested": in_space,
    "softplus": lambda x: jax.nn.softplus(gaps(x)).sum(1),
    "bits": lambda x: jnp.where(jnp.signbit(jnp.sin(gaps(x))), 0, bell(x)).sum(1),
    "bfloat16": lambda x: bell(x.astype(jnp.bfloat16)).max(1),
}


def density(point, x):
    return jnp.exp(-((point - x) ** 2)).sum()


# Each takes the wrapper, and applies it inside another transformation.
OUTSIDE = {
    "grad": lambda wrap: jax.grad(wrap(lambda x: bell(x).sum())),
    "grad_of_max": lambda wrap: jax.grad(wrap(lambda x: jnp.sin(gaps(x) * 0.3).max(1).sum())),
    "vmap": lambda wrap: lambda x: jax.vmap(wrap(density), (0, None))(x, x),
    "vmap_of_grad": lambda wrap: lambda x: jax.vmap(jax.grad(wrap(density)), (0, None))(x, x),
    "second_order": lambda wrap: (
        lambda x: jax.jvp(jax.grad(wrap(lambda x: bell(x).sum())), [x], [x])[1]
    ),
    "scan": lambda wrap: wrap(
        lambda x: lax.scan(lambda y, _: (bell(y).mean(1), 0), x, length=2)[0]
    ),
}
FORMS = OUTSIDE | {name: lambda wrap, fn=fn: wrap(fn) for name, fn in REDUCTIONS.items()}


@contextlib.contextmanager
def blocks_of(size, shortest_row):
    with (
        mock.patch.object(blocks, "BLOCK", size),
        mock.patch.multiple(stretches, FEWEST_BLOCKS=1, SHORTEST_ROW=shortest_row),
    ):
        yield


def temporaries(fn, n):
    program = jax.jit(fn).lower(support.shaped(n)).compile(programs.UNOPTIMIZED)
    return program.memory_analysis().temp_size_in_bytes


@absltest.skipUnless(support.ON_CPU, "only the CPU's compiler is steered")
class MemoryTest(parameterized.TestCase):
    @parameterized.parameters(*FORMS)
    def test_the_terms_are_not_stored(self, name):
        self.assertLess(temporaries(FORMS[name](ops.substitute), 40_001), 256 * MIB)

    def test_nor_is_one_long_array(self):
        self.assertLess(
            temporaries(ops.substitute(lambda x: jnp.exp(x).sum()), 10**9 + 7), 64 * MIB
        )

    def test_the_wrapper_cures_a_typed_call(self):
        def typed(x):
            return ops.exp(gaps(x)).sum(1)

        self.assertGreater(temporaries(typed, 100_001), 2**35)
        self.assertLess(temporaries(ops.substitute(typed), 100_001), 64 * MIB)

    def test_inside_shard_map(self):
        mesh = jax.make_mesh((2,), ("a",), (AxisType.Auto,))
        fn = ops.substitute(REDUCTIONS["rows"])
        mapped = jax.shard_map(fn, mesh=mesh, in_specs=P("a"), out_specs=P("a"))
        self.assertLess(temporaries(mapped, 80_002), 64 * MIB)

    @parameterized.parameters(*FORMS)
    def test_blocks_give_the_same_result(self, name):
        x = np.random.default_rng(0).uniform(-1, 1, 61).astype(np.float32)
        with blocks_of(130, 8):
            lowered = jax.jit(FORMS[name](lambda f: ops.substitute(lambda *xs: f(*xs)))).lower(x)
        self.assertIn("stablehlo.while", lowered.as_text())
        got, expected = lowered.compile(programs.UNOPTIMIZED)(x), FORMS[name](jax.jit)(x)
        self.assertEqual(got.dtype, expected.dtype)
        tolerance = 2**-7 if name == "bfloat16" else 2e-5
        programs.assert_close(np.float64(got), np.float64(expected), tolerance)

    def test_the_slope_of_a_maximum_finds_every_maximum(self):
        def fn(a, b):
            return jnp.exp(a[:, None] * b[None] + 0.3).max(1).sum()

        a, b = (np.random.default_rng(n).normal(size=n).astype(np.float32) for n in (2310, 2100))
        top = np.where(a > 0, b.max(), b.min()).astype(float)
        for gradient in ops.substitute(jax.grad(fn)), jax.grad(ops.substitute(fn)):
            np.testing.assert_allclose(jax.jit(gradient)(a, b), top * np.exp(a * top + 0.3), 1e-5)

    def test_an_initial_value_is_not_applied_for_each_block(self):
        def fn(x):
            return lax.reduce(jnp.exp(x), np.float32(500), lambda a, b: b + a, [0])

        with blocks_of(8, 4):
            self.assertEqual(jax.jit(ops.substitute(fn))(jnp.zeros(30)), 530)

    def test_blocks_round_a_narrow_count_and_a_narrow_total_once(self):
        def fn(x):
            terms = jnp.exp(x) * lax.iota(x.dtype, x.size)
            return jnp.where(lax.iota("int32", x.size) % 3, 0, terms).astype("f4").sum(), terms @ x[
                ::-1
            ]

        x = jnp.zeros(3001, jnp.bfloat16)
        with blocks_of(301, 8):
            got, _ = jax.jit(ops.substitute(fn))(x)
            total = jax.jit(ops.substitute(lambda x: jnp.exp(x) @ jnp.cosh(x)))(x[:1204])
        self.assertEqual(got, np.arange(0, 3001, 3).astype(jnp.bfloat16).astype(float).sum())
        self.assertEqual(total, jnp.bfloat16(1204))


if __name__ == "__main__":
    absltest.main()
