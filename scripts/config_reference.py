"""Rewrites the key tables of docs/config.md from the settings' classes. A test checks them."""

import ast
import dataclasses
import inspect
import itertools
import json
from pathlib import Path

from cisseg.config import Config
from cisseg.data import Dataset, ScenarioPlan, TaskPlan
from cisseg.data.folder import FolderSplit
from cisseg.engine import Recipe
from cisseg.models import Model
from cisseg.settings import Plugin, Settings
from cisseg.strategies import Strategy
from cisseg.sweep.plan import Method, SweepPlan

PAGE = Path(__file__).resolve().parent.parent / "docs" / "config.md"
MARKER = "<!-- Written by scripts/config_reference.py from here on. -->"


def descriptions(kind):
    """Each field's docstring, which Python itself discards."""
    found = {}
    for base in reversed(kind.__mro__[:-1]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for field, after in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings) or value is None:
        return ""
    if isinstance(value, list):
        value = [item.plugin_name() if isinstance(item, Plugin) else item for item in value]
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def rows(kind, leave_out=(), label=None):
    texts = descriptions(kind)
    return [
        [
            *([label] if label else []),
            f"`{kind.__pydantic_fields__[key].alias or key}`",
            default(kind.__pydantic_fields__[key]),
            texts[key],
        ]
        for key in (field.name for field in dataclasses.fields(kind))
        if key not in leave_out
    ]


def table(title, lines, first=()):
    header = [*first, "Key", "Default", "Meaning"]
    grid = [header, ["---"] * len(header), *lines]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in grid)


def plugins(title, base):
    """One row for a key that several of ours share."""
    common, owners = base.setting_names(), {}
    for name, kind in sorted(base.builtins().items()):
        for row in rows(kind, common):
            owners.setdefault(tuple(row), []).append(f"`{name}`")
    names = ", ".join(f"`{name}`" for name in sorted(base.builtins()))
    lines = rows(base, label="all") + [[", ".join(who), *row] for row, who in owners.items()]
    return table(f"{title}\n\n`name` is one of {names}, or `my_module:MyClass`.", lines, ["For"])


def page():
    sections = [
        table("Top level", rows(Config)),
        table("`scenario`", rows(ScenarioPlan)),
        table("`scenario.tasks.N`", rows(TaskPlan)),
        plugins("`scenario.datasets.N`", Dataset),
        table("`scenario.datasets.N.splits.NAME`", rows(FolderSplit)),
        plugins("`model`", Model),
        table("`train`", rows(Recipe)),
        plugins("`strategies.N`", Strategy),
        table("A sweep's file", rows(SweepPlan)),
        table("A sweep's `methods.N`", rows(Method)),
    ]
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{introduction}{MARKER}\n\n" + "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
