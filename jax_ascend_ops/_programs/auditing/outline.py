"""What can be told about an audited program without running it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jax_ascend_ops._arithmetic.jaxprs import opened
from jax_ascend_ops._programs import graph, source_lines
from jax_ascend_ops._programs.auditing import tracked, widening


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
        flat = graph.flattened(jaxpr, lambda _: True, lambda _: False, rules=False, caller=caller)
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
        dtypes = [getattr(var.aval, "dtype", bool) for var in eqn.outvars]
        reals = [jnp.finfo(dtype).dtype for dtype in dtypes if tracked.is_float(dtype)]
        self.coarsest = max([self.coarsest, *reals], key=lambda dtype: float(jnp.finfo(dtype).eps))
        if not reals or eqn.primitive.name in widening.DECISIONS | widening.MOVES:
            return
        if widening.can_be_widened(eqn):
            self.steps[eqn] = len(self.steps)
        else:
            self.unshadowed.append(eqn)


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
