"""A program with the calls around it and its inputs, as source text and as functions."""

import dataclasses
import re

import jax.numpy as jnp
import numpy as np

from tests.generator import expressions, steps

DTYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16, "f16": jnp.float16}
_IMPORTS = """import jax, jax.numpy as jnp, numpy as np
from jax import lax
import jax_ascend_ops as ops
from tests.generator.internals import lowered_thresholds
f32, bf16, f16 = jnp.float32, jnp.bfloat16, jnp.float16"""
_SPECIAL = [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 100.0]


@dataclasses.dataclass(frozen=True)
class Case:
    """One trial of a wrapper.

    Attributes:
      roots: Pairs of an expression and whether it is returned, in the order of computing them.
      layers: The calls around the program, innermost first, each with a field for its function.
      sizes: The number of rows and of columns of the inputs.
      window: The rows and the columns of them that are left after shrinking.
      seed: It decides the inputs' values.
      shared: Whether a step that is used twice is computed once.
      lowered: Whether the size thresholds are lowered.
    """

    roots: tuple
    layers: tuple = ()
    dtype: str = "f32"
    sizes: tuple = (8, 8)
    window: tuple | None = None
    seed: int = 0
    shared: bool = True
    lowered: bool = True

    @property
    def parts(self):
        return expressions.parts(*(root for root, _ in self.roots))

    @property
    def ranges(self):
        return self.window or tuple(map(range, self.sizes))

    @property
    def shapes(self):
        """The shape of each input that the program reads."""
        (n, m), read = map(len, self.ranges), {part.text for part in self.parts}
        every = {"x": (n, m), "y": (n, m), "column": (n, 1), "row": (m,), "scalar": ()}
        return {name: shape for name, shape in every.items() if name in read}

    def definition(self):
        names = [f"{'r' if live else 'dead'}{i}" for i, (_, live) in enumerate(self.roots)]
        named = {name: root for name, (root, _) in zip(names, self.roots, strict=True)}
        returned = ", ".join(name for name in names if name.startswith("r"))
        lines = [*expressions.statements(named, self.shared), f"return [{returned}]"]
        return "\n    ".join([f"def f({', '.join(self.shapes)}):", *lines])

    def call(self, wrapped):
        text = "f"
        for layer in self.layers:
            text = layer.format(text) if wrapped or not layer.startswith("ops.") else text
        return text

    def _source(self):
        text = self.definition() + self.call(wrapped=True)
        used = [v for name, v in steps.HELPERS.items() if re.search(rf"(?<![\w.]){name}\(", text)]
        return "\n".join([_IMPORTS, *used, self.definition()])

    def function(self, wrapped=False, wide=False):
        """If `wide`, every type is float64, so that no cast rounds and nor does any constant."""
        names = {}
        exec(self._source(), names)
        if wide:
            names.update(dict.fromkeys(DTYPES, jnp.float64))
        return eval(self.call(wrapped), names)

    def script(self, inputs):
        """Source that prints the plain and the wrapped results."""
        lines, arguments = [self._source()], ", ".join(self.shapes)
        for name, x in zip(self.shapes, inputs, strict=True):
            values = ", ".join(map(str, np.float32(x).ravel()))
            lines.append(f"{name} = jnp.array([{values}], {self.dtype}).reshape({x.shape})")
        lines.append(f"print({self.call(wrapped=False)}({arguments}))")
        context = "with lowered_thresholds():\n    " * self.lowered
        return "\n".join([*lines, f"{context}print({self.call(wrapped=True)}({arguments}))"])

    def inputs(self, count):
        """For each input, `count` values of it along a new first axis."""
        rows, columns = self.ranges
        found = []
        for name, shape in self.shapes.items():
            rng = np.random.default_rng([self.seed, *name.encode()])
            x = _values(rng, (count, *self.sizes), DTYPES[self.dtype])
            x = x[:, rows if name not in ("row", "scalar") else [0]]
            x = x[:, :, columns if name not in ("column", "scalar") else [0]]
            found.append(x.reshape(count, *shape))
        return found


def _values(rng, shape, dtype):
    """Sets of values along the first axis.

    In half of the sets all elements are of one kind, so that reductions stay finite. In the others
    each element has a kind of its own.
    """
    limits, signs = jnp.finfo(dtype), rng.choice([1.0, -1.0], shape)
    signs[::3] = 1

    def powers(low, high):
        return signs * 2 ** rng.uniform(low, high, shape)

    kinds = [
        signs * rng.uniform(0, 3, shape),
        signs * rng.uniform(0, 1, shape),
        powers(-limits.nmant - 1, -limits.nmant / 3),  # Here 1 + x or cos(x) loses most of x.
        powers(1, 8),
        powers(limits.minexp + 1, 0),
        powers(limits.maxexp / 4, limits.maxexp - 0.1),
        rng.choice(_SPECIAL, shape),
    ]
    chosen = rng.integers(len(kinds), size=shape)
    for i in range(0, shape[0], 2):
        chosen[i] = i // 2 % len(kinds)
    return np.choose(chosen, kinds).astype(dtype)
