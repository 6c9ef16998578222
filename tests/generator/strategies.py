"""The Hypothesis strategy that grows a program, step by step, and wraps it."""

import dataclasses
from typing import NamedTuple

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from tests import programs, support
from tests.generator import expressions, internals, steps
from tests.generator.cases import DTYPES, Case
from tests.generator.expressions import Expression

_INPUTS = [Expression(name) for name in ("x", "x", "x", "x", "y", "y", "column", "row", "scalar")]
# Some sizes divide into runs and blocks, and some do not. bfloat16 cannot count to the last.
_SIZES = [(8, 8), (9, 9), (16, 16), (3, 3), (17, 17), (4, 24), (33, 32), (7, 50), (301, 8)]


class _Theme(NamedTuple):
    """A kind of program. Faults need several things at once, which an even mixture seldom has.

    Attributes:
      wrappers: The choices of wrappers, each innermost first.
      stages: For each step of a chain, the choices of a method of `_Builder`, or "-" for none.
      dtypes: The choices of a type for the inputs.
      chains: How many chains a program has.
      twins: The percentage of steps that get a twin, as a further result or as a dead step.
      transformed: The percentage of programs that are differentiated or mapped.
    """

    wrappers: list
    stages: list
    dtypes: str
    chains: int
    twins: int
    transformed: int


_STABILIZING = [*["stabilize"] * 6, "stabilize inline", "stabilize substitute"]
_SUBSTITUTING = [*["substitute"] * 4, "stabilize", "substitute inline", "substitute stabilize"]
_REPRODUCING = [*["reproducible"] * 6, "stabilize reproducible", "reproducible substitute"]
_ANY = "elementwise elementwise formula formula meeting move reduction interrupted twin nested"
_FORMULAS = _Theme(
    _STABILIZING,
    [
        "elementwise elementwise pair reduction reduction",
        "formula",
        "meeting interrupted nested meeting - -",
    ],
    dtypes="f32 f32 f32 f16 f16 bf16",
    chains=4,
    twins=60,
    transformed=15,
)
_BLOCKS = _Theme(
    _SUBSTITUTING,
    ["elementwise move formula - - - - -", "reduced_function", "meeting reduction nested - - -"],
    dtypes="f32 f32 f32 f32 f16 bf16",
    chains=3,
    twins=15,
    transformed=70,
)
_SUMS = _Theme(
    _REPRODUCING,
    [
        "elementwise move - -",
        "reduction wide_sum decomposed contraction",
        "interrupted interrupted meeting nested",
    ],
    dtypes="f32 f16 bf16 bf16",
    chains=3,
    twins=0,
    transformed=15,
)
_STRETCHES = _Theme(
    ["substitute", "substitute", "stabilize"],
    ["expansion", "row_step row_step -", "row_step nested - -", "contraction", "meeting - - -"],
    dtypes="f32 f32 f32 f32 f16 bf16",
    chains=2,
    twins=40,
    transformed=55,
)
_TABLES = _Theme(
    [*_STABILIZING, "stabilize reproducible"],
    ["pair - - -", "unary formula", "unary", "unary interrupted -", "meeting reduction nested - -"],
    dtypes="f16 bf16",
    chains=2,
    twins=15,
    transformed=55,
)
_MIXED = _Theme(
    _STABILIZING + _SUBSTITUTING + _REPRODUCING[3:],
    [_ANY] * 4,
    dtypes="f32 f32 f16 bf16",
    chains=2,
    twins=20,
    transformed=45,
)
_THEMES = [_FORMULAS] * 4 + [_BLOCKS] * 3 + [_SUMS, _MIXED, _STRETCHES, _TABLES] * 2
_TRANSFORMATIONS = ["grad({})", "grad({})", "grad({})", "jvp({})", "vmap({})"]
_MOST_PARTS, _MOST_EQUATIONS, _MOST_ELEMENTS = 40, 400, 40_000
# A program's choices are drawn in one piece. Drawn one by one, most of Hypothesis's examples would
# be near copies of the one before, and each would have to be compiled.
_CHOICES = st.binary(min_size=2048, max_size=2048)


