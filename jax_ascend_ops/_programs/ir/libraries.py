"""What other libraries' own primitives compute."""

from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir import tracing, walking
from jax_ascend_ops._programs.ir.program import is_float, type_of


def definition(eqn: JaxprEqn) -> Any:
    """Its jaxpr, if it is written in JAX's primitives, as Equinox's and Lineax's are. Or None."""
    impl = eqn.primitive.impl
    home = str(getattr(impl, "func", impl).__module__).partition(".")[0]
    if home in ("jax", "jax_ascend_ops") or not any(map(is_float, eqn.outvars)):
        return None

    def results(*operands: Any) -> list[Any]:
        return jax.tree.leaves(impl(*operands, **eqn.params))

    try:
        with eqn.ctx.manager, jax.enable_x64(False):
            body = tracing.jaxpr_of(results, map(type_of, eqn.invars))
    except Exception:  # It may run only on arrays that have values.
        return None
    return None if any(e.primitive is eqn.primitive for e, *_ in walking.walk(body.eqns)) else body


def raises_an_error(eqn: JaxprEqn) -> bool:
    """Whether it is a callback of Equinox's `error_if`, after which no result is returned."""
    callback = getattr(eqn.params.get("callback"), "callback_func", None)
    return getattr(callback, "__module__", None) == "equinox._errors"
