"""Roots of sums of squares that neither overflow nor underflow, and variances about the mean."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.ir import kinds, notes
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_differentiated,
    is_float,
    is_real,
    shape_of,
    type_of,
    variables,
)
from jax_ascend_ops._programs.ir.rewriting import Builder
from jax_ascend_ops._programs.substitute.job import Job

NORM, VARIANCE = "norm", "var"
_MOST_STEPS = 64


def _squared(program: Program, eqn: JaxprEqn) -> Atom | None:
    """What this step squares, if it does."""
    if not eqn.invars or not is_real(x := eqn.invars[0]) or isinstance(x, Literal):
        return None
    other = eqn.invars[-1]
    match eqn.primitive.name:
        case "square":
            return x
        case "integer_pow" if eqn.params["y"] == 2:
            return x
        case "pow" if isinstance(other, Literal) and other.val == 2:
            return x
        case "mul" if other is x:
            return x
    return None


def _terms_of(program: Program, eqn: JaxprEqn) -> Sequence[Atom] | None:
    """The operands in which this step is linear, if it keeps a sum of squares one."""
    name, operands = eqn.primitive.name, eqn.invars
    if kinds.has(eqn, Kind.LAYOUT | Kind.COPY) or name in (
        "add",
        "reduce_sum",
        "convert_element_type",
    ):
        return operands
    if name not in ("mul", "div", "select_n"):
        return None
    candidates = operands[1:] if name == "select_n" else operands
    moving = [x for x in candidates if isinstance(x, Var) and x in program.moving]
    if name == "select_n":  # `var` gives NaN for too few terms, and `where=` gives 0.
        rest = (program.only_literal(x) for x in candidates if not any(x is y for y in moving))
        return moving if all(c is not None and not abs(c) > 0 for c in rest) else None
    return moving if len(moving) == 1 and (name == "mul" or moving[0] is operands[0]) else None


class _SumOfSquares:
    """The steps from some squares to their sum, which may be weighted by constants.

    Attributes:
      squares: For each step that squares, its operand.
      program: Those steps and the rest. Its inputs include the operands.
    """

    def __init__(
        self, squares: dict[JaxprEqn, Atom], eqns: Sequence[JaxprEqn], total: Atom
    ) -> None:
        self.squares, self.program = squares, Program.part(eqns, [total])

    @classmethod
    def at(cls, program: Program, total: Atom) -> "_SumOfSquares | None":
        squares, found, waiting = {}, set[JaxprEqn](), [total]
        for atom in waiting:
            eqn = program.source_of(atom)
            if not eqn or not is_real(atom) or len(found) > _MOST_STEPS:
                return None
            if (x := _squared(program, eqn)) is not None:
                squares[eqn] = x
            elif not (terms := _terms_of(program, eqn)):
                return None
            elif eqn not in found:
                waiting += terms
            found.add(eqn)
        return cls(squares, [eqn for eqn in program.eqns if eqn in found], total)

    def __call__(self, inputs: Sequence[Any], term: Callable[[int], Array], dtype: Any) -> Array:
        """The total in `dtype`, with `term(i)` in place of the square of input number i."""

        def step(eqn: JaxprEqn, read: Read) -> Sequence[Array]:
            if eqn in self.squares:
                return [term(list[Atom](self.program.inputs).index(self.squares[eqn]))]
            pairs = ((read(x), is_float(x)) for x in eqn.invars)
            operands = [lax.convert_element_type(x, dtype) if real else x for x, real in pairs]
            casts = eqn.primitive is lax.convert_element_type_p
            return operands if casts else jaxprs.bind(eqn, operands)

        steps = {eqn: functools.partial(step, eqn) for eqn in self.program.eqns}
        return self.program(*inputs, steps=steps)[0]

    @property
    def dtype(self) -> np.dtype:
        """The type to compute in. A square of a narrower float would overflow early."""
        types = (type_of(var).dtype for eqn in self.program.eqns for var in eqn.outvars)
        return max([np.dtype(np.float32), *types], key=lambda dtype: dtype.itemsize)

    def root(self, *inputs: Array) -> Array:
        """By Blue's method: the sum is taken at three scales, and the one in range is used."""
        dtype, limits = self.dtype, jnp.finfo(self.dtype)
        short = all(jnp.finfo(type_of(x).dtype).maxexp <= 16 for x in self.squares.values())

        def at_scale(inputs: Sequence[Array], exponent: int) -> tuple[Array, Array]:
            def square(i: int) -> Array:
                return lax.square(inputs[i].astype(dtype) * dtype.type(2.0**exponent))

            total = self(inputs, square, dtype)
            return total, lax.sqrt(total) * dtype.type(2.0**-exponent)

        @jax.custom_jvp
        def norm(*inputs: Array) -> Array:
            total, y = at_scale(inputs, 0)
            if short:
                return y
            large, small = (
                at_scale(inputs, int(share * limits.maxexp))[1] for share in (-0.6, 0.7)
            )
            tiny = total < limits.smallest_normal / limits.eps**2
            return jnp.where(total > limits.max, large, jnp.where(tiny & (small < 1), small, y))

        @norm.defjvp
        def _(inputs: Sequence[Array], tangents: Sequence[Array]) -> Any:
            """The slope at zero is 0."""
            y = norm(*inputs)
            total = self(
                inputs, lambda i: inputs[i].astype(dtype) * tangents[i].astype(dtype), dtype
            )
            return y, jnp.where(y == 0, 0, total / jnp.where(y == 0, 1, y))

        return norm(*inputs)


