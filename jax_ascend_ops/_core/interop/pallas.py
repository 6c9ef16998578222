"""Operators inside a Pallas kernel, whose compilers take no rule for a new primitive."""

import functools
import sys
from collections.abc import Sequence

import jax
from jax import Array, lax

from jax_ascend_ops._core import primitive, promotion
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._core.interop import written_out
from jax_ascend_ops._jax import features


def is_tracing() -> bool:
    """Whether the caller is a Pallas kernel. Only there does asking about the grid make sense."""
    pallas = sys.modules.get("jax.pallas") or sys.modules.get("jax.experimental.pallas")
    if pallas is None:
        return False
    try:
        pallas.num_programs(0)
    except ValueError:  # There is a grid, with no axes.
        return True
    except (AssertionError, AttributeError):
        return False
    return True


def bind(kernel: Kernel, *operands: Array) -> Sequence[Array]:
    """The kernel written out for Pallas's compilers; in interpret mode, the primitive as ever."""
    kernel.check_device(jax.default_backend())
    on_device = functools.partial(kernel.run, "accelerator")

    def interpreted(*operands: Array) -> Sequence[Array]:
        return primitive.bind(kernel, *written_out.tripwired(kernel, operands))

    def run(*operands: Array) -> Sequence[Array]:
        if jax.default_backend() == "gpu":  # Its compilers lack `platform_dependent`.
            return on_device(*operands)
        return lax.platform_dependent(
            *operands,
            mosaic=lambda *operands: tuple(on_device(*operands)),
            default=interpreted,
        )

    symbolic_zeros = features.PALLAS_TAKES_SYMBOLIC_ZEROS
    differentiable = written_out.with_derivatives(run, kernel, bind, symbolic_zeros)
    return differentiable(*promotion.broadcast(*operands))
