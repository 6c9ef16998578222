"""`inline`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import sums
from jax_ascend_ops._core.interop import written_out
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax.jaxprs import Read
from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.ir import flattening, kinds, rewriting
from jax_ascend_ops._programs.ir.composite import Target
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.ir.rewriting import Descent

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class _Inlining:
    reads_constants = False

    def __call__(self, closed: Any, caller: Any = None) -> Program:
        # Rules stay, since derivatives are safest on the primitive, which has a rule of its own.
        descent = Descent(self, _is_ours, enters=lambda _: True)

        def opens(eqn: JaxprEqn) -> bool:
            return flattening.is_plain_call(eqn) and descent.reaches(eqn)

        program = flattening.flatten(closed, opens, _is_kernel, caller)
        steps = {eqn: functools.partial(_step, eqn) for eqn in filter(_is_kernel, program.eqns)}
        wide = (eqn for eqn in program.eqns if kinds.title(eqn) == "ascend_wide")
        steps |= {eqn: functools.partial(self._lowered, eqn) for eqn in wide}
        return rewriting.replaced(program, descent.steps(program) | steps)

    def _lowered(self, eqn: JaxprEqn, read: Read) -> Any:
        if not jax.enable_x64.value:  # JAX cannot lower some float64 functions without it.
            raise ValueError(
                "inline cannot write out wide=True unless x64 is on; use jax.enable_x64"
            )
        target = Target([jax.default_backend()], is_one_cpu=False)
        lower = functools.partial(eqn.params["composite"].lower, eqn.params["jaxpr"], target=target)
        operands = list(map(read, eqn.invars))
        return self(jax.make_jaxpr(lower)(operands))(*operands)


def _is_kernel(eqn: JaxprEqn) -> bool:
    return eqn.primitive in (kernel_p, sums.sum_p)


def _is_ours(eqn: JaxprEqn) -> bool:
    return _is_kernel(eqn) or kinds.title(eqn) in ("ascend_draw", "ascend_reduction", "ascend_wide")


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
    arguments.check_callable("inline", fn)
    return cast(_F, wrapping.transformed(fn, _Inlining))