def replace_norms(program: Program, job: Job) -> Program:
    """Replaces each root of a sum of squares, and keeps the second derivative of its square."""
    if not job.policy.allows(NORM):
        return program
    builder, roots = Builder(), dict[Var, _SumOfSquares]()
    for eqn in program.eqns:
        builder.like = eqn
        if (
            _is_root(eqn)
            and not any(each.is_final for each in notes.on(eqn))
            and (total := _SumOfSquares.at(program, eqn.invars[0]))
        ):
            (var,) = eqn.outvars
            roots[var] = total
            builder.like = notes.noted(
                eqn, [note := notes.note(NORM, eqn, None, "sqrt(sum(x ** 2))")]
            )
            note.slope_is_left, note.is_final = is_differentiated(eqn), True
            builder.add(total.root, *total.program.inputs, result=var)
        elif roots and (x := _squared(program, eqn)) and (found := _multiple(program, x, roots)):
            builder.eqns.append(eqn.replace(outvars=[written := Var(eqn.outvars[0].aval)]))
            norm, steps = found
            square = functools.partial(_square_at_zero, steps, list(steps.inputs).index(norm))
            builder.add(
                square, written, *roots[norm].program.results, *steps.inputs, result=eqn.outvars[0]
            )
        else:
            builder.eqns.append(eqn)
    return builder.program(program)


def _is_root(eqn: JaxprEqn) -> bool:
    last = eqn.invars[-1] if eqn.primitive is lax.pow_p else None
    return eqn.primitive is lax.sqrt_p or (isinstance(last, Literal) and last.val == 0.5)


def _multiple(program: Program, atom: Atom, roots: dict[Var, Any]) -> tuple[Var, Program] | None:
    """If a few steps make this a multiple of a norm, the norm and those steps."""
    chain: list[JaxprEqn] = []
    last = atom
    while isinstance(atom, Var) and atom not in roots:
        eqn = program.source.get(atom)
        if not eqn or len(chain) == 4:
            return None
        if not (kinds.has(eqn, Kind.LAYOUT) or eqn.primitive in (lax.mul_p, lax.div_p)):
            return None
        factors = variables(eqn.invars[: 1 if eqn.primitive is lax.div_p else None])
        chain, atom = [eqn, *chain], max(factors, key=roots.__contains__, default=eqn.invars[0])
    reads = sum(x is atom for eqn in chain for x in eqn.invars)
    return (atom, Program.part(chain, [last])) if isinstance(atom, Var) and reads <= 1 else None


def _square_at_zero(
    steps: Program, place: int, written: Array, total: Array, *inputs: Array
) -> Array:
    """(c · norm)², which where the norm is 0 is c² times the sum of squares."""

    def times_c(x: Array) -> Array:
        return steps(*inputs[:place], x, *inputs[place + 1 :])[0]

    norm = inputs[place]
    zero = times_c((norm == 0).astype(norm.dtype)) != 0
    smooth = times_c(jnp.where(norm == 0, total, 0)) * times_c(jnp.ones_like(norm))
    return jnp.where(zero & (written == 0), smooth, written)


