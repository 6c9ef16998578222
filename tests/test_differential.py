"""Code that others wrote is no worse with our operators in it.

Wherever JAX's float32 value or gradient is finite and near its float64 one, so is ours.
"""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized
from jax.scipy import special, stats

import jax_ascend_ops as ops
from jax_ascend_ops._testing.sweeps import peers
from tests import programs, support

_SIZES = [
    0,
    1e-30,
    1e-8,
    1e-3,
    0.3,
    0.5,
    0.999,
    1,
    1.001,
    2,
    3,
    7.49,
    15.72,
    30,
    87,
    200,
    1e10,
    1e30,
]
EDGES = np.float32([*_SIZES, *np.negative(_SIZES), np.inf, -np.inf])
ROWS = 600
NEAR, OURS_NEAR = 1e-5, 1e-4  # Both round at each step, and ours are not JAX's roundings.


def arguments(count):
    """Rows of three, drawn from the edges, from around zero, and from the unit interval."""
    rng, shape = np.random.default_rng(count), (count, ROWS, 3)
    pools = [rng.choice(EDGES, shape), rng.normal(0, 3, shape), rng.uniform(0, 1, shape)]
    return list(np.choose(rng.integers(0, 3, (count, ROWS, 1)), pools).astype(np.float32))


def public_functions():
    modules = [jax.nn, special, optax.losses]
    modules += [m for _, m in sorted(vars(stats).items()) if inspect.ismodule(m)]
    for module in modules:
        for name, fn in sorted(vars(module).items()):
            is_twin = hasattr(module, f"log{name}")  # As pdf is the exponential of logpdf.
            if not (name.startswith("_") or is_twin or inspect.isclass(fn)) and callable(fn):
                yield f"{module.__name__.rpartition('.')[2]}.{name}", fn


def required(fn):
    parameters = inspect.signature(fn).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def value_and_gradient(fn, exact_products=False):
    def both(*row):
        y, pullback = jax.vjp(lambda *xs: support.first(fn(*xs)), *row)
        weights = 2.0 ** np.arange(y.size) if exact_products else np.linspace(1, 2, y.size)
        return y, pullback(jnp.asarray(weights, y.dtype).reshape(y.shape))[0]

    return jax.vmap(both)


def holds_our_operators(fn):
    """Whether it takes rows of floats, has a gradient, and is changed by `substitute`.

    Functions that iterate, or are very long, would take most of the time, and are left out.
    """
    try:
        rows = [support.shaped(3)] * required(fn)
        found = programs.census(fn, *rows)
        changed = any(support.OPERATORS[n].stands_for.name in found for n in programs.STANDING_IN)
        quick = changed and not {"while", "scan"} & set(found) and found.total() < 400
        return quick and bool(jax.eval_shape(value_and_gradient(fn), *arguments(len(rows))))
    except Exception:
        return False


FUNCTIONS = dict(public_functions())
GROUPS = 6
# Beside a tiny operand, two equal terms of this slope cancel. Any compiler may fuse just one of
# their products with the cotangent, so that is a power of two, and the products are exact.
CANCELLING = ("special.betaln",)


def boxcox(x, power):
    """JAX's value with the true slope. JAX's own slope cancels to zero, in float64 too."""
    fixed = jax.lax.stop_gradient(x)
    return special.boxcox(fixed, power) + (x - fixed) * fixed ** (power - 1)


REFERENCES = {"special.boxcox": boxcox}


def is_near(got, exact, tolerance):
    """Relative to the row's largest entry, since sums along a row cancel."""
    got, exact = (np.float64(v).reshape(ROWS, -1) for v in (got, exact))
    with np.errstate(invalid="ignore"):
        scale = np.where(np.isfinite(exact), abs(exact), 0).max(1, keepdims=True)
        floor = np.where(exact == 0, 1e-15, 1e-36)  # In float64 too, JAX's tanh′(30) is zero.
        return np.isfinite(got) & (
            abs(got - exact) <= tolerance * (abs(exact) + 0.01 * scale) + floor
        )


class LibraryTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))

    @parameterized.parameters(range(GROUPS))
    def test_values_and_gradients(self, group):
        chosen = [
            item for item in list(FUNCTIONS.items())[group::GROUPS] if holds_our_operators(item[1])
        ]
        self.assertGreater(len(chosen), 3)
        faults = []
        for name, fn in chosen:
            xs = arguments(required(fn))
            if name == "special.digamma":  # Below -8, JAX's slope is wrong in float64 too.
                xs[0] = np.where(xs[0] < -8, -xs[0], xs[0])
            both = functools.partial(value_and_gradient, exact_products=name in CANCELLING)
            plain = jax.jit(both(fn))
            with jax.enable_x64(True):
                exact = programs.run(both(REFERENCES.get(name, fn)), *map(np.float64, xs))
            ours = jax.jit(both(ops.substitute(fn)))(*xs)
            for kind, a, b, wanted in zip(
                ("value", "gradient"), ours, plain(*xs), exact, strict=True
            ):
                worse = is_near(b, wanted, NEAR) & ~is_near(a, wanted, OURS_NEAR)
                for i in np.flatnonzero(worse.any(1))[:2]:
                    found = [np.asarray(v)[i].tolist() for v in (*xs, a, b)]
                    faults.append(f"{name} {kind} ({worse.any(1).sum()} rows): {found}")
        self.assertEmpty(faults, "\n".join(faults))


class OperatorTest(parameterized.TestCase):
    @parameterized.parameters(name for name in support.OPERATORS if peers.peer(name))
    def test_a_slope_is_finite_wherever_that_of_jax_is(self, name):
        """Outside the domain too, and under a cotangent of zero, which is how `where` masks it."""
        arity = support.OPERATORS[name].arity

        def slopes(fn, operands):
            def pulled_back(xs):
                y, pullback = jax.vjp(fn, *xs)
                return [pullback(jnp.full_like(y, t)) for t in (0, 2.0**-10)]

            return jax.tree.leaves(list(map(pulled_back, operands)))

        x = np.concatenate([EDGES, np.float32([1e-6, -1e-7, 6e4, 3e38, -3e38, 11.05])])
        grid = [axis.ravel() for axis in np.meshgrid(*[x] * arity)]
        with np.errstate(over="ignore"):
            operands = [[axis.astype(dtype) for axis in grid] for dtype in ("float32", "float16")]
        ours, theirs = (
            programs.run(functools.partial(slopes, fn), operands)
            for fn in (support.operator(name), peers.peer(name))
        )
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            worse = np.isfinite(b) & ~np.isfinite(a)
            if name == "gamma":  # JAX saves two factors, and so can mask a slope that overflows.
                worse &= abs(np.float64(theirs[i | 1])) * 2**10 < float(jnp.finfo(b.dtype).max)
            self.assertFalse(worse.any(), (i, a.dtype, np.transpose(grid)[worse][:9].tolist()))

    @parameterized.parameters(name for name in support.OPERATORS if peers.peer(name))
    def test_a_value_is_finite_wherever_that_of_jax_is(self, name):
        grid = [axis.ravel() for axis in np.meshgrid(*[EDGES] * support.OPERATORS[name].arity)]
        ours, theirs = (
            support.first(jax.jit(fn)(*grid)) for fn in (support.operator(name), peers.peer(name))
        )
        self.assertEmpty(np.transpose(grid)[np.isfinite(theirs) & ~np.isfinite(ours)].tolist())

    def test_a_masked_branch(self):
        def signed_log(m):
            return lambda x: jnp.where(x >= 0, m.log1p(x), -m.log1p(-x))

        for fn in signed_log(ops), ops.substitute(signed_log(jnp)):
            self.assertEqual(jax.grad(fn)(3.0), 0.25)


if __name__ == "__main__":
    absltest.main()
