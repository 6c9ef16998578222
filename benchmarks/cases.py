"""The inputs on which single operators are timed, and what `jnp` offers in their place."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops import _contract


@dataclasses.dataclass(frozen=True)
class Case:
    """An operator on inputs that are uniform up to `reach`, or log-uniform from 1 if it is huge."""

    name: str
    dtype: str
    reach: float

    @property
    def huge(self):
        return self.reach > _contract.FAST_TRIG_LIMIT

    @property
    def modes(self):
        row = _contract.OPERATORS.get(self.name)
        if self.dtype.startswith("complex") or (row and row.family == "exact"):
            return _contract.MODES[:1]
        portable_differs = self.dtype != "float64" and jax.default_backend() == "cpu"
        return [
            mode
            for mode in _contract.MODES
            if (mode != "portable" or portable_differs)
            and not (mode == "high_performance" and self.huge)
        ]

    def inputs(self, size):
        rng = np.random.default_rng(0)
        low = 1 if self.name == "acosh" else -self.reach
        x = self.reach ** rng.random(size) if self.huge else rng.uniform(low, self.reach, size)
        if self.dtype.startswith("complex"):
            x = x + 1j * rng.permutation(x)
        x = x.astype(jnp.dtype(self.dtype))
        return (x, np.roll(x, 1)) if self.name == "sincos_product" else (x,)


def cases(name, dtype):
    row = _contract.OPERATORS.get(name)
    if dtype.startswith("complex"):
        return [Case(name, dtype, 10)] if row and row.takes_complex else []
    if row is None and jnp.dtype(dtype).itemsize < 4:
        return []
    reach = {"asin": 1, "acos": 1, "atanh": 1, "tanh": 10, "cosh": 80, "sinh": 80}.get(name, 100)
    found = [Case(name, dtype, min(reach, 10) if dtype == "float16" and reach == 80 else reach)]
    if name in ("cos", "sin") and dtype in ("float32", "float64"):
        found.append(Case(name, dtype, 3e38 if dtype == "float32" else 1e308))
    return found


def jnp_peer(name):
    """How a user of `jnp` writes the operator."""
    composed = {
        "sincos": lambda x: (jnp.sin(x), jnp.cos(x)),
        "sincos_product": lambda a, b: (jnp.sin(a * b), jnp.cos(a * b)),
        "sinpi": lambda x: jnp.sin(jnp.pi * x),
        "cospi": lambda x: jnp.cos(jnp.pi * x),
    }
    return composed.get(name) or getattr(jnp, name)
