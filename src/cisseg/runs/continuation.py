"""Decides whether a stored run is the beginning of the one that is asked for."""

import copy
from collections.abc import Sequence
from typing import Any

from cisseg.differences import describe_differences
from cisseg.errors import CissegError, some
from cisseg.results.layout import completed
from cisseg.runs.checkpoint import Checkpoint
from cisseg.strategies import Strategy

Record = dict[str, Any]

# By setting: its default before format 3, and its default now.
_CHANGED_DEFAULTS = {
    "lr_scale": (1 / 40, None),
    "freeze_norm": (True, None),
    "distil_decoder": (False, True),
}


def as_begun(strategies: Sequence[Strategy], stored: Record | None) -> list[Strategy]:
    """A run that began under other defaults goes on under them, unless they are overridden."""
    strategies = copy.deepcopy(list(strategies))
    if stored is None or first_format(stored) >= 3:
        return strategies
    for strategy, settings in zip(strategies, stored["settings"]["strategies"], strict=False):
        for key, (then, now) in _CHANGED_DEFAULTS.items():
            if settings.get(key) == then and getattr(strategy, key, then) is now:
                setattr(strategy, key, then)
    return strategies


def first_format(stored: Record) -> int:
    """The format in which the run began."""
    return stored.get("first_format") or stored["format"]


def differences(stored: Record, wanted: Record, tasks_begun: int) -> str:
    """How `wanted` differs in what has been trained so far; empty if it continues `stored`."""
    before = completed(stored["settings"], wanted["defaults"])
    now = wanted["settings"]
    if "code" not in before and first_format(stored) < 3:
        before = before | {key: now[key] for key in ("code",) if key in now}
    if not (before["joint"] or now["joint"]):
        before, now = _beginnings(before, now, max(1, tasks_begun))
    return describe_differences(
        {"seed": stored["seed"], **before, "rescaled": None},
        {"seed": wanted["seed"], **now, "rescaled": None},
    )


def _beginnings(before: Record, now: Record, tasks: int) -> tuple[Record, Record]:
    """Both settings, less all that only tasks beyond the first `tasks` bring."""
    scenarios = [before["scenario"], now["scenario"]]
    same_length = len({len(scenario["tasks"]) for scenario in scenarios}) == 1
    if same_length and tasks == len(now["scenario"]["tasks"]):
        return before, now
    classes = 1 + max(max(task["classes"]) for task in before["scenario"]["tasks"][:tasks])
    domains = set.intersection(*({d["name"] for d in each["domains"]} for each in scenarios))
    # A task's default name depends on how many tasks share its dataset.
    unnamed = {} if same_length else {"name": None, "domain": None}

    def beginning(settings: Record) -> Record:
        scenario, recipes = settings["scenario"], settings.get("task_recipes", {})
        cut = {
            "classes": scenario["classes"][:classes],
            "tasks": [task | unnamed for task in scenario["tasks"][:tasks]],
            "subsets": None,
            "domains": [d | {"classes": None} for d in scenario["domains"] if d["name"] in domains],
        }
        recipes = {index: changes for index, changes in recipes.items() if int(index) < tasks}
        return settings | {"scenario": scenario | cut, "task_recipes": recipes}

    return beginning(before), beginning(now)


def refuse_to_append(
    stored: Record, checkpoint: Checkpoint, strategies: Sequence[Strategy], folder: object
) -> None:
    """Refuse to add tasks where the strategies lack what a longer run would have kept."""
    if checkpoint.told_last:
        raise CissegError(
            f"{folder} cannot take more tasks: {some(checkpoint.told_last)} read task.is_last, and "
            "may have kept nothing for them. Train the longer scenario in another --out."
        )
    is_through = len(checkpoint.stages) == len(stored["settings"]["scenario"]["tasks"])
    if not is_through or (checkpoint.states is not None and stored["format"] >= 3):
        return
    if stateful := [strategy.title for strategy in strategies if _may_keep_state(strategy)]:
        why = "was finished by cisseg 0.1, which kept no state"
        why = why if stored["format"] < 3 else "has lost its state.pt, which held the state"
        raise CissegError(
            f"{folder} cannot take more tasks: it {why} for {some(stateful)}. Train the longer "
            "scenario in another --out."
        )


def _may_keep_state(strategy: Strategy) -> bool:
    ends_tasks = type(strategy).end_task is not Strategy.end_task
    return not strategy.is_builtin() or (strategy.trains and ends_tasks)
