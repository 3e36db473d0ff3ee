"""Titles that tell scenarios apart, and the notes that tell rows apart."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cisseg.differences import UNSET, flatten, shown
from cisseg.files import digest
from cisseg.results.scores import Scores

RESCALED, NOT_RESCALED = "rescaled", "not rescaled"


def split_rule(runs: Sequence[Scores]) -> str | None:
    """How one scenario's tasks share their images. Only a run made from a config says."""
    configs = (config for run in runs if (config := run.record.get("config")))
    return next((config["scenario"]["split"] for config in configs), None)


def task_sizes(run: Scores) -> str:
    """As the field names a protocol: 15-1 is 15 classes, and then one at a time."""
    first, *later = (len(classes) for classes in run.subsets.values())
    return "-".join(map(str, [first, *(later[:1] if len(set(later)) == 1 else later)]))


def scenario_titles(scenarios: Sequence[Sequence[Scores]]) -> list[str]:
    """For the runs of each scenario, the shortest title that no other has."""
    choices = [_titles(runs) for runs in scenarios]
    counts = Counter(title for titles in choices for title in set(titles))
    return [next((t for t in titles if counts[t] == 1), titles[-1]) for titles in choices]


def _titles(runs: Sequence[Scores]) -> list[str]:
    """Ever more exact ones."""
    run = runs[0]
    data = " → ".join(run.domains)
    if run.is_scored_elsewhere:
        trained_on = dict.fromkeys(task["domain"] for task in run.scenario["tasks"])
        data = f"{', '.join(run.domains)}, after training on {' → '.join(trained_on)}"
    protocol = f" {task_sizes(run)} {split_rule(runs) or ''}".rstrip() if run.subsets else ""
    size = f" at height {run.scenario['height']}" if run.scenario["height"] else ""
    images = "/".join(str(task["images"]) for task in run.scenario["tasks"])
    titles = [
        data + protocol + size,
        f"{data}{protocol}{size} (tasks of {images} images, {digest(run.scenario)[:6]})",
    ]
    return titles if run.background is not None else [data + size, *titles]


def distinctions(runs: Sequence[Scores], settings: Sequence[dict[str, Any]]) -> list[list[str]]:
    """For each row, what sets it apart from others of its method, or from the usual recipe.

    `runs` has one run of each row, and `settings` that row's completed settings.
    """
    everyone = _flat_settings(settings)
    notes = []
    for run, own in zip(runs, everyone, strict=True):
        peers = [peer for peer in range(len(runs)) if runs[peer].method == run.method]
        namesakes = [everyone[peer] for peer in peers]
        keys = [key for key in own if _stands_out(key, own, namesakes, everyone)]
        notes.append([_note(key, own[key]) for key in keys])
        if not run.finished:
            is_alone = sum(not runs[peer].finished for peer in peers) == 1
            done = f": {len(run.tasks)} of {len(run.scenario['tasks'])} tasks"
            notes[-1].append("unfinished" if is_alone else f"unfinished{done}")
    # No two rows may have one name, even if one only lacks what the other has.
    names = Counter((run.method, *own) for run, own in zip(runs, notes, strict=True))
    return [
        own if names[run.method, *own] == 1 else [*own, f"settings {digest(whole)[:6]}"]
        for run, own, whole in zip(runs, notes, settings, strict=True)
    ]


def _flat_settings(settings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """With UNSET wherever a setting's absence is itself a difference."""
    flat = [flatten({k: v for k, v in own.items() if k != "scenario"}) for own in settings]
    optional = ("train.later.", "task_recipes.", "rescaled")
    keys = dict.fromkeys(key for own in flat for key in own if key.startswith(optional))
    for own, nested in zip(flat, settings, strict=True):
        names = [plugin["name"] for plugin in (nested["model"], *nested["strategies"])]
        for key in (*keys, *(f"code.{name}" for name in names if ":" in name)):
            own.setdefault(key, UNSET)
    return flat


def _stands_out(
    key: str, own: dict[str, Any], namesakes: list[dict[str, Any]], everyone: list[dict[str, Any]]
) -> bool:
    value = own[key]
    if any(other.get(key, value) != value for other in namesakes):
        return True
    if key.startswith("strategies"):
        return key not in namesakes[0]
    counts = Counter(repr(other[key]) for other in everyone if key in other)
    return key != "joint" and counts.pop(repr(value)) <= max(counts.values(), default=0)


def _note(key: str, value: Any) -> str:
    if key == "rescaled":
        return RESCALED if value is True else NOT_RESCALED
    if key.startswith("code."):
        return "code unknown" if value == UNSET else f"code {value[:6]}"
    short = key.rpartition(".")[2] if key.startswith("strategies") else key
    return f"{short}={shown(value)}"
