"""What a pass may know about an array that a program closes over."""

from typing import Any

import jax
import numpy as np


def only_value(value: Any) -> float | None:
    """The one real number that all its elements are, if that is known."""
    kinds = np.floating, np.integer, np.bool_
    real = np.isscalar(value) or any(jax.dtypes.issubdtype(value.dtype, kind) for kind in kinds)
    if isinstance(value, jax.core.Tracer | jax.Ref) or not real or np.iscomplexobj(value):
        return None
    if isinstance(value, jax.Array) and value.size != 1:  # It may be large, and on another device.
        return None
    array = np.asarray(value)
    if not array.size:
        return None
    words = array.view(f"u{array.itemsize}")  # So that zeros of two signs differ.
    if words.flat[-1] != words.flat[0] or (array.size > 2 and (words != words.flat[0]).any()):
        return None
    return array.flat[0].item()
