"""Expressions as trees of source text. Equal subtrees are one step of the program."""

import ast
import collections
from typing import NamedTuple

import jax


class Expression(NamedTuple):
    """`text` has a numbered field for each operand. A setting has the `kind` that it is one of."""

    text: str
    operands: tuple = ()
    kind: str = ""


PARAMETER = Expression("t")
_FUNCTION = "lambda t: {0}"


def _is_step(node):
    computes = isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare)
    return computes and not ast.unparse(node).startswith(("range(", "np.array("))


def parsed(text, meaning, numbers=False):
    """`meaning` gives the expression for a name, or None. With `numbers`, they become settings."""

    def convert(root):
        operands = []

        class Splitter(ast.NodeTransformer):
            in_lambda = False

            def visit(self, node):
                if isinstance(node, ast.Name):
                    operand = meaning(node.id)
                elif isinstance(node, ast.Constant) and numbers:
                    operand = Expression(repr(node.value), kind="C")
                elif _is_step(node) and node is not root and not self.in_lambda:
                    operand = convert(node)
                else:
                    before = self.in_lambda
                    self.in_lambda |= isinstance(node, ast.Lambda)
                    node, self.in_lambda = self.generic_visit(node), before
                    return node
                if operand is None:
                    return node
                operands.append(operand)
                return ast.Name(f"{{{len(operands) - 1}}}")

        return Expression(ast.unparse(Splitter().visit(root)), tuple(operands))

    return convert(ast.parse(text, mode="eval").body)


def library_name(name):
    """The full name of a function or constant that a rule mentions."""
    for prefix, module in ("jnp", jax.numpy), ("lax", jax.lax), ("jax.nn", jax.nn):
        if hasattr(module, name):
            return Expression(f"{prefix}.{name}", kind="NAME")
    return None


def parts(*expressions):
    """Every distinct subtree, each after its operands."""
    found = {}

    def visit(expression):
        if expression not in found:
            for operand in expression.operands:
                visit(operand)
            found[expression] = None

    for expression in expressions:
        visit(expression)
    return list(found)


def nearest(expression):
    """Every distinct subtree but the whole, level by level from the top."""
    found = list(dict.fromkeys(expression.operands))
    for part in found:
        found += [x for x in dict.fromkeys(part.operands) if x not in found]
    return found


def is_value(expression):
    """Whether it is a step or an input that has a meaning outside any function's body."""
    return not (expression.kind or expression.text == _FUNCTION or _is_bound(expression))


def _is_bound(expression):
    inside = expression.text != _FUNCTION and any(map(_is_bound, expression.operands))
    return expression == PARAMETER or inside


def replaced(expression, old, new):
    if expression == old:
        return new
    if expression.text == _FUNCTION and new == PARAMETER:  # The inner parameter would hide it.
        return expression
    return expression._replace(operands=tuple(replaced(x, old, new) for x in expression.operands))


def function_of(expression, part):
    return Expression(_FUNCTION, (replaced(expression, part, PARAMETER),))


def statements(named, shared=True):
    """Assignments for a dict of expressions. If not `shared`, a step is computed at each use."""
    every = parts(*named.values())
    uses = collections.Counter([*named.values(), *(x for each in every for x in each.operands)])
    names, lines = {}, []

    def assign(name, text):
        lines.append(ast.unparse(ast.parse(f"{name} = {text}")))

    def written(expression):
        if expression in names:
            return names[expression]
        text = expression.text.format(*(f"({written(x)})" for x in expression.operands))
        if shared and uses[expression] > 1 and expression.operands and is_value(expression):
            assign(names.setdefault(expression, f"v{len(names)}"), text)
        return names.get(expression, text)

    for name, expression in named.items():
        assign(name, written(expression))
    return lines
