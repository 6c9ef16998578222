"""The inputs on which single operators are timed, and what `jnp` offers in their place."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing.sweeps import peers


@dataclasses.dataclass(frozen=True)
class Case:
    """An operator on its typical inputs up to `reach`, or log-uniform ones from 1 if it is huge.

    If `both_signs`, they start from -`reach`, although negative ones are not typical.
    """

    name: str
    dtype: str
    reach: float
    both_signs: bool = False

    @property
    def huge(self):
        return self.reach > _table.OPERATORS[self.name].fast_limit

    @property
    def modes(self):
        # In 16 bits, one kernel serves every mode of a function of one argument.
        if self.dtype.startswith("complex") or jnp.dtype(self.dtype).itemsize < 4:
            return [modes.DEFAULT_MODE]
        portable_differs = self.dtype != "float64" and jax.default_backend() == "cpu"
        return [
            mode
            for mode in _table.OPERATORS[self.name].modes_for(self.dtype)
            if (mode != "portable" or portable_differs)
            and not (mode == "high_performance" and self.huge)
        ]

    def inputs(self, size):
        operator, rng = _table.OPERATORS[self.name], np.random.default_rng(0)
        low = -self.reach if self.both_signs else max(operator.typical[0], -self.reach)
        x = self.reach ** rng.random(size) if self.huge else rng.uniform(low, self.reach, size)
        if self.dtype.startswith("complex"):
            x = x + 1j * rng.permutation(x)
        return tuple(np.roll(x.astype(jnp.dtype(self.dtype)), i) for i in range(operator.arity))


def cases(name, dtype):
    operator = _table.OPERATORS[name]
    if dtype.startswith("complex"):
        return [Case(name, dtype, 10)] if operator.takes_complex else []
    if operator.absolute and jnp.dtype(dtype).itemsize < 4:
        return []
    reach = operator.typical[1]
    found = [Case(name, dtype, min(reach, 10) if dtype == "float16" else reach)]
    if operator.fast_limit < np.inf and operator.stands_for and dtype in ("float32", "float64"):
        found.append(Case(name, dtype, 3e38 if dtype == "float32" else 1e308))
    if operator.above_zero and dtype == "float64":
        found.append(Case(name, dtype, reach, both_signs=True))
    return found


def jnp_peer(name):
    """How a user of `jnp` writes the operator."""
    composed = {
        "sincos": lambda x: (jnp.sin(x), jnp.cos(x)),
        "sincos_product": lambda a, b: (jnp.sin(a * b), jnp.cos(a * b)),
        "log_cosh": lambda x: jnp.log(jnp.cosh(x)),
        "sinpi": lambda x: jnp.sin(jnp.pi * x),
        "cospi": lambda x: jnp.cos(jnp.pi * x),
    }
    return peers.peer(name) or composed[name]
