"""What a compiled function says and names, apart from its comments, layout and place."""

import ast
import dis
import functools
import linecache
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

_PADDING = ("NOP", "EXTENDED_ARG")
_NAMED_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR")
# The methods that change a container, and torch's, whose names end in an underscore.
_MUTATOR = re.compile(r"(append|extend|pop)\w*|add|clear|insert|remove|setdefault|update|.*[^_]_")
_IDLE_FIELDS = ("annotation", "returns", "kind", "type_comment")


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def operands(code: CodeType, *operations: str) -> list[str]:
    """The names on which `code` uses the given operations, such as `LOAD_GLOBAL`."""
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return sorted({str(step.argval) for step in steps if step.opname in operations})


def edited(code: CodeType) -> set[str]:
    """The variables whose object `code` may change in place, as in `seen.append(1)`."""
    names = set()
    for part in nested(code):
        steps = _steps(part)
        for position, step in enumerate(steps):
            if step.opname in _NAMED_LOADS and _edits(steps[position + 1 :]):
                names.add(step.argval)
    return names


def _edits(steps: list[dis.Instruction]) -> bool:
    """Whether `steps` write to the object on top of the stack, or to a part or an alias of it."""
    above, is_whole = 0, True  # How many values lie above it, and whether it is no mere part.
    for step in steps:
        # `x.a += 1` and `x[i] += 1` start by copying their target.
        if step.opname == "COPY" and step.arg == above + 1:
            return True
        if above == 0 and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if _MUTATOR.fullmatch(step.argval):
                return True
        elif above == 1 and step.opname == "BINARY_SUBSCR":
            above = 0
        elif above == 0 and step.opname in ("STORE_ATTR", "STORE_FAST"):
            return is_whole or step.opname == "STORE_ATTR"
        elif above == 1 and step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            return True
        elif (above := above + dis.stack_effect(step.opcode, step.arg)) <= 0:
            return False
        is_whole = False
    return False


def imports(code: CodeType) -> list[str]:
    """The modules that `code` imports when it runs; a relative name starts with dots."""
    names = set()
    for part in nested(code):
        steps = _steps(part)
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                module = "." * level.argval + step.argval
                prefix = f"{module}." if step.argval else module
                names |= {module, *(prefix + member for member in members.argval or ())}
    return sorted(names)


@functools.cache
def meaning(code: CodeType, filename: str) -> Any:
    """Plain data that is equal for two functions that differ only in comments and layout.

    That is the syntax tree, which all versions of Python share, if `filename` still holds the
    source of `code`. Otherwise it is the instructions.
    """
    instructions = _instructions(code)
    linecache.checkcache(filename)
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
        module = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError:
        return instructions
    for part in nested(module):
        if part.co_qualname == code.co_qualname and _instructions(part) == instructions:
            return [_syntax(node) for node in ast.walk(tree) if _defines(node, part)]
    return instructions


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def _instructions(code: CodeType) -> list[Any]:
    steps = _steps(code)
    listing: list[Any] = [code.co_argcount, code.co_varnames]
    for step in steps:
        operand = step.argval
        if isinstance(operand, CodeType):
            operand = _instructions(operand)
        elif isinstance(operand, frozenset):  # Its order changes from process to process.
            operand = sorted(map(repr, operand))
        elif step.opcode in dis.hasjrel:  # Counted in steps, since padding follows the layout.
            operand = sum(other.offset < operand for other in steps)
        listing.append([step.opname, repr(operand)])
    return listing


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        first_line = min(part.lineno for part in [node, *node.decorator_list])
        return node.name == code.co_name and first_line == code.co_firstlineno
    return False


def _syntax(node: Any) -> Any:
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    # Newer versions of Python add fields, which are empty in older code.
    fields = {
        name: _syntax(value)
        for name, value in ast.iter_fields(node)
        if name not in _IDLE_FIELDS and value not in (None, [])
    }
    return [type(node).__name__, fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
