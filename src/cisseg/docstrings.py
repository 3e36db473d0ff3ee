"""Reads the docstrings below a class's fields, which Python itself discards."""

import ast
import inspect
import itertools
import textwrap


def field_docstrings(kind: type) -> dict[str, str]:
    """Each documented attribute of `kind` and of its bases, with its docstring on one line.

    A class whose source cannot be found, as in a notebook's cell, contributes none.
    """
    found = {}
    for base in reversed(kind.__mro__):
        for statement, after in itertools.pairwise(_body(base)):
            match statement, after:
                case (
                    ast.AnnAssign(target=ast.Name(id=name))
                    | ast.Assign(targets=[ast.Name(id=name)]),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ):
                    found[name] = " ".join(text.split())
    return found


def _body(kind: type) -> list[ast.stmt]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    except (OSError, TypeError, SyntaxError):
        return []
    return definition.body if isinstance(definition, ast.ClassDef) else []
