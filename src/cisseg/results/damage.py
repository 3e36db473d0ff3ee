"""Finds what is wrong with a stored run when it is opened, and not halfway through a table."""

from typing import Any

from cisseg.results.matrices import SPLITS
from cisseg.results.scores import ALL, Scores

_NUMBER = (int, float)
_RECORD = {"method": str, "seed": int, "changed": list, "class_distribution": dict}
_SETTINGS = {"model": dict, "train": dict, "strategies": list}
_TASK = {"name": str, "classes": list, "domain": str, "images": int}
_STAGE = {"name": str, "steps": int, "seconds": _NUMBER, "stored_bytes": int, "parameters": int}


def check_whole(run: Scores) -> None:
    """Raise a KeyError, TypeError or ValueError unless `run` has all that tables and plots read."""
    _check_types(run.record, _RECORD)
    _check_types(run.settings, _SETTINGS)
    _check_types(run.scenario, {"height": (int, type(None)), "classes": list})
    for plugin in (run.settings["model"], *run.settings["strategies"]):
        _check_types(plugin, {"name": str})
    for environment in run.record["environments"]:
        _check_types(environment, {"precision": str, "cisseg": str})
    if not run.domains or len(run.tasks) > len(run.scenario["tasks"]) or not run.scenario["tasks"]:
        raise ValueError("its results are not those of its scenario")
    for task in run.scenario["tasks"]:
        _check_types(task, _TASK)
        _check_classes(run, task["classes"])
    for classes in (*run.subsets.values(), *run.domain_classes.values()):
        _check_classes(run, classes)
    for stage in run.packed_stages:
        _check_types(stage, _STAGE)
        _check_classes(run, stage["learned"])
        sizes = {len(scores[ALL].iou) for split in SPLITS for scores in stage[split].values()}
        if sizes - {len(stage["learned"])}:
            raise ValueError(f"a matrix of {stage['name']} does not fit its classes")


def _check_types(content: dict[str, Any], types: dict[str, Any]) -> None:
    for key, kind in types.items():
        if not isinstance(content[key], kind):
            raise TypeError(f"'{key}' is {content[key]!r:.40}")


def _check_classes(run: Scores, classes: list[int]) -> None:
    if not set(classes) <= set(range(len(run.classes))):
        raise ValueError("it names a class that it does not have")