def center_variances(program: Program, job: Job) -> Program:
    """Replaces mean(x²) - mean(x)² by the mean of the squares of x - mean(x)."""
    if not job.policy.allows(VARIANCE):
        return program
    builder = Builder()
    for eqn in program.eqns:
        found = _variance(program, eqn) if eqn.primitive is lax.sub_p else None
        if found is None:
            builder.eqns.append(eqn)
            continue
        x, axes, steps = found
        note = notes.note(VARIANCE, eqn, None, "mean(x ** 2) - mean(x) ** 2")
        builder.like = notes.noted(eqn, [note])
        builder.add(functools.partial(_about_the_mean, axes, steps), x, result=eqn.outvars[0])
    return builder.program(program)


def _about_the_mean(axes: Sequence[int], steps: Program, x: Array) -> Array:
    """The mean of the deviations takes out the rounding error of the first mean."""
    wide = x.astype(np.float32) if x.dtype.itemsize < 4 else x
    deviations = wide - lax.stop_gradient(wide.mean(axes, keepdims=True))
    deviations -= deviations.mean(axes, keepdims=True)
    return steps(lax.square(deviations).sum(axes).astype(type_of(steps.inputs[0]).dtype))[0]


def _variance(program: Program, eqn: JaxprEqn) -> tuple[Atom, tuple[int, ...], Program] | None:
    """If this is a variance: of what, along which axes, and the steps from a sum to the result."""
    square = program.source_of(eqn.invars[1])
    mean = square and _squared(program, square)
    if (
        not mean
        or not (first := _mean(program, eqn.invars[0]))
        or not (second := _mean(program, mean))
    ):
        return None
    inner = program.source_of(first[0])
    x = inner and _squared(program, inner)
    same = x and _uncast(program, x) is _uncast(program, second[0]) and first[1] == second[1]
    if not x or not same or _layout(first[2]) != _layout(second[2]):
        return None
    return (x, first[1], first[2]) if shape_of(eqn.outvars[0]) == shape_of(eqn.invars[0]) else None


def _mean(program: Program, atom: Atom) -> tuple[Atom, tuple[int, ...], Program] | None:
    """If this is a mean: of what, along which axes, and the steps from the sum to the mean."""
    steps: list[JaxprEqn] = []
    last, factor = atom, 1.0
    while (eqn := program.source_of(atom)) and eqn.primitive is not lax.reduce_sum_p:
        constant = eqn.invars[-1]
        if (
            eqn.primitive in (lax.div_p, lax.mul_p)
            and isinstance(constant, Literal)
            and constant.val
        ):
            factor *= float(constant.val) ** (1 if eqn.primitive is lax.div_p else -1)
        elif not (kinds.has(eqn, Kind.LAYOUT) or eqn.primitive is lax.convert_element_type_p):
            return None
        steps, atom = [eqn, *steps], eqn.invars[0]
    if not eqn or not is_real(atom):
        return None
    count = np.prod([shape_of(eqn.invars[0])[axis] for axis in eqn.params["axes"]])
    if not isinstance(count, np.integer) or abs(factor - count) > count * 2.0**-23:
        return None
    return (
        _uncast(program, eqn.invars[0]),
        tuple(eqn.params["axes"]),
        Program([*eqn.outvars], steps, [last]),
    )


def _uncast(program: Program, atom: Atom) -> Atom:
    """What it was before it was widened."""
    eqn = program.source_of(atom)
    if not eqn or eqn.primitive is not lax.convert_element_type_p or not is_real(eqn.invars[0]):
        return atom
    widens = type_of(eqn.invars[0]).dtype.itemsize <= type_of(atom).dtype.itemsize
    return _uncast(program, eqn.invars[0]) if widens else atom


def _layout(steps: Program) -> list[Any]:
    return [(eqn.primitive, eqn.params) for eqn in steps.eqns if kinds.has(eqn, Kind.LAYOUT)]
