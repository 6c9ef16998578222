"""What can be told about an audited program without running it."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom, opened
from jax_ascend_ops._programs import graph, source_lines, widening
from jax_ascend_ops._programs.auditing import tracked


class Outline:
    """A program with its calls written out, and its printing left out.

    Attributes:
      programs: The flat form of the program, and of each body in it.
      bodies: For each loop, branch or call that is entered, the programs that it runs.
      steps: A number for each equation that can take blame.
      unshadowed: The equations that float64 cannot follow.
      coarsest: The floating type with the fewest bits.
    """

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.jaxpr = jaxpr
        self.programs: dict[Jaxpr, graph.Graph] = {}
        self.bodies: dict[JaxprEqn, list[Any]] = {}
        self.steps: dict[JaxprEqn, int] = {}
        self.unshadowed: list[JaxprEqn] = []
        self.coarsest: np.dtype = np.dtype(np.float64)
        self._visit(jaxpr, None)
        self.tolerance = tracked.tolerance(self.coarsest)

    def _visit(self, jaxpr: Jaxpr, caller: Any) -> None:
        if jaxpr in self.programs:
            return
        flat = graph.flattened(jaxpr, rules=False, caller=caller)
        silent = [eqn for eqn in flat.eqns if not eqn.primitive.name.startswith("debug_")]
        program = graph.Graph(graph.Graph(silent, flat.results).live, flat.results)
        self.programs[jaxpr] = program
        for eqn in program.eqns:
            if bodies := _bodies(eqn):
                self.bodies[eqn] = bodies
                for body in map(opened, bodies):
                    built_in = graph.is_call(eqn) and source_lines.is_built_in(body)
                    self._visit(body, eqn.source_info.traceback if built_in else caller)
            else:
                self._note(eqn)

    def _note(self, eqn: JaxprEqn) -> None:
        reals = _real_types(eqn.outvars)
        self.coarsest = _coarsest([self.coarsest, *reals])
        if not reals or eqn.primitive.name in widening.DECISIONS | widening.MOVES:
            return
        if widening.can_be_widened(eqn):
            self.steps[eqn] = len(self.steps)
        else:
            self.unshadowed.append(eqn)


def _real_types(atoms: Sequence[Atom]) -> list[np.dtype]:
    dtypes = (getattr(atom.aval, "dtype", bool) for atom in atoms)
    return [jnp.finfo(dtype).dtype for dtype in dtypes if widening.is_float(dtype)]


def _coarsest(dtypes: Iterable[np.dtype]) -> np.dtype:
    return max([np.dtype(np.float64), *dtypes], key=lambda dtype: float(jnp.finfo(dtype).eps))


def results_by_precision(jaxpr: Jaxpr) -> list[list[int]]:
    """The positions of the floating results, grouped by the coarsest type that each is made in."""
    whole = Outline(jaxpr)
    program, made_in = whole.programs[jaxpr], dict[Var, np.dtype]()
    for eqn in program.eqns:
        inside = (Outline(opened(body)).coarsest for body in whole.bodies.get(eqn, ()))
        before = (made_in[var] for var in graph.variables(eqn.invars) if var in made_in)
        coarsest = _coarsest([*inside, *before, *_real_types(eqn.outvars)])
        made_in |= dict.fromkeys(eqn.outvars, coarsest)
    groups: dict[np.dtype, list[int]] = {}
    for i, atom in enumerate(program.results):
        if own := _real_types([atom]):
            before = (made_in[var] for var in graph.variables([atom]) if var in made_in)
            groups.setdefault(_coarsest([*own, *before]), []).append(i)
    return list(groups.values())


def _bodies(eqn: JaxprEqn) -> list[Any]:
    name, params = eqn.primitive.name, eqn.params
    if graph.is_high_level(eqn):
        return [graph.expansion(eqn)]
    if name == "cond":
        return list(params["branches"])
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "custom_linear_solve":
        return [params["jaxprs"].solve]
    entered = name == "scan" or graph.is_call(eqn)
    return [value for value in params.values() if entered and graph.is_jaxpr(value)]
