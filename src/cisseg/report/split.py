"""What `cisseg split` shows."""

from typing import Any

from cisseg.data import Scenario
from cisseg.data.index import describe_left_out
from cisseg.results.table import Table


def split_listing(scenario: Scenario) -> dict[str, Any]:
    """Each task's classes, the ids of its images, and which of those it holds out."""
    return {
        task.name: {
            "classes": [scenario.classes[index] for index in task.classes],
            "images": sorted(task.train.ids + task.holdout.ids),
            "holdout": sorted(task.holdout.ids),
        }
        for task in scenario.tasks
    }


def split_tables(scenario: Scenario) -> list[Table]:
    """The tasks' sizes, and the classes in their images."""
    sizes = Table(
        "Images", [("", name) for name in ("Task", "All", "Trained on", "Held out", "Classes")]
    )
    for task in scenario.sequence:
        train, holdout = len(task.train), len(task.holdout)
        sizes.rows.append([task.name, train + holdout, train, holdout, len(task.classes)])
    sizes.notes = [f"Validation, {name}: {len(images)}" for name, images in scenario.val.items()]
    for name, frames in scenario.left_out.items():
        sizes.notes.append(f"Left out of {name}: {describe_left_out(frames, len(frames))}")
    hidden = "unlabelled" if scenario.background is None else "labelled as background"

    counts = scenario.class_distribution()
    shares = Table(
        "Share (%) of each task's non-void pixels",
        [("", "Class"), *(("", task.name) for task in scenario.sequence)],
        notes=[f"In brackets: present but {hidden}. –: absent."],
    )
    for index, name in enumerate(scenario.classes):
        cells = []
        for task in scenario.sequence:
            share = f"{100 * counts[task.name][index] / sum(counts[task.name]):.3f}"
            shown = f"{share} " if index in (*task.classes, scenario.background) else f"({share})"
            cells.append(shown if counts[task.name][index] else "– ")
        shares.rows.append([name, *cells])
    return [sizes, shares]
