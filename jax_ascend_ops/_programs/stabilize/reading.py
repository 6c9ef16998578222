"""Reads a program's equations as terms."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from jax_ascend_ops import _table
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax.jaxprs import Atom, bind, opened
from jax_ascend_ops._programs.ir import constants, flattening, kinds, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_elementwise,
    is_real,
    moved_axes,
    shape_of,
    type_of,
    variables,
)
from jax_ascend_ops._programs.stabilize import terms
from jax_ascend_ops._programs.stabilize.terms import Axes, Constant, Node, Term, own_axes
from jax_ascend_ops._programs.substitute import operators
from jax_ascend_ops._programs.substitute.cpu import contraction

# The steps by which programs spell a constant, such as sqrt(2 / pi). They are done in float64.
_FOLDED: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "mul": operator.mul,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "log": np.log,
}
_LONG_POWER = 8  # From here on, a whole power is also read as any other.
_OPERATOR_NAMES = {op.stands_for: name for name, op in _table.OPERATORS.items() if op.stands_for}
# Parameters that have no bearing on an elementwise operation's values.
_IGNORED = frozenset({"weak_type", "sharding", "out_sharding"})


class Reader(terms.Algebra):
    """Gives each variable its term. What it cannot see into is a node of the kind `UNKNOWN`.

    It sees a call that is already ours only if that has this `mode`. `known` holds the values of
    the program's constants.

    Attributes:
      origins: For a variable that only scales or moves another, the first of that chain. Two
        variables that hold one node may still differ, where one has overflowed on the way. Only if
        their steps are the same but for signs does a later one have the earlier as its origin.
    """

    def __init__(self, mode: Mode | None = None, known: Mapping[Var, Any] | None = None) -> None:
        super().__init__()
        self._mode, self._known = mode, known or {}
        self.origins: dict[Var, Var] = {}
        self._spellings: dict[Var, Var] = {}  # The first variable made by the same steps.
        self._spelt: dict[Hashable, Var] = {}
        self._terms: dict[Var, Term] = {}
        self._numbers: dict[Var, float | None] = {}
        self._stacks: dict[tuple[Atom, tuple[int, ...]], Sequence[Atom]] = {}

    def term(self, atom: Atom) -> Term:
        if (number := self._number(atom)) is not None:
            return self.constant(_rounded(number, type_of(atom).dtype))
        if not isinstance(atom, Var) or atom not in self._terms:
            node = Node(terms.UNKNOWN, shape_of(atom), held=isinstance(atom, Var))
            term = Term(node, 1.0, own_axes(node.shape))
            return self._terms.setdefault(atom, term) if isinstance(atom, Var) else term
        return self._terms[atom]

    def read(self, eqn: JaxprEqn) -> None:
        if len(eqn.outvars) != 1 or eqn.effects:
            return
        (var,) = eqn.outvars
        if (number := self._folded(eqn)) is not None:
            self._numbers[var] = number
        elif (term := self._result(eqn)) and 0 < abs(term.scale) < math.inf:
            self._terms[var] = term
            self._trace_back(eqn, var, term)
            term.node.held |= bool(term.node.operands) and fills(term, var)

    def _trace_back(self, eqn: JaxprEqn, var: Var, term: Term) -> None:
        operands = variables(eqn.invars)
        same = next((x for x in operands if self.term(x).node is term.node), None)
        if same and abs(self.term(same).scale) == abs(term.scale):
            first = self._spellings.get(same, same)
        else:
            steps = frozenset(self._spellings.get(x, x) for x in operands)
            first = self._spelt.setdefault((term.node, abs(term.scale), var.aval, steps), var)
        self._spellings[var] = first
        if (origin := same or first) is not var:
            self.origins[var] = self.origins.get(origin, origin)

    def _number(self, atom: Atom) -> float | None:
        """The one value of all its elements, if that is known. It may not be rounded yet."""
        if isinstance(atom, Literal):
            return constants.only_value(atom.val)
        if atom in self._known and atom not in self._numbers:
            self._numbers[atom] = constants.only_value(self._known[atom])
        return self._numbers.get(atom)

    def _folded(self, eqn: JaxprEqn) -> float | None:
        name, casts = eqn.primitive.name, eqn.primitive is jax.lax.convert_element_type_p
        computes = is_real(eqn.outvars[0]) and (casts or name in _FOLDED)
        if not (computes or kinds.has(eqn, Kind.LAYOUT | Kind.COPY)):
            return None
        numbers = [n for n in map(self._number, eqn.invars) if n is not None]
        if len(numbers) < len(eqn.invars):
            return None
        if name in _FOLDED:
            with np.errstate(all="ignore"):
                return float(_FOLDED[name](*numbers))
        before, after = (type_of(x).dtype for x in (eqn.invars[0], eqn.outvars[0]))
        widens = before != after and before.itemsize <= after.itemsize
        return _rounded(numbers[0], before) if widens else numbers[0]

    def _result(self, eqn: JaxprEqn) -> Term | None:
        name, shape = eqn.primitive.name, shape_of(eqn.outvars[0])
        if name == "stack":
            self._stacks[eqn.outvars[0], (eqn.params["axis"],)] = eqn.invars
        elif kinds.has(eqn, Kind.LAYOUT):
            labels = moved_axes(eqn)
            return None if labels is None else self.term(eqn.invars[0]).relabelled(labels)
        elif name == "argmax" and variables(eqn.invars):  # After a stack, it is `jnp.select`.
            rows = self._stacks.get((eqn.invars[0], eqn.params["axes"]))
            return self.operation("first", shape, *map(self.term, rows)) if rows else None
        elif name in ("reduce_sum", "reduce_max"):
            return self._reduction(eqn)
        elif eqn.primitive is primitives.custom_jvp_call_p:
            return self._call(eqn)
        elif _is_in_place(eqn):
            return self._elementwise(eqn, shape, list(map(self.term, eqn.invars)))
        return None

    def _elementwise(self, eqn: JaxprEqn, shape: Any, operands: Sequence[Term]) -> Term | None:
        name, x = eqn.primitive.name, operands[0]
        settings = tuple(
            (key, value)
            for key, value in eqn.params.items()
            if value is not None and key not in _IGNORED
        )
        same_type = type_of(eqn.invars[0]).dtype == type_of(eqn.outvars[0]).dtype
        if kinds.has(eqn, Kind.COPY) or (name == "convert_element_type" and same_type):
            return x
        if eqn.primitive is operators.operator_p:
            return self._function(eqn.params["operator"].name, shape, *operands)
        if is_real(eqn.outvars[0]) and same_type:
            if name == "integer_pow":
                return self._power(shape, x, eqn.params["y"])
            if not settings and (term := self._arithmetic(name, shape, x, operands[-1])):
                return term
        if eqn.primitive in _OPERATOR_NAMES and not settings:
            return self._function(_OPERATOR_NAMES[eqn.primitive], shape, *operands)
        dtypes = tuple(type_of(x).dtype for x in eqn.invars)
        return self.operation((name, *settings), shape, *operands, detail=dtypes)

    def _arithmetic(self, name: str, shape: Any, x: Term, y: Term) -> Term | None:
        match name:
            case "neg":
                return x.times(-1)
            case "add" | "add_any" | "sub":
                return self.sum(shape, x, y.times(-1 if name == "sub" else 1))
            case "mul" | "square":
                return self.product(shape, x, y)
            case "div":
                return self.product(shape, x, self.reciprocal(shape, y))
            case "one_minus_square":
                return self.sum(shape, self.constant(1), self.product(shape, x, x).times(-1))
            case "pow" if isinstance(kind := y.node.kind, Constant) and kind.mantissa:
                exponent = kind.mantissa * y.scale
                return self._power(shape, x, int(exponent)) if exponent in (-1, 2, 3) else None
        return None

    def _power(self, shape: Any, x: Term, exponent: int) -> Term:
        if exponent == -1:
            return self.reciprocal(shape, x)
        if exponent in (1, 2, 3):
            return functools.reduce(functools.partial(self.product, shape), [x] * exponent)
        term = self.operation(("integer_pow", exponent), shape, x)
        if abs(exponent) >= _LONG_POWER and not term.node.equals:
            term.node.equals.append(self.operation("pow", shape, x, self.constant(exponent)))
        return term

    def _function(self, name: str, shape: Any, *operands: Term) -> Term:
        term, one = self.operation(name, shape, *operands), self.constant(1)
        # These two are spellings of a formula, which may be a part of a longer one.
        if name == "log1p" and not term.node.equals:
            term.node.equals.append(self.operation("log", shape, self.sum(shape, one, *operands)))
        elif name == "expm1" and not term.node.equals:
            power = self.operation("exp", shape, *operands)
            term.node.equals.append(self.sum(shape, power, one.times(-1)))
        return term

    def _reduction(self, eqn: JaxprEqn) -> Term:
        before, shape = shape_of(eqn.invars[0]), shape_of(eqn.outvars[0])
        kept = [i for i in range(len(before)) if i not in eqn.params["axes"]]
        order = kept + [i for i in sorted(eqn.params["axes"]) if before[i] != 1]
        labels = tuple(order.index(i) if i in order else None for i in range(len(before)))
        operand = self.term(eqn.invars[0]).relabelled(labels)
        along = tuple(range(len(kept), len(order)))
        lengths = tuple(before[i] for i in order)  # The operand may be broadcast along them.
        return self.operation(eqn.primitive.name, shape, operand, along=along, detail=lengths)

    def _call(self, eqn: JaxprEqn) -> Term | None:
        """A function that has a derivative rule. Any but JAX's own, and ours, is unknown.

        The kind tells apart both its body and its rule, so that a copy with the user's own rule is
        never taken for the original.
        """
        (closed,), shape = walking.bodies(eqn), shape_of(eqn.outvars[0])
        body = opened(closed)
        if contraction.is_rounding(body):
            return self.operation("rounded", shape, self.term(eqn.invars[0]))
        if not source_lines.is_built_in(body):
            return None
        if [inner.primitive for inner in body.eqns] == [kernel_p]:
            kernel = body.eqns[0].params["kernel"]
            ours = kernel.mode == self._mode and kernel.function.name in _table.UNARY
            whole = len(eqn.invars) == 1 and shape_of(eqn.invars[0]) == shape
            name, operands = kernel.function.name, map(self.term, eqn.invars)
            return self._function(name, shape, *operands) if ours and whole else None
        inside, program = Reader(), flattening.flatten(body)
        for inner in program.eqns:
            inside.read(inner)
        layouts, along = _layouts(inside.term(program.results[0]), own_axes(shape))
        found = [layouts.get(inside.term(var).node, set()) for var in body.invars]
        if len(along) > 1 or any(len(axes) != 1 for axes in found):
            return None
        kind = body.debug_info.func_src_info, _steps(program), _rule_of(eqn)
        laid_out = (
            self.term(x).relabelled(*axes) for x, axes in zip(eqn.invars, found, strict=True)
        )
        shapes = tuple(map(shape_of, eqn.invars))
        return self.operation(kind, shape, *laid_out, along=min(along, default=()), detail=shapes)


def _is_in_place(eqn: JaxprEqn) -> bool:
    ranks = {len(shape_of(x)) for x in eqn.invars} - {0, len(shape_of(eqn.outvars[0]))}
    return not ranks and (is_elementwise(eqn) or kinds.has(eqn, Kind.COPY))


def _steps(program: Program) -> tuple[str, ...]:
    computing = (eqn for eqn in program.live if not kinds.has(eqn, Kind.LAYOUT | Kind.COPY))
    return tuple(filter("convert_element_type".__ne__, (eqn.primitive.name for eqn in computing)))


def _rule_of(call: JaxprEqn) -> Hashable:
    """Where a derivative rule was written.

    `defjvps` hides that place, so such a rule is identified by its steps instead.
    """
    written = call.params["jvp_jaxpr_fun"].debug_info
    if written.func_filename != inspect.getfile(jax.custom_jvp):
        return written.func_src_info

    def tangent(*operands: Any) -> Any:
        return jax.jvp(lambda *xs: bind(call, xs), operands, operands)[1]

    try:
        with call.ctx.manager:
            return _steps(
                flattening.flatten(jax.make_jaxpr(tangent)(*(x.aval for x in call.invars)).jaxpr)
            )
    except Exception:  # A user's rule may refuse in any way, and is then none of JAX's.
        return object()


def fills(term: Term, var: Var) -> bool:
    """Whether the variable is the whole of the term's node, in the node's own order."""
    return term.node.shape == shape_of(var) and term.axes == own_axes(term.node.shape)


def _layouts(result: Term, whole: Axes) -> tuple[dict[Node, set[Axes]], set[tuple[Any, ...]]]:
    """The labels with which each node is read on the way to `result`, and those of reductions."""
    layouts: dict[Node, set[Axes]] = {}
    along, waiting = set(), [result]
    while waiting:
        term = waiting.pop()
        if term.axes not in layouts.setdefault(term.node, set()):
            layouts[term.node].add(term.axes)
            labels = term.labels(whole)
            along |= {tuple(labels[i] for i in term.node.along)} - {()}
            waiting += [x.relabelled(labels) for x in term.node.operands]
    return layouts, along


def _rounded(number: float, dtype: Any) -> float:
    if not (jnp.issubdtype(dtype, jnp.floating) and math.isfinite(number)):
        return number
    with np.errstate(over="ignore"):
        return float(np.asarray(number).astype(dtype))