def is_valid(case):
    """Whether JAX can trace the plain program, it is not too long, and it returns float arrays."""
    types = [jax.ShapeDtypeStruct(shape, DTYPES[case.dtype]) for shape in case.shapes.values()]
    try:
        closed = jax.make_jaxpr(case.function())(*types)
    except Exception:  # Steps are put together without regard to their types.
        return False
    short = len(list(programs.equations(closed.jaxpr))) <= _MOST_EQUATIONS
    return bool(short and types and closed.out_avals) and all(
        jnp.issubdtype(y.dtype, jnp.floating) and 0 < y.size <= _MOST_ELEMENTS
        for y in closed.out_avals
    )


class _Builder:
    def __init__(self, choices):
        self._choices = iter(np.frombuffer(choices, "<u2").tolist())
        self.theme = self.pick(_THEMES)
        self.blank = Case((), dtype=self.pick(self.theme.dtypes.split()), sizes=self.pick(_SIZES))
        self.values, self.dead = [], []

    def pick(self, options):
        return options[next(self._choices, 0) % len(options)]

    def pick_early(self, options):
        return self.pick(options[: self.pick([1, 2, 3, len(options)])])

    def chance(self, percent):
        return self.pick(range(100)) >= 100 - percent

    def valid(self, action, x):
        """The first of a few tries that JAX accepts, or else `x`."""
        for _ in range(3):
            new = action(x)
            small = len(expressions.parts(new)) <= _MOST_PARTS
            if small and is_valid(dataclasses.replace(self.blank, roots=((new, True),))):
                return new
        return x

    def any_value(self):
        return self.pick(self.values if self.values and self.chance(20) else _INPUTS)

    def inner(self, x):
        """One of the values that `x` is made from. The nearest are the most likely."""
        return self.pick_early([*filter(expressions.is_value, expressions.nearest(x))] or [x])

    def relative(self, x):
        """A value for `x` to meet, which often has steps and rounding errors in common with it."""
        if self.chance(20):
            return self.any_value()
        if self.chance(20):  # The same steps, on another input.
            inputs = [part for part in expressions.parts(x) if part in _INPUTS]
            return expressions.replaced(x, self.pick(inputs or [x]), self.pick(_INPUTS))
        return self.twin(x) if self.chance(65) else self.elementwise(self.inner(x))

    def step(self, x, table, related=False, **given):
        known = {"x": x, **given}

        def meaning(name):
            if name in steps.SETTINGS:
                return Expression(self.pick(steps.SETTINGS[name]), kind=name)
            if name in ("a", "b") and name not in known:
                known[name] = self.relative(x) if related else self.any_value()
            return known.get(name)

        return expressions.parsed(self.pick(table), meaning)

    def twin(self, x):
        """`x` with one thing changed. The twin of a formula is a near miss of it."""
        settings = [part for part in expressions.nearest(x) if part.kind in steps.SETTINGS]
        if settings and self.chance(55):
            old = self.pick_early(settings)
            options = [text for text in steps.SETTINGS[old.kind] if text != old.text]
            if old.kind in ("C", "SCALE") and self.chance(70):
                options = [f"-({old.text})", f"4 * {old.text}"]
            return expressions.replaced(x, old, old._replace(text=self.pick(options)))
        old = self.inner(x)
        table = self.pick([*[steps.SCALINGS] * 4, steps.MOVES, None])
        return expressions.replaced(x, old, self.step(old, table) if table else self.any_value())

    def formula(self, x):
        """A rule's formula, with `x` as one of its operands."""
        groups = list(internals.FORMULAS.values())
        # A short formula turns up in more programs than a long one, and compiles sooner.
        some = [self.pick(self.pick(groups)) for _ in range(self.pick([1, 2, 5]))]
        text, variables = min(some, key=lambda each: len(each[0]))
        known = {name: self.any_value() for name in variables[1:]} | {variables[0]: x}
        return expressions.parsed(
            text, lambda name: known.get(name) or expressions.library_name(name), numbers=True
        )

    def elementwise(self, x):
        return self.step(x, steps.ELEMENTWISE)

    def pair(self, x):
        return self.step(x, steps.MEETINGS)

    def meeting(self, x):
        return self.step(x, steps.MEETINGS, related=True)

    def move(self, x):
        return self.step(x, steps.MOVES, related=True)

    def reduction(self, x):
        return self.step(x, steps.REDUCTIONS)

    def reduced_function(self, x):
        table = self.pick([steps.AXIS_REDUCTIONS, steps.REDUCTIONS])
        return self.step(self.step(x, steps.FUNCTIONS), table)

    def expansion(self, x):
        return self.step(x, steps.EXPANSIONS)

    def row_step(self, x):
        return self.step(x, steps.ROW_STEPS)

    def contraction(self, x):
        return self.step(x, steps.CONTRACTIONS)

    def unary(self, x):
        return self.step(x, steps.UNARY)

    def decomposed(self, x):
        return self.step(x, steps.DECOMPOSED)

    def wide_sum(self, x):
        return self.step(x, steps.WIDE_SUMS)

    def interrupted(self, x):
        """`x` with a barrier, a cast or the like between two of its steps."""
        old = self.inner(x)
        return expressions.replaced(x, old, self.step(old, steps.PASSAGES, related=True))

    def nested(self, x):
        """`x` with its last steps in the body of a loop, a branch or a call."""
        old = self.inner(x)
        return self.step(old, steps.NESTINGS, body=expressions.function_of(x, old))

    def grow(self):
        """Adds a chain of steps, and twins of some of them."""
        x = self.any_value()
        for stage in self.theme.stages:
            if (name := self.pick(stage.split())) != "-":
                x = self.valid(getattr(self, name), x)
                if self.chance(self.theme.twins):
                    self.values.append(self.valid(self.twin, self.pick([x, x, self.inner(x)])))
                    # Dead steps are never compiled, so a short expression can afford several.
                    count = 3 if len(expressions.parts(x)) <= 6 else 0
                    self.dead += [self.valid(self.twin, x) for _ in range(count)]
        self.values.append(x)

    def layers(self):
        layers, names = [], self.pick(self.theme.wrappers).split()
        for name in names:
            has_mode = name in ("substitute", "stabilize") and self.chance(50)
            mode = f", mode={self.pick(support.MODES)!r}" if has_mode else ""
            takes_wide = not {"inline", "reproducible"} & set(names)
            if name == "stabilize" and takes_wide and self.chance(15):
                mode = ", wide=True"
            if name in ("substitute", "stabilize"):
                if self.theme is _STRETCHES or self.chance(15):
                    mode += f", blocks={self.pick([12, 24, 60, 200])}" + ", only=[]" * self.chance(
                        30
                    )
                mode += ", widen_products=True" * self.chance(15)
            layers.append(f"ops.{name}({{}}{mode})")
        for percent in self.theme.transformed, 10:
            if self.chance(percent):
                layers.insert(self.pick([0, *range(len(layers) + 1)]), self.pick(_TRANSFORMATIONS))
        return (*layers, *["jax.jit({})"] * (not self.chance(10)))


@st.composite
def cases(draw):
    builder = _Builder(draw(_CHOICES))
    theme, layers = builder.theme, builder.layers()
    # A gradient adds up all results, so one NaN spoils it.
    for _ in range(min(theme.chains, 2) if "grad({})" in layers else theme.chains):
        builder.grow()
    roots = [(builder.values[-1], True)]
    for value in dict.fromkeys(builder.values[:-1]):
        roots.insert(builder.pick(range(len(roots) + 1)), (value, not builder.chance(15)))
    roots[:0] = [(value, False) for value in dict.fromkeys(builder.dead)]
    case = dataclasses.replace(
        builder.blank,
        roots=tuple(roots),
        layers=layers,
        seed=builder.pick(range(2**16)),
        shared=not builder.chance(20),
        lowered=not builder.chance(15),
    )
    while not is_valid(case):  # It may be too long, or ask for the gradient of a while loop.
        hypothesis.assume(case.roots)
        case = dataclasses.replace(case, roots=case.roots[1:])
    return case
