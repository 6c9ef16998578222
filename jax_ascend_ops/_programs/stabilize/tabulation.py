"""Finds the formulas of one 16-bit argument, and puts a table in place of each long one.

A backward pass multiplies such a formula by a cotangent, which is called its factor here.
"""

import collections
import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Var

from jax_ascend_ops._core import interop, primitive
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import flattening, kinds, notes, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    has_state,
    is_real,
    is_transposed,
    shape_of,
    type_of,
    variables,
)
from jax_ascend_ops._programs.ir.rewriting import Builder
from jax_ascend_ops._programs.stabilize import cancellation, masking, reading, tables
from jax_ascend_ops._programs.substitute import policy, saturation
from jax_ascend_ops._programs.substitute.job import Job

NAME = "table"
# A formula is long if it costs as much as so many arithmetic steps, of which a function costs some.
_LONG, _FUNCTION = 8, 6
_MOST_STEPS = 1000
_ARITHMETIC_NAMES = """abs add add_any and clamp div eq fma fmuladd ge gt integer_pow le lt max min
    mul ne neg not one_minus_square or select_n sign sqrt square stop_gradient sub"""
_ARITHMETIC = frozenset(_ARITHMETIC_NAMES.split())
_SMOOTH = "cos", "exp", "expm1", "sigmoid", "sin", "tanh"
_FREE = Kind.LAYOUT | Kind.IDENTITY | Kind.CALL
_NARROW = jnp.bfloat16, jnp.float16


class _Form(NamedTuple):
    """What a variable is computed from, element by element. A constant has none of these.

    Attributes:
      argument: A 16-bit array.
      moves: Keys for the steps, such as a reshape, that have moved its elements since.
      factor: A cotangent, in which the variable is linear.
    """

    argument: Var | None = None
    moves: tuple[Hashable, ...] = ()
    factor: Var | None = None


def _is_narrow(atom: Atom) -> bool:
    return getattr(atom.aval, "dtype", None) in _NARROW


def _function_of(eqn: JaxprEqn) -> Function | None:
    """Our function for this step, unless it rounds on purpose, as a remainder does."""
    found = eqn.params["kernel"].function if "kernel" in eqn.params else eqn.params.get("operator")
    found = found or policy.operator_for(eqn)
    if not found or found.rounds_itself or found.parts or found.name == "trunc":
        return None
    return found if all(map(is_real, eqn.invars)) else None


def _is_move(eqn: JaxprEqn) -> bool:
    """JAX leaves out a move that keeps the rank if it does nothing, as at a batch size of 1."""
    moves = kinds.has(eqn, Kind.LAYOUT) or eqn.primitive in (lax.slice_p, lax.rev_p)
    return moves and len(shape_of(eqn.invars[0])) == len(shape_of(eqn.outvars[0]))


def _is_step(eqn: JaxprEqn) -> bool:
    """Whether it has a float64 form on scalars."""
    types = [getattr(x.aval, "dtype", np.dtype(object)) for x in (*eqn.invars, *eqn.outvars)]
    if len(eqn.outvars) != 1 or not (is_real(eqn.outvars[0]) or types[-1] == np.bool_):
        return False
    if any(t.itemsize == 1 and t != np.bool_ for t in types) or any(t.kind == "c" for t in types):
        return False
    if kinds.has(eqn, Kind.CALL):
        (body,) = walking.bodies(eqn)
        inner = Program.of(body)
        return source_lines.is_ours(body) and not inner.consts and all(map(_is_step, inner.live))
    if eqn.primitive is lax.select_n_p:
        return types[0] == np.bool_ and len(eqn.invars) == 3
    if eqn.primitive.name in _ARITHMETIC:
        return eqn.params.get("out_dtype") is None
    casts = eqn.primitive is lax.convert_element_type_p
    return casts or kinds.has(eqn, Kind.COPY | Kind.LAYOUT) or _function_of(eqn) is not None


def _may_be_singular(eqn: JaxprEqn) -> bool:
    """Whether its slope may be infinite or NaN at a finite operand."""
    if function := _function_of(eqn):
        return function.name not in _SMOOTH
    if eqn.primitive is lax.div_p:
        return isinstance(eqn.invars[1], Var)
    return kinds.has(eqn, Kind.CALL) or eqn.primitive is lax.sqrt_p or eqn.params.get("y", 0) < 0


