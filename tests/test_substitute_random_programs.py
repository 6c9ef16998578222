"""Random programs give the same result wrapped and unwrapped, within the bounds.

Each program is built together with its exact value and a running bound on its error.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from tests import bounds, programs, support

SHAPE = (2, 32)
ULP = 2.0**-23
# JAX states no bounds. On these arguments it is well inside 16 ULP, except beside a zero of lgamma.
JAX_ULPS, WORSE_IN_JAX = 16, {"lgamma": 128}
NESTINGS = (
    lambda f: f,
    jax.jit,
    jax.checkpoint,
    lambda f: lambda *xs: lax.map(lambda row: f(*row), xs),
    lambda f: lambda *xs: lax.cond(xs[0][0, 0] < 9, f, lambda *xs: xs[0], *xs),
)


@dataclasses.dataclass
class Node:
    """A step, its operands' places, its exact value, and its error's bound in ours and JAX's."""

    fn: object
    operands: tuple
    value: np.ndarray
    error: np.ndarray


def rounded(value, error, ulps=0.5):
    return value, error + np.reshape(ulps, (-1, 1, 1)) * ULP * (abs(value) + error)


def application(name, mode, nesting, nodes):
    """An operator, on operands that are first squeezed into its domain."""
    centre = max(support.OPERATORS[name].domain[0], 0) + 0.5

    def fn(*xs):
        return programs.primitive_function(name)(*(jnp.clip(x, -3, 3) / 8 + centre for x in xs))

    inputs = [rounded(np.clip(n.value, -3, 3) / 8 + centre, n.error / 8) for n in nodes]
    values = [x for x, _ in inputs]
    value, error = programs.exact(name, *values), 0
    for i, (x, spread) in enumerate(inputs):
        moved = programs.exact(name, *values[:i], x + 1e-7, *values[i + 1 :])
        error = error + (1.01 * abs(moved - value) / 1e-7 + 1e-4) * spread
    bound = bounds.bound(name, mode, np.float32, jax.default_backend())
    return nesting(fn), *rounded(value, error, [bound, WORSE_IN_JAX.get(name, JAX_ULPS)])


def product(a, b):
    error = abs(a.value) * b.error + abs(b.value) * a.error + a.error * b.error
    return jnp.multiply, *rounded(a.value * b.value, error)


def difference(a, b):
    return jnp.subtract, *rounded(a.value - b.value, a.error + b.error)


def row_mean(a):
    """In any order of summation."""

    def spread(x):
        return np.broadcast_to(x.mean(-1, keepdims=True), x.shape)

    error = spread(a.error + SHAPE[1] * ULP / 2 * (abs(a.value) + a.error))
    return lambda x: jnp.broadcast_to(x.mean(-1, keepdims=True), SHAPE), spread(a.value), error


def random_program(rng, names, mode, x):
    nodes = [Node(None, (), x.astype(float), np.zeros((2, *SHAPE)))]

    def add(build, arity):
        places = tuple(rng.integers(max(len(nodes) - 4, 0), len(nodes), arity))
        fn, value, error = build(*(nodes[i] for i in places))
        nodes.append(Node(fn, places, value, error))

    for name in names:
        nesting = NESTINGS[rng.integers(len(NESTINGS))]
        add(
            lambda *operands: application(name, mode, nesting, operands),  # noqa: B023
            support.OPERATORS[name].arity,
        )
        add(*[(product, 2), (difference, 2), (row_mean, 1)][rng.integers(3)])

    def program(x):
        values = [x]
        for node in nodes[1:]:
            values.append(node.fn(*(values[i] for i in node.operands)))
        return values

    return program, nodes


class RandomProgramTest(parameterized.TestCase):
    @parameterized.parameters(*enumerate(support.MODES))
    def test_results_agree_within_the_bounds(self, seed, mode):
        rng = np.random.default_rng(seed)
        offered = [name for name in programs.STANDING_IN if mode in support.OPERATORS[name].modes]
        # Between them, the modes' programs hold every operator.
        names = [*offered[seed :: len(support.MODES)], *rng.choice(offered, 2)]
        x = rng.uniform(-3, 3, SHAPE).astype(np.float32)
        program, nodes = random_program(rng, rng.permutation(names), mode, x)
        wrapped = ops.substitute(program, mode=mode)
        self.assertEmpty(programs.theirs(wrapped, x))
        results = zip(nodes, programs.run(wrapped, x), programs.run(program, x), strict=True)
        for node, ours, theirs in results:
            self.assertTrue(np.all(abs(np.float64(ours) - node.value) <= node.error[0]))
            self.assertTrue(np.all(abs(np.float64(ours) - np.float64(theirs)) <= node.error.sum(0)))


if __name__ == "__main__":
    absltest.main()
