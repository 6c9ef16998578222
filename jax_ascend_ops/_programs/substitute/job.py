"""A list of passes, with what they need to know."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir import flattening, kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_float, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent
from jax_ascend_ops._programs.substitute import policy, readers
from jax_ascend_ops._programs.substitute.policy import Policy
from jax_ascend_ops._programs.substitute.saturation import Use

Pass = Callable[[Program, "Job"], Program]
_ALSO_STABILIZED = "cumsum gather integer_pow reduce_sum scatter-add scatter-sub select_n sqrt"


@dataclasses.dataclass(frozen=True)
class Job:
    """Flattens a jaxpr, and runs each pass in turn.

    Attributes:
      policy: What may be replaced.
      passes: Each takes a program and this job, and gives a program.
      use: What the program around this one does with its results; None if there is none.
      enclosing: The equations that this program is a body of, from the outside in.
    """

    policy: Policy
    passes: tuple[Pass, ...]
    use: Use | None = None
    enclosing: tuple[JaxprEqn, ...] = ()

    def __call__(self, closed: Any, caller: Any = None) -> Program:
        program = flattening.flatten(closed, self._opens, self._merges, caller)
        for each in self.passes:
            program = each(program, self)
        return program

    @property
    def reads_constants(self) -> bool:
        return self.policy.stabilizes

    def descent(self, use: Use, *eqn: JaxprEqn) -> Descent:
        """The same job, for the bodies of an equation whose results have this use."""
        job = dataclasses.replace(self, use=use, enclosing=self.enclosing + eqn)
        # In a rule, a stretch would tie values to tangents, which a gradient has to take apart.
        rules = dataclasses.replace(job, policy=dataclasses.replace(self.policy, blocks=()))
        return Descent(job, self._examines, lambda eqn: not self.policy.why_closed(eqn), rules)

    def _examines(self, eqn: JaxprEqn) -> bool:
        """Under `stabilize`, a root, a variance or a select needs no function to be replaced."""
        if self.policy.stabilizes and eqn.primitive.name in _ALSO_STABILIZED.split():
            return any(map(is_float, eqn.outvars))
        if self.policy.stabilizes and kinds.has(eqn, Kind.MULTIPLICATION):  # It may get a table.
            return type_of(eqn.outvars[0]).dtype.itemsize == 2
        if self.policy.wide and kinds.has(eqn, readers.SELECTING):  # See `round_products`.
            return True
        if self.policy.blocks and kinds.has(eqn, Kind.REDUCTION | Kind.BILINEAR):
            return True
        if self.policy.widens_products and policy.is_narrow_product(eqn):
            return True
        if name := policy.exact_rewrite(eqn):
            return self.policy.allows(name) and not self.policy.only_reports
        return policy.is_inexact(eqn) or policy.operator_for(eqn) is not None

    def _opens(self, eqn: JaxprEqn) -> bool:
        """A formula may span any call. Otherwise a long call that has nothing of ours stays one."""
        if not flattening.is_plain_call(eqn):
            return False
        if self.policy.stabilizes:
            return not self.policy.why_closed(eqn)
        return _is_light(eqn) or (
            not self.policy.why_closed(eqn) and self.descent(Use.PLAIN).reaches(eqn)
        )

    def _merges(self, eqn: JaxprEqn) -> bool:
        """With slices merged, x[0] is the same operand each time that a formula writes it."""
        is_slice = self.policy.stabilizes and eqn.primitive.name == "slice"
        return is_slice or self.policy.replaces(eqn)


def _is_light(call: JaxprEqn) -> bool:
    """Whether a call holds only cheap steps and reductions, as `jnp.where` and `jnp.mean` do.

    Such a call is written out, since it would hide a kernel's result from the sum that reads it.
    """

    def is_heavy(eqn: JaxprEqn) -> bool:
        light = kinds.has(eqn, flattening.CHEAP | Kind.REDUCTION) and not walking.bodies(eqn)
        return not (light or flattening.is_plain_call(eqn))

    return not walking.holds(call, is_heavy)