class _Formulas:
    """The form of each variable of a program that has one."""

    def __init__(self, program: Program) -> None:
        self._program, self._places = program, {eqn: i for i, eqn in enumerate(program.live)}
        self.forms: dict[Var, _Form] = {}
        self.moves: dict[Hashable, JaxprEqn] = {}
        self._ended: set[Var] = set()  # They are rounded on purpose, and start a new formula.
        self._flat: set[Var] = set()  # In places they are a constant that a select has chosen.
        self._arguments: set[Var | None] = set()
        self._terms: dict[Var, collections.Counter[Hashable]] = {}
        for eqn in program.live:
            if (_is_move(eqn) or _is_step(eqn)) and (form := self._form(eqn)) is not None:
                self.forms[eqn.outvars[0]] = form
                self._arguments.add(form.argument)

    def _read(self, atom: Atom, eqn: JaxprEqn) -> _Form | None:
        if isinstance(atom, Literal):
            return None if shape_of(atom) else _Form()
        if atom in self.forms and atom not in self._ended:
            return self.forms[atom]
        recomputed = "rematted_computation" in str(eqn.source_info.name_stack)
        if is_transposed(eqn) and not recomputed and atom not in self._arguments:
            fits = is_real(atom) and type_of(atom).dtype.itemsize in (2, 4)
            return _Form(factor=atom) if fits else None
        return _Form(atom) if _is_narrow(atom) else None

    def _form(self, eqn: JaxprEqn) -> _Form | None:
        forms = [form for x in eqn.invars if (form := self._read(x, eqn)) is not None]
        origins = {form[:2] for form in forms if form.argument}
        factors = {form.factor for form in forms if form.factor}
        if len(forms) < len(eqn.invars) or len(origins) > 1 or len(factors) > 1:
            return None
        form = _Form(*next(iter(origins), (None, ())), next(iter(factors), None))
        if form == _Form():
            return form
        if _is_move(eqn) and form.argument and not form.factor:
            earlier = self.moves[form.moves[-1]].outvars[0] if form.moves else form.argument
            key = eqn.primitive, *eqn.params.items()
            self.moves.setdefault(key := (*key, shape_of(eqn.invars[0])), eqn)
            fits = shape_of(earlier) == shape_of(eqn.invars[0])
            return form._replace(moves=(*form.moves, key)) if fits else None
        if kinds.has(eqn, Kind.MOVE) and not kinds.has(eqn, Kind.ELEMENTWISE):
            return None
        if (form.factor and not self._is_linear(eqn, forms)) or self._sees_rounding(eqn):
            return None
        # A backward pass drops such a slope at the select, whereas a table would multiply it by 0.
        is_flat = not self._flat.isdisjoint(variables(eqn.invars))
        if is_flat and _may_be_singular(eqn):
            return None
        if is_flat or (eqn.primitive in (lax.select_n_p, lax.clamp_p) and _Form() in forms):
            self._flat.update(filter(is_real, eqn.outvars))
        if eqn.primitive is lax.convert_element_type_p and is_real(eqn.invars[0]):
            before, after = (type_of(x).dtype for x in (*eqn.invars, *eqn.outvars))
            if after != before and after.itemsize <= before.itemsize:
                self._ended.add(eqn.outvars[0])
        return form

    def _is_linear(self, eqn: JaxprEqn, forms: Sequence[_Form]) -> bool:
        has = [form.factor is not None for form in forms]
        if eqn.primitive is lax.select_n_p:
            pairs = zip(has[1:], eqn.invars[1:], strict=True)
            return all(flag or self._program.is_zero(x) for flag, x in pairs)
        if eqn.primitive in (lax.mul_p, lax.div_p):
            return has == [True, False] or (has == [False, True] and eqn.primitive is lax.mul_p)
        unary = eqn.primitive.name in ("convert_element_type", "copy", "neg")
        return all(has) and is_real(eqn.outvars[0]) and (unary or kinds.has(eqn, Kind.ADDITION))

    def _sees_rounding(self, eqn: JaxprEqn) -> bool:
        """Whether it tests a computed value for equality or overflow, or takes back an added term.

        The last is how (x + 256) - 256 rounds.
        """
        if kinds.has(eqn, Kind.COMPARISON) and eqn.invars[0] is not eqn.invars[1]:
            limits = (self._program.only_literal(x) for x in eqn.invars)
            if any(x is not None and np.isinf(np.float64(x)).any() for x in limits):
                return any(map(self._may_overflow, eqn.invars))
            return eqn.primitive in (lax.eq_p, lax.ne_p) and any(map(self._is_computed, eqn.invars))
        if not (kinds.has(eqn, Kind.ADDITION) or eqn.primitive is lax.neg_p):
            return False
        total = collections.Counter[Hashable]()
        for i, x in enumerate(eqn.invars):
            negated = eqn.primitive is lax.neg_p or (eqn.primitive is lax.sub_p and i == 1)
            (total.subtract if negated else total.update)(self._terms_of(x))
        if all(total.values()):
            self._terms[eqn.outvars[0]] = total
        return not all(total.values())

    def _is_computed(self, atom: Atom) -> bool:
        return isinstance(atom, Var) and bool(self.forms.get(atom, _Form()).argument)

    def _may_overflow(self, atom: Atom) -> bool:
        """On jax 0.10, the slope of `logaddexp` asks whether its result is infinite."""
        eqn = self._program.source_of(atom)
        if eqn and self._is_computed(atom) and kinds.computes(eqn, Kind.FINITE):
            return any(map(self._may_overflow, eqn.invars))
        return self._is_computed(atom)

    def _terms_of(self, atom: Atom) -> dict[Hashable, int]:
        if (value := self._program.only_literal(atom)) is not None and not np.ndim(value):
            return {abs(float(value)): 1 if value > 0 else -1} if value else {}
        return self._terms.get(atom, {atom: 1}) if isinstance(atom, Var) else {}

    def ending_at(self, result: Var) -> Program:
        """The formula, whose inputs are its argument and its factor."""
        found, waiting = set[JaxprEqn](), [result]
        argument, _, factor = self.forms[result]
        assert argument
        for var in waiting:
            eqn = None if var in (argument, factor) else self._program.source.get(var)
            if eqn and eqn not in found and len(found) <= _MOST_STEPS:
                found.add(eqn)
                waiting += variables(eqn.invars)
        steps = sorted(found, key=self._places.__getitem__)
        return Program([argument, factor or Var(argument.aval)], steps, [result])

    def is_long(self, steps: Sequence[JaxprEqn]) -> bool:
        """An affine formula never is. It may stand in a derivative rule, where it is transposed."""
        if len(steps) > _MOST_STEPS:
            return False
        varying = [eqn for eqn in steps if self.forms[eqn.outvars[0]] != _Form()]
        inner = [eqn for eqn, *_ in walking.walk(varying)]
        casts = sum(kinds.has(e, _FREE) or e.primitive is lax.convert_element_type_p for e in inner)
        functions = sum((f := _function_of(eqn)) is not None and not f.exact for eqn in inner)
        cost = len(inner) - casts + functions * (_FUNCTION - 1)
        return cost >= _LONG and bool(functions or any(map(self._bends, varying)))

    def _bends(self, eqn: JaxprEqn) -> bool:
        varying = [isinstance(x, Var) and self.forms.get(x) != _Form() for x in eqn.invars]
        if eqn.primitive in (lax.mul_p, lax.div_p):
            return varying[1] and (varying[0] or eqn.primitive is lax.div_p)
        return eqn.primitive.name in ("integer_pow", "sqrt", "square")


