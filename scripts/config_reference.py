"""Rewrites the key tables of docs/config.md from the settings' classes. A test checks them."""

from pathlib import Path

from cisseg.config import Config
from cisseg.data import Dataset, ScenarioPlan, TaskPlan
from cisseg.data.folder import FolderSplit
from cisseg.engine import Recipe
from cisseg.models import Model
from cisseg.settings import describe_settings
from cisseg.strategies import Strategy
from cisseg.sweep.plan import Method, SweepPlan

PAGE = Path(__file__).resolve().parent.parent / "docs" / "config.md"
MARKER = "<!-- Written by scripts/config_reference.py from here on. -->"


def rows(kind, leave_out=(), label=None):
    return [
        [
            *([label] if label else []),
            f"`{key}`",
            "required" if required else default and f"`{default}`",
            meaning,
        ]
        for key, required, default, meaning in describe_settings(kind)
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
