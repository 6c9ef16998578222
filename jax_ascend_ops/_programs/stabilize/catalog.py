"""Every rule, with its two sides turned from text into functions and patterns.

The written side is traced at the program's dtype, so constants are rounded alike, and JAX's own
functions are matched as this jax defines them. The longest patterns are tried first.
"""

import ast
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import Array, lax

from jax_ascend_ops import _table
from jax_ascend_ops._core import derivatives
from jax_ascend_ops._core.definition import Operator, Rule
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.ir import flattening
from jax_ascend_ops._programs.stabilize import matching, reading, softmax
from jax_ascend_ops._programs.stabilize.matching import Pattern
from jax_ascend_ops._programs.stabilize.terms import UNKNOWN, Node
from jax_ascend_ops._programs.substitute.operators import placeholder

VARIABLES = ("x", "a", "b", "label")

_FROM_JNP = "abs cos cosh exp log inf log1p maximum pi sin sqrt sum tanh where zeros_like"
_NAMES = {name: getattr(jnp, name) for name in _FROM_JNP.split()} | {
    "jax": jax,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "sigmoid": lax.logistic,
}


@functools.cache
def _names_in(text: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))


def _evaluated(text: str, names: Mapping[str, Any]) -> Array:
    """The value of one side of a rule. The text is always from this package's own source."""
    return eval(text, {"__builtins__": {}} | _NAMES | dict(names))


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """A rule, and the operator, or the other function, that it stands beside."""

    owner: Operator | Callable[..., Array]
    rule: Rule

    @property
    def name(self) -> str:
        return self.owner.name if isinstance(self.owner, Operator) else self.owner.__name__

    @functools.cached_property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if name in _names_in(self.rule.written)]

    @property
    def operators(self) -> list[Operator]:
        """The operators that the stable form may call."""
        calls_owner = not self.rule.stable or self.name in _names_in(self.rule.stable)
        found = [self.owner] * calls_owner + list(self.rule.using)
        return [each for each in found if isinstance(each, Operator)]

    def written(self, *operands: Array) -> Array:
        return _evaluated(self.rule.written, dict(zip(self.variables, operands, strict=True)))

    def stable(self, *operands: Array, axis: softmax.Axis, mode: Mode) -> Array:
        """For a rule with a condition, the last operand is the value as it is written."""
        if not isinstance(self.owner, Operator) and not self.rule.stable:
            return self.owner(*operands, axis)
        names: dict[str, Any] = {f.__name__: f for f in self.rule.using if callable(f)}
        names |= {op.name: functools.partial(placeholder, op, mode) for op in self.operators}
        names |= zip(self.variables, operands, strict=False)
        y = _evaluated(self.rule.stable or f"{self.name}({', '.join(self.variables)})", names)
        if not self.rule.where:
            return y
        return jnp.where(_evaluated(self.rule.where, names), y, operands[-1])


# A square root is exact already, and so has no operator for its rule to stand beside.
_DIFFERENCE_OF_ROOTS = Rule(
    "sqrt(x + a) - sqrt(x)",
    "quotient(a, sqrt(x + a) + sqrt(x))",
    (derivatives.quotient,),
    where="(x > 0) & (a > -0.5 * x) & (a < 4 * x) & (x + a < inf)",
)
FORMULAS = [Formula(jnp.sqrt, _DIFFERENCE_OF_ROOTS)]
FORMULAS += [Formula(op, rule) for op in _table.OPERATORS.values() for rule in op.rules] + [
    Formula(function, rule) for function, rules in softmax.RULES.items() for rule in rules
]


def patterns(dtype: np.dtype) -> Mapping[Formula, Pattern]:
    """The pattern of each formula that JAX can compute in this dtype."""
    # JAX traces some of its functions differently under its flags.
    flags = frozenset(name for name, value in jax.config.values.items() if value is True)
    return _patterns(dtype, flags)


@functools.cache
def _patterns(dtype: np.dtype, flags: Hashable) -> Mapping[Formula, Pattern]:
    return {formula: pattern for formula in FORMULAS if (pattern := _pattern(formula, dtype))}


def _pattern(formula: Formula, dtype: np.dtype) -> Pattern | None:
    """The formula as JAX traces it, with each constant rounded to the dtype."""
    types = [jax.ShapeDtypeStruct((3,), dtype)] * len(formula.variables)
    try:
        with jax.enable_x64(jax.enable_x64.value or dtype.itemsize == 8):
            closed = jax.make_jaxpr(formula.written)(*types)
    except (TypeError, ValueError, NotImplementedError):  # JAX lacks it in this dtype.
        return None
    program = flattening.flatten(closed)
    reader = reading.Reader(known=program.consts)
    for eqn in program.live:
        reader.read(eqn)
    term = reader.term(program.results[0])
    variables = tuple(reader.term(var).node for var in closed.jaxpr.invars)
    nodes = _nodes(term.node)
    unknown = {node for node in nodes if node.kind == UNKNOWN}
    if unknown != set(variables) or closed.out_avals[0].dtype != dtype:
        return None  # A step that cannot be read must not pass for a variable.
    # JAX spells its own functions in one way.
    regrouped = not (formula.rule.written.startswith("jax.") or formula.rule.where)
    return Pattern(
        term, variables, regrouped, len(nodes - unknown), matching.functions_near(term) or set()
    )


def _nodes(root: Node) -> set[Node]:
    found, waiting = set(), [root]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [x.node for x in node.operands]
    return found
