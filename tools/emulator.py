"""Runs a traced kernel in NumPy, as any compiler and device might run it.

NumPy keeps subnormals, as a GPU does. Which products are fused into the sums that use them is the
caller's choice, and so are the values of chosen constants.
"""

import itertools
from unittest import mock

import jax
import numpy as np
from jax.extend.core import Literal

from jax_ascend_ops._arithmetic import compiler, in_numpy


def _exact_sum(a, b):
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a):
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def fma(a, b, c):
    """a·b + c, rounded once, but for cases as rare as one in 2^50."""
    if np.result_type(a, b) == np.float32:
        return (np.float64(a) * b + c).astype(np.float32)
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    total, rest = _exact_sum(product, c)
    rest = rest + (((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)
    return np.where(np.isfinite(rest) & (rest != 0), total + rest, total)


# In ULP. A GPU's float32 division and square root may be this far from the rounded result.
DIVISION_ERRORS = (0, -1, 1, -2, 2)


def _is_inexact(name, dtype):
    return name in ("div", "sqrt") and dtype == np.float32


def _moved(y, steps):
    """`y`, so many floats further from zero, where it is an ordinary number."""
    moved = (y.view(np.int32) + np.int32(steps)).view(np.float32)
    return np.where(np.isfinite(y) & (abs(y) > 1e-37), moved, y)


class Program:
    """A function of one scalar, as a flat list of steps."""

    def __init__(self, function, dtype):
        self.constants, self.steps, self._slots = {}, [], itertools.count(1)
        # LLVM sees through `opaque`, so it is no bar to fusing.
        with jax.enable_x64(True), mock.patch.object(compiler, "opaque", lambda x: x):
            traced = jax.make_jaxpr(function)(np.zeros((), dtype))
        self.outputs = self._flatten(traced, [0])
        self.divides = any(_is_inexact(name, dtype) for name, _, _, dtype in self.steps)

    def _constant(self, value, dtype):
        self.constants[slot := next(self._slots)] = np.asarray(value, dtype)
        return slot

    def _flatten(self, closed, arguments):
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        for v, value in zip(jaxpr.constvars, closed.consts, strict=True):
            slots[v] = self._constant(value, v.aval.dtype)

        def slot(v):
            return self._constant(v.val, v.aval.dtype) if isinstance(v, Literal) else slots[v]

        for equation in jaxpr.eqns:
            inputs, first = list(map(slot, equation.invars)), equation.outvars[0]
            if "jaxpr" in equation.params:
                outputs = self._flatten(equation.params["jaxpr"], inputs)
            else:
                outputs = [next(self._slots)]
                self.steps.append((equation.primitive.name, inputs, outputs[0], first.aval.dtype))
            slots.update(zip(equation.outvars, outputs, strict=True))
        return list(map(slot, jaxpr.outvars))

    @np.errstate(all="ignore")
    def __call__(self, x, fuse, replaced=None, division_error=0):
        """The results, where `fuse()` says of each chance to fuse whether it is taken.

        `replaced` maps constants to what stands in for them, which may be arrays. Every float32
        quotient and square root is off by `division_error`.
        """
        values, products = {0: x}, {}
        for slot, value in self.constants.items():
            is_float = value.dtype.kind == "f"
            values[slot] = (replaced or {}).get(float(value), value) if is_float else value
        for name, inputs, output, dtype in self.steps:
            operands = [np.asarray(values[slot]) for slot in inputs]
            if name == "mul" and dtype.kind == "f":
                products[output] = operands
            elif name == "neg" and inputs[0] in products:
                products[output] = (-products[inputs[0]][0], products[inputs[0]][1])
            fusible = name in ("add", "sub")
            sides = [i for i, slot in enumerate(inputs) if fusible and slot in products and fuse()]
            if sides:
                side, signs = sides[0], (1, -1 if name == "sub" else 1)
                a, b = products[inputs[side]]
                values[output] = fma(a * signs[side], b, operands[1 - side] * signs[1 - side])
            elif name == "fma":
                values[output] = fma(*operands)
            elif name in ("dynamic_slice", "squeeze"):  # Together they read a table's entry.
                values[output] = operands[0][tuple(operands[1:])]
            else:
                y = in_numpy.apply(name, operands, dtype)
                values[output] = _moved(y, division_error) if _is_inexact(name, dtype) else y
        return [values[slot] for slot in self.outputs]


def compilers(count):
    """Ways to fuse: never, always, and then at random, the same on every call."""
    yield from (lambda: False, lambda: True)
    for seed in range(count - 2):
        generator, share = np.random.default_rng(seed), (0.5, 0.85)[seed % 2]
        yield lambda generator=generator, share=share: generator.random() < share