def _on_scalars(program: Program, *arguments: Any) -> Array:
    """A formula's result, from float64 scalars. Its constants are rounded as they are written."""
    values = dict(zip(program.inputs, arguments, strict=True))
    fixed = set[Var]()

    def read(atom: Atom) -> Any:
        if isinstance(atom, Var):
            return values[atom]
        x = np.asarray(atom.val, type_of(atom).dtype)
        return jnp.asarray(x if x.dtype == np.bool_ else x.astype(np.float64))

    for eqn in program.eqns:
        operands, (result,) = list(map(read, eqn.invars)), eqn.outvars
        if kinds.has(eqn, Kind.CALL):
            y = _on_scalars(Program.of(*walking.bodies(eqn)).pruned(), *operands)
        elif function := _function_of(eqn):
            (y,) = primitive.bind(Kernel(function), *operands)
        elif eqn.primitive.name in _ARITHMETIC:
            (y,) = jaxprs.bind(eqn, operands)
        else:
            y = operands[0].astype(np.float64 if is_real(result) else np.bool_)
        if fixed.issuperset(variables(eqn.invars)):
            fixed.add(result)
            y = lax.convert_element_type(y, type_of(result).dtype).astype(y.dtype)
        values[result] = y
    return read(program.results[0])


def _lookup(program: Program, formulas: _Formulas, job: Job, result: Var) -> Builder | None:
    """The equations that read this variable from a table, if it should have one."""
    argument, moves, factor = formulas.forms.get(result, _Form())
    if not argument:
        return None
    last, wanted = program.source[result], type_of(result)
    if _is_move(last) or wanted.dtype != type_of(argument).dtype:
        return None
    if not formulas.is_long((formula := formulas.ending_at(result)).eqns):
        return None
    closed = tables.traced(functools.partial(_on_scalars, formula))
    with tables.on_scalars():
        closed = masking.mask_tangents(flattening.flatten(closed), job).traced()
    table = tables.table_of(closed, wanted.dtype, factor is not None)

    def looked_up(x: Array, *t: Array) -> Array:
        for key in moves:
            (x,) = jaxprs.bind(formulas.moves[key], [x])
        y = table(x, *t)
        sharding = wanted.sharding if any(wanted.sharding.spec) else None
        return (
            y
            if y.shape == wanted.shape
            else jnp.broadcast_to(y, wanted.shape, out_sharding=sharding)
        )

    builder = Builder()
    found = {id(note): note for eqn in formula.eqns for note in notes.on(eqn)}
    new = [note for note in found.values() if not any(note is own for own in notes.on(last))]
    builder.like = notes.noted(last, [*new, notes.note(NAME, last, None, "a 16-bit formula")])
    builder.add(looked_up, argument, *filter(None, [factor]), result=result)
    return builder


