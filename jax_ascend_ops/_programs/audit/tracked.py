"""A value of an audited program, together with its shadow, and what counts as an error."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._programs.ir.widening import widened

# The relative error that is too much. It is 256 ULP of a float32, 32 of a
# float16 and 16 of a bfloat16, which is well above what the roundings of a sound program add up to.
_TOLERANCES = {"float32": 2.0**-15, "float16": 2.0**-5, "bfloat16": 2.0**-3}
_COARSEST_TOLERANCE = 0.5


class Tracked(NamedTuple):
    """A value with its shadow and blame. Only floats, real or complex, have a shadow or a blame.

    Attributes:
      actual: What the program computes.
      shadow: What it would compute in float64, if it made the same decisions.
      blame: For each element, a bit for each step that has spoilt it; None if blame is not traced.
      own: For a condition that the shadow may decide for itself, its decision and their blame.
    """

    actual: Array
    shadow: Any = None
    blame: Any = None
    own: tuple[Array, Any] | None = None

    @property
    def miss(self) -> Array:
        """The absolute error."""
        return abs(widened(self.actual) - self.shadow)

    @property
    def error(self) -> Array:
        """The relative error: infinite if the value is not finite, and 0 if its shadow is not."""
        ratio = (self.miss / abs(self.shadow)).astype(np.float32)
        return jnp.where(jnp.isfinite(self.actual), jnp.where(ratio > 0, ratio, 0), np.inf)


def tolerance(dtype: Any) -> float:
    """The relative error that is too much, in a program whose coarsest type this is."""
    real = jnp.finfo(dtype).dtype
    return _TOLERANCES.get("float32" if real.itemsize > 4 else real.name, _COARSEST_TOLERANCE)
