"""The tables beside the mIoU table: by class, by task, and of measures. Rows must be finished."""

from typing import Any

from cisseg.results.grouping import Row
from cisseg.results.measures import measures, score_matrix
from cisseg.results.table import Cell, Statistic, Table

SPLIT_NAMES = {"val": "validation", "holdout": "hold-out"}
_MEASURE_NAMES = {
    "forgetting": "Forgetting",
    "backward_transfer": "Backward transfer",
    "mean_over_steps": "Mean over steps",
    "share_of_joint": "% of joint",
    "minutes": "Minutes",
    "stored_mb": "Stored MB",
    "parameters_m": "Parameters (M)",
}


def class_table(rows: list[Row], domain: str, split: str) -> Table:
    """The final IoU of each class that `domain` labels."""
    example = rows[0].first
    scores = [[run.class_iou(domain, split=split) for run in row.runs] for row in rows]
    table = Table(
        f"Final IoU (%) of each class on {SPLIT_NAMES[split]} images of {domain}",
        [("", "Class"), *(("", row.label) for row in rows)],
    )
    for index in example.domain_classes[domain]:
        cells = [Statistic.of(iou[index] for iou in seeds) for seeds in scores]
        table.rows.append([example.classes[index], *cells])
    return table


def joint_score(rows: list[Row], row: Row, split: str) -> float | None:
    """That of joint training with the model and recipe of `row`, if it is among `rows`."""
    for other in rows:
        if other.first.is_joint and other.first.finished and _basis(other) == _basis(row):
            score = Statistic.of(run.miou(split=split) for run in other.runs)
            return score.mean if score else None
    return None


def _basis(row: Row) -> list[Any]:
    """What joint training must share with a row. It has no later tasks, so not their recipe."""
    model = row.settings["model"]
    recipe = {key: value for key, value in row.settings["train"].items() if key != "later"}
    code = row.settings.get("code", {}).get(model["name"])
    return [model, code, recipe, row.settings.get("rescaled")]


def measure_table(rows: list[Row], split: str) -> Table:
    """Forgetting, transfer and costs."""
    table = Table(
        f"Continual-learning measures on {SPLIT_NAMES[split]} images, and costs",
        [("", name) for name in ("Method", *_MEASURE_NAMES.values())],
    )
    for row in rows:
        joint = joint_score(rows, row, split)
        seeds = [measures(run, joint, split) for run in row.runs]
        cells = [Statistic.of(own[key] for own in seeds) for key in _MEASURE_NAMES]
        table.rows.append([row.label, *cells])
    return table


def matrix_table(rows: list[Row], split: str) -> Table:
    """Each task's score after each task."""
    tasks = [task["name"] for task in rows[0].first.scenario["tasks"]]
    table = Table(
        f"mIoU (%) on {SPLIT_NAMES[split]} images of each task's classes and domain, "
        "with all learned classes competing",
        [("", "Method"), ("", "After"), *(("", task) for task in tasks)],
    )
    if rows[0].first.background is not None:
        table.notes.append("The background belongs to no task, so these means leave it out.")
    for row in rows:
        matrices = [score_matrix(run, split) for run in row.runs]
        for i, after in enumerate(row.first.tasks):
            cells: list[Cell] = [Statistic.of(m[i, j] for m in matrices) for j in range(len(tasks))]
            table.rows.append([row.label, after, *cells])
    return table