def _with_tables(
    program: Program, lookup: Callable[[Var], Builder | None], kept: Collection[Var]
) -> tuple[Program, list[Var]]:
    """The program, and the variables that it now reads from tables.

    It goes backwards, so that a formula's first steps get a table only if they have other users.
    """
    needed, tabulated, eqns = set(variables(program.results)), [], list[JaxprEqn]()
    for eqn in reversed(program.live):
        if has_state(eqn) or needed.intersection(eqn.outvars):
            result, new = next(iter(eqn.outvars), None), [eqn]
            if result and result not in kept and (builder := lookup(result)):
                tabulated.append(result)
                new = builder.eqns
            needed.update(var for each in new for var in variables(each.invars))
            eqns += reversed(new)
    return program.having(reversed(eqns)), tabulated


def _is_relied_on(
    formula: Program, stable: Program, holders: Callable[[Var], list[Var]], job: Job
) -> bool:
    """Whether a step's rounding error, which a table does not have, cancels one that is left."""
    *steps, root = formula.eqns
    unrounded = {var for x in formula.inputs for var in holders(x)}  # Such as -x, or 2 * x.
    for var in filter(is_real, (eqn.outvars[0] for eqn in steps)):
        read = {x: np.nan for x in holders(var) if stable.users[x] and x not in unrounded}
        error = read and cancellation.error_at(formula, [var], root)
        if error and cancellation.cancels(stable, read, root.outvars[0], error, job.use):
            return True
    return False


def _is_also_computed(holders: list[Var], stable: Program, tabulated: Collection[Var]) -> bool:
    """Whether a table's value is made a second time without one, so that the two may differ."""
    left = (x for x in holders if stable.users[x] and x not in tabulated)
    return any(set(holders).isdisjoint(variables(stable.source[x].invars)) for x in left)


def _holders(program: Program, job: Job) -> Callable[[Var], list[Var]]:
    """Gives the variables that hold the same value as one, but for a sign or a power of two."""
    reader, found = reading.Reader(job.policy.mode, program.consts), collections.defaultdict(list)
    for eqn in program.live:
        reader.read(eqn)
        for var in filter(is_real, eqn.outvars):
            found[reader.term(var).node].append(var)
    return lambda var: found[reader.term(var).node]


def tabulate(program: Program, job: Job) -> Program:
    """Gives each long formula a table, unless the program relies on its rounding error."""
    if job.policy.wide or not job.policy.allows(NAME) or interop.special_bind():
        return program
    if not any(_is_narrow(var) for eqn in program.eqns for var in eqn.outvars):
        return program
    formulas, uses = _Formulas(program), saturation.uses(program, job.use)
    lookup = functools.cache(functools.partial(_lookup, program, formulas, job))
    # Where a gradient divides by a rounded 1 - y, the slope must be made from that same y.
    kept = {
        var
        for var in formulas.forms
        if saturation.of(program.source[var], uses) is saturation.Use.COMPLEMENT
    }
    stable, tabulated = _with_tables(program, lookup, kept)
    if not tabulated:
        return program
    holders = _holders(program, job)
    while True:
        more = {
            x
            for x in tabulated
            if _is_also_computed(holders(x), stable, tabulated)
            or _is_relied_on(formulas.ending_at(x), stable, holders, job)
        }
        if not more:
            return stable
        kept |= more
        stable, tabulated = _with_tables(program, lookup, kept)
