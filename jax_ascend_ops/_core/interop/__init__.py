"""Makes our primitive work with JAX's experimental tools.

It imports a tool only if the user's program has already imported it.
"""

import sys
from collections.abc import Callable, Sequence

from jax import Array

from jax_ascend_ops._core import primitive
from jax_ascend_ops._core.interop import jet, pallas, sparse

# Applies a kernel to its operands, and can be differentiated.
Bind = Callable[..., Sequence[Array]]


def special_bind() -> Bind | None:
    """What the tool that is tracing needs in place of `custom_jvp` and the primitive, if any."""
    if "jax.experimental.sparse" in sys.modules:
        sparse.register()
        if sparse.is_tracing():
            return primitive.bind
    if pallas.is_tracing():
        return pallas.bind
    if "jax.experimental.jet" in sys.modules:
        jet.register()
        if jet.is_tracing():
            return primitive.bind
    return None
