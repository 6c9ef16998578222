"""What the tests of whole-program transformations share."""

import collections

import jax
import numpy as np
from jax.extend import core

from tests import support

STANDING_IN = [name for name, operator in support.OPERATORS.items() if operator.stands_for]
X = np.linspace(-0.9, 0.8, 8, dtype=np.float32)


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from equations(inner)


def census(fn, *args):
    """How often each primitive occurs. Ours is named as in "sin:portable"."""
    return collections.Counter(
        str(eqn.params.get("kernel", eqn.primitive.name))
        for eqn in equations(jax.make_jaxpr(fn)(*args))
    )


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


def assert_close(got, expected, tolerance=2e-6):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
