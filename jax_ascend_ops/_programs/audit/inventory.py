"""What can be told about an audited program without running it."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom, opened
from jax_ascend_ops._programs.audit import tracked
from jax_ascend_ops._programs.ir import flattening, kinds, source_lines, walking, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_float, type_of, variables

_KNOWN = Kind.ELEMENTWISE | Kind.MOVE | Kind.REDUCTION | Kind.SUM | Kind.PRODUCT | Kind.EXTREME
_KNOWN |= Kind.ORDERING | Kind.BILINEAR | Kind.OTHER_ALGEBRA


class Inventory:
    """A program with its calls written out, and its printing left out.

    Attributes:
      programs: The flat form of the program, and of each body in it.
      bodies: For each loop, branch or call that is entered, the programs that it runs.
      steps: A number for each equation that can take blame.
      unshadowed: The equations that float64 cannot follow.
      coarsest: The floating type with the fewest bits.
    """

    def __init__(self, closed: Any) -> None:
        self.jaxpr = opened(closed)
        self.programs: dict[Jaxpr, Program] = {}
        self.bodies: dict[JaxprEqn, list[Any]] = {}
        self.steps: dict[JaxprEqn, int] = {}
        self.unshadowed: list[JaxprEqn] = []
        self.coarsest: np.dtype = np.dtype(np.float64)
        waiting: list[tuple[Jaxpr, Any]] = [(self.jaxpr, None)]
        for jaxpr, caller in waiting:
            if jaxpr not in self.programs:
                flat = flattening.flatten(jaxpr, flattening.is_closed_call, caller=caller)
                silent = (eqn for eqn in flat.eqns if not eqn.primitive.name.startswith("debug_"))
                self.programs[jaxpr] = flat.having(silent).pruned()
                for eqn in self.programs[jaxpr].eqns:
                    for body in self._note(eqn):
                        waiting.append((opened(body), caller or source_lines.caller_of(eqn, body)))
        self.tolerance = tracked.tolerance(self.coarsest)

    def _note(self, eqn: JaxprEqn) -> list[Any]:
        """Enters an equation in the tables, and gives the programs that it runs."""
        if bodies := _bodies(eqn):
            self.bodies[eqn] = bodies
            return bodies
        reals = _real_types(eqn.outvars)
        self.coarsest = _coarsest([self.coarsest, *reals])
        if reals and not kinds.has(eqn, Kind.DECISION | Kind.MOVE):
            if is_shadowed(eqn):
                self.steps[eqn] = len(self.steps)
            else:
                self.unshadowed.append(eqn)
        return []


def is_shadowed(eqn: JaxprEqn) -> bool:
    """Whether the shadow follows it.

    It does not follow a callback, a collective, or a factorisation whose result is not unique.
    """
    known = kinds.has(eqn, _KNOWN) and not kinds.has(eqn, Kind.COLLECTIVE)
    return (known and not widening.keeps_its_types(eqn)) or kinds.title(eqn) == "ascend_wide"


def _real_types(atoms: Sequence[Atom]) -> list[np.dtype]:
    return [jnp.finfo(type_of(atom).dtype).dtype for atom in atoms if is_float(atom)]


def _coarsest(dtypes: Iterable[np.dtype]) -> np.dtype:
    return max([np.dtype(np.float64), *dtypes], key=lambda dtype: float(jnp.finfo(dtype).eps))


def coarsest_types(closed: Any) -> list[np.dtype | None]:
    """For each result, the coarsest type that it is made in, or None if it is no float."""
    whole = Inventory(closed)
    program, made_in = whole.programs[whole.jaxpr], dict[Var, np.dtype]()

    def before(atoms: Sequence[Atom]) -> list[np.dtype]:
        return [made_in[var] for var in variables(atoms) if var in made_in]

    for eqn in program.eqns:
        inside = (Inventory(body).coarsest for body in whole.bodies.get(eqn, ()))
        coarsest = _coarsest([*inside, *before(eqn.invars), *_real_types(eqn.outvars)])
        made_in |= dict.fromkeys(eqn.outvars, coarsest)
    return [
        _coarsest([*_real_types([x]), *before([x])]) if is_float(x) else None
        for x in program.results
    ]


def _bodies(eqn: JaxprEqn) -> list[Any]:
    name, params = eqn.primitive.name, eqn.params
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "custom_linear_solve":
        return [params["jaxprs"].solve]
    entered = name in ("cond", "scan") or kinds.has(eqn, Kind.CALL) or kinds.is_high_level(eqn)
    return walking.bodies(eqn) if entered else []
