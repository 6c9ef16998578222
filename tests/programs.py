"""What the tests of whole-program transformations share."""

import collections
import contextlib

import gmpy2
import jax
import numpy as np
from jax.extend import core

from jax_ascend_ops._testing import references
from tests import support

STANDING_IN = [name for name, operator in support.OPERATORS.items() if operator.stands_for]
X = np.linspace(-0.9, 0.8, 8, dtype=np.float32)
UNOPTIMIZED = {"xla_backend_optimization_level": 0}


def equations(jaxpr, once=False):
    """All of them. A deferred reduction's also stand outside it, and `once` leaves its own out."""
    for eqn in jaxpr.eqns:
        yield eqn
        if once and "composite" in eqn.params:
            continue
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from equations(inner, once)


def census(fn, *args, once=False):
    """How often each primitive occurs. Ours is named as in "sin:portable"."""
    return collections.Counter(
        str(eqn.params.get("kernel", eqn.primitive.name))
        for eqn in equations(jax.make_jaxpr(fn)(*args), once)
    )


@contextlib.contextmanager
def compilations(stages=("backend_compile_duration",)):
    """Gives a list that grows whenever JAX goes through one of these stages of compiling."""
    found = []

    def listen(event, *_, **__):
        found.extend([event] * event.endswith(stages))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def run(fn, *args):
    """`fn(*args)` as one program, with LLVM's optimiser off, which takes most of the time."""
    return jax.jit(fn, compiler_options=UNOPTIMIZED)(*args)


def root(sine, a):
    """The x at which sine(x) = a, by a search that has no derivative of its own."""

    def search(f, x):
        return jax.lax.while_loop(lambda x: abs(f(x)) > 1e-6, lambda x: x - f(x), x)

    return jax.lax.custom_root(lambda x: sine(x) - a, a, search, lambda g, y: y / g(1.0))


def theirs(fn, *args):
    """The operators that are still JAX's."""
    found = census(fn, *args)
    return {name for name in STANDING_IN if support.OPERATORS[name].stands_for.name in found}


def ours(fn, *args):
    return {name for name in census(fn, *args) if ":" in name}


def primitive_function(name):
    """The `lax` function of the primitive that an operator stands for."""
    return getattr(jax.lax, support.OPERATORS[name].stands_for.name)


def operands(name, dtype=np.float32):
    x = support.in_domain(name, 8, dtype)
    return (x,) if support.OPERATORS[name].arity == 1 else (abs(x), x[::-1])


def exact(name, *xs):
    """An operator's first result, by MPFR."""
    context = gmpy2.context(precision=80)

    def one(*values):
        return float(references.precise_results(name, context, *map(float, values))[0])

    with np.errstate(all="ignore"):
        return np.vectorize(one)(*xs)


def assert_close(got, expected, tolerance=2e-6):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
