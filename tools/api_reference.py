"""Writes docs/api.md from the public docstrings: python -m tools.api_reference."""

import inspect
import pathlib
import re

import jax_ascend_ops as ops
from jax_ascend_ops import testing, tiling

PAGE = pathlib.Path(__file__).resolve().parents[1] / "docs" / "api.md"
_INTRODUCTION = """# API reference

This page is written from the docstrings by `python -m tools.api_reference`. `ops` is
`jax_ascend_ops`. A module or a name that begins with an underscore is private."""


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
        *_section("Operators", "ops.", operators),
        *_section("Tiling", "ops.tiling.", public(tiling)),
        *_section("Testing", "jax_ascend_ops.testing.", public(testing)),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
