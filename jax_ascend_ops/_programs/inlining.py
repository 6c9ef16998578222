"""`inline`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import sums
from jax_ascend_ops._core.interop import written_out
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax.jaxprs import Read, Step
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.graph import Graph
from jax_ascend_ops._programs.interpreter import Rewrite

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class _Inlining(Rewrite):
    rewrites_rules = False  # Derivatives are safest on the primitive, which has its own rule.

    def replaces(self, eqn: JaxprEqn) -> bool:
        return eqn.primitive in (kernel_p, sums.sum_p)

    def enters(self, eqn: JaxprEqn) -> bool:
        return True

    def steps(self, program: Graph) -> Mapping[JaxprEqn, Step]:
        return {
            eqn: functools.partial(_step, eqn) if self.replaces(eqn) else self.usual_step(eqn)
            for eqn in program.eqns
        }


def _step(eqn: JaxprEqn, read: Read) -> Any:
    if eqn.primitive is sums.sum_p:
        return [sums.plain(read(eqn.invars[0]), **eqn.params)]
    return written_out.for_default_backend(eqn.params["kernel"], *map(read, eqn.invars))


def inline(fn: _F) -> _F:
    """`fn` with our kernels written out in JAX's own primitives, for tools that know no others.

    Values and bounds are those of the default backend, whose kernels may use float64; those of
    "portable" suit any device. Derivatives of the result are right, but bring our primitive back:
    to convert a gradient, take it inside, as in `inline(jax.grad(f))`.

    Args:
      fn: A function that JAX can trace. Its arguments are treated as by `substitute`.
    """
    tracing.check_callable("inline", fn)
    return cast(_F, tracing.transformed(fn, _Inlining()))
