"""Whether a candidate gives the plain program's results. Each result is judged by itself."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._programs.audit import dataflow, reference

# How far a result may be from the plain one, in norm, by the bytes of the narrowest float that it
# is made with. Both have rounding errors, which a gradient or a long loop magnifies.
_TOLERANCES = {8: 1e-9, 4: 1e-3, 2: 5e-2, 1: 0.25}
# A result that is mostly rounding error may have so many times the plain one's.
_NOISE = 8


class Agreement:
    """Compares with `plain`: the results of a jaxpr on these arrays, and then any final state."""

    def __init__(self, closed: Any, arrays: Sequence[Any], plain: Sequence[Any]) -> None:
        self._closed, self._arrays, self._plain = closed, arrays, list(map(_flat, plain))
        narrowest = [each and each.coarsest for each in dataflow.origins(closed)]
        narrowest += [dataflow.coarsest(closed.eqns)] * (len(plain) - len(narrowest))
        self._tolerances = [0 if t is None else _TOLERANCES[t.itemsize] for t in narrowest]

    def holds_for(self, results: Sequence[Any]) -> bool:
        """Whether they have the plain integers, and are near the plain floats that are finite."""
        return all(self._is_near(i, _flat(y)) for i, y in enumerate(results))

    @np.errstate(all="ignore")
    def _is_near(self, index: int, ours: np.ndarray) -> bool:
        plain = self._plain[index]
        if plain.dtype.kind not in "fc":
            return np.array_equal(plain, ours)
        finite = np.isfinite(plain)
        unit = abs(plain[finite]).max(initial=0) or 1  # So that no square overflows.

        def size(x: np.ndarray) -> float:
            return float(np.linalg.norm(x[finite] / unit))

        if size(ours - plain) <= self._tolerances[index] * size(plain):
            return True
        exact = self._shadows.get(index)
        return exact is not None and size(ours - exact) <= _NOISE * size(plain - exact) < np.inf

    @functools.cached_property
    def _shadows(self) -> dict[int, np.ndarray]:
        """The floating results in float64. They show up one that is only rounding error."""
        if self._closed.effects:
            return {}
        return dict(enumerate(map(_flat, reference.Reference(self._closed, self._arrays).exact)))


def _flat(x: Any) -> np.ndarray:
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    array = np.asarray(x).ravel()
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return array
    return array.astype(complex if array.dtype.kind == "c" else float)
