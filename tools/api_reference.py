"""Writes docs/api.md from the public docstrings: python -m tools.api_reference."""

import inspect
import pathlib
import re

import jax_ascend_ops as ops
from jax_ascend_ops import testing, tiling
from tools.markdown import table

PAGE = pathlib.Path(__file__).resolve().parents[1] / "docs" / "api.md"
_INTRODUCTION = """# API reference

This page is written from the docstrings by `python -m tools.api_reference`. `ops` is
`jax_ascend_ops`. A module or a name that begins with an underscore is private."""
_USUAL = "A real"  # How the description of an ordinary operand begins.
_OPERATORS = """\
Each takes real arrays or scalars by position, and broadcasts them. The keyword `soc` is an Ascend
chip's name or a `tiling.Soc`, to run in its blocks. Unless the operator is exact, the keyword
`mode` [chooses the error allowed](operators.md#modes), and the table gives the default mode's bound
for float32 on a CPU. `help` on an operator gives all its bounds."""


def _signature(function):
    """Without annotations, which differ between releases of Python and jax."""
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text)


def _entry(title, item, aliases=()):
    signature = _signature(item) if inspect.isfunction(item) else ""
    summary, _, rest = inspect.getdoc(item).partition("\n\n")
    yield f"### {title}"
    if signature:
        yield f"`{title}{signature}`"
    yield " ".join([summary, *(f"It is also `ops.{alias}`." for alias in aliases)])
    if rest:
        yield f"```text\n{rest}\n```"


def _section(heading, prefix, items):
    yield f"## {heading}"
    for name, item in items.items():
        if name == item.__name__:
            aliases = [other for other, same in items.items() if same is item and other != name]
            yield from _entry(prefix + name, item, aliases)


def _operators(items):
    """Those whose arguments are the usual ones share one description, and have a row each."""
    own = {name: item for name, item in items.items() if name == item.__name__}
    usual = {name: item for name, item in own.items() if _USUAL in inspect.getdoc(item)}
    yield "## Operators"
    yield _OPERATORS
    rows = []
    for name, item in usual.items():
        operator, summary = item.operator, inspect.getdoc(item).partition("\n\nArgs:")[0]
        aliases = [f"Also `{other}`." for other in items if items[other] is item and other != name]
        notes = ["Takes complex input."] * operator.takes_complex + aliases
        signature = _signature(item).replace(", mode='high_precision'", "")
        signature = signature.replace(", soc=None", "").replace(", *)", ")").replace(", /", "")
        bounds = "exact" if operator.exact else f"{operator.bound('high_precision', 'float32'):g}"
        rounds = "yes" if "correctly_rounded" in operator.modes and not operator.exact else ""
        text = " ".join([*summary.split(), *notes]).replace("|", "\\|")
        rows.append([f"`{name}{signature}`", text, bounds, rounds])
    yield table(["`ops.`", "result", "ULP", "correct rounding"], rows)
    for name in (name for name in own if name not in usual):
        yield from _entry(f"ops.{name}", own[name])


def page():
    def public(module):
        found = {name: getattr(module, name) for name in module.__all__}
        return {name: item for name, item in found.items() if callable(item)}

    operators = {name: item for name, item in public(ops).items() if hasattr(item, "operator")}
    others = {name: item for name, item in public(ops).items() if name not in operators}
    reports = {name: others.pop(name) for name in list(others) if inspect.isclass(others[name])}
    blocks = [
        _INTRODUCTION,
        *_section("Whole programs", "ops.", others),
        *_section("Their results", "ops.", reports),
        *_operators(operators),
        *_section("Tiling", "ops.tiling.", public(tiling)),
        *_section("Testing", "jax_ascend_ops.testing.", public(testing)),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
