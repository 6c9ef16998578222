"""What can be told about each result of a program without running it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import flattening, kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_float, type_of, variables


class Origin(NamedTuple):
    """What lies on the way to a value.

    Attributes:
      coarsest: The floating type with the fewest bits.
      mixed: Whether a sum or a product of many terms does.
      periodic: Whether a periodic function does.
    """

    coarsest: np.dtype
    mixed: bool = False
    periodic: bool = False


def origins(closed: Any) -> list[Origin]:
    program, found = flattening.flatten(closed, flattening.is_closed_call), dict[Var, Origin]()

    def before(atoms: Sequence[Atom]) -> list[Origin]:
        return [found[var] for var in variables(atoms) if var in found]

    for eqn in program.live:
        own = (_of(inner) for inner, *_ in walking.walk([eqn]))
        found |= dict.fromkeys(eqn.outvars, _union([*own, *before(eqn.invars)]))
    return [_union([*_of_types([x]), *before([x])]) for x in program.results]


def coarsest(eqns: Iterable[JaxprEqn]) -> np.dtype:
    return _union([_of(eqn) for eqn, *_ in walking.walk(eqns)]).coarsest


def _of(eqn: JaxprEqn) -> Origin:
    real = any(map(is_float, eqn.outvars))
    mixes = kinds.has(eqn, Kind.SUM | Kind.BILINEAR) or eqn.primitive.name == "fft"
    dtype = _union(_of_types(eqn.outvars)).coarsest
    return Origin(dtype, real and mixes, real and kinds.computes(eqn, Kind.PERIODIC))


def _of_types(atoms: Sequence[Atom]) -> list[Origin]:
    return [Origin(jnp.finfo(type_of(x).dtype).dtype) for x in atoms if is_float(x)]


def _union(parts: Sequence[Origin]) -> Origin:
    dtypes, mixed, periodic = zip(Origin(np.dtype(np.float64)), *parts, strict=True)
    return Origin(min(dtypes, key=lambda each: jnp.finfo(each).nmant), any(mixed), any(periodic))
