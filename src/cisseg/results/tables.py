"""The tables for one scenario's rows."""

from typing import NamedTuple

from cisseg.metrics import mean_score
from cisseg.results.grouping import Row
from cisseg.results.measures import measures, score_matrix
from cisseg.results.paper import published
from cisseg.results.run import ALL, Results
from cisseg.results.table import Cell, Statistic, Table

_SPLIT_NAMES = {"val": "validation", "holdout": "hold-out"}
_MEASURE_NAMES = {
    "forgetting": "Forgetting",
    "backward_transfer": "Backward transfer",
    "mean_over_steps": "Mean over steps",
    "share_of_joint": "% of joint",
    "minutes": "Minutes",
    "stored_mb": "Stored MB",
    "parameters_m": "Parameters (M)",
}


class Column(NamedTuple):
    after: int
    on: str
    classes: list[int] | None = None
    """If given, the score is these classes' mean in the all-class matrix."""

    def score(self, run: Results, split: str) -> float | None:
        after = self.after
        if run.is_joint:  # It has one stage, which stands under the last task.
            after = 0 if after == len(run.scenario["tasks"]) - 1 else 1
        if after >= len(run.stages):
            return None
        if self.classes:
            return run.group_miou(self.classes, None, after, split)
        return run.miou(self.on, after, split)


def score_columns(run: Results) -> list[Column]:
    """The paper's layouts; for long sequences and one-class tasks, the field's old / new / all."""
    last, subsets = len(run.scenario["tasks"]) - 1, list(run.subsets.items())
    if len(run.domains) > 1 or not subsets:
        return [Column(last, on) for on in run.columns]
    if last > 2 or len(subsets) <= last or any(len(classes) == 1 for _, classes in subsets):
        new = [index for _, classes in subsets[1:] for index in classes]
        return [Column(last, "old", subsets[0][1]), Column(last, "new", new), Column(last, ALL)]
    steps = [Column(after, on) for after in range(1, last + 1) for on, _ in subsets[: after + 1]]
    return [*steps, Column(last, ALL)]


def score_table(rows: list[Row], split: str, paper: bool) -> Table:
    example = rows[0].first
    columns, tasks = score_columns(example), example.scenario["tasks"]
    overall = "mean" if len(example.domains) > 1 else ALL
    headers = [
        (f"after {tasks[c.after]['name']}", overall if c.on == ALL else c.on) for c in columns
    ]
    table = Table(
        f"mIoU (%) on {_SPLIT_NAMES[split]} images, {rows[0].scenario}",
        [("", "Method"), *headers, ("", "Seeds"), ("", "Steps")],
    )
    for row in rows:
        scores = [Statistic.of(column.score(run, split) for run in row.runs) for column in columns]
        steps = sum(stage["steps"] for run in row.runs for stage in run.stages) // len(row.runs)
        table.rows.append([row.label, *scores, len(row.runs), steps])
        if paper and (figures := published(row.first)[0]):
            theirs = [Statistic.of([figure]) for figure in figures]
            table.rows.append([f"{row.first.method} (paper)", *theirs, None, None])
    if any(len(row.runs) > 1 for row in rows):
        table.notes.append("Mean ± sample standard deviation over seeds.")
    table.notes += _caveats(rows)
    if columns[0].classes:
        table.notes.append("Old: the first task's classes. New: the rest. All classes compete.")
    if paper:
        table.notes.append(published(example)[1])
    return table


def _caveats(rows: list[Row]) -> list[str]:
    """What a row's name does not say."""
    notes = []
    changed = [
        f"{row.label}: {', '.join(settings)}"
        for row in rows
        if (settings := [s for s in row.first.record["changed"] if s not in row.label])
    ]
    if changed:
        notes.append(f"Settings other than the strategies' defaults. {'; '.join(changed)}.")
    environments = [used for row in rows for run in row.runs for used in run.record["environments"]]
    for key, name in (("precision", "precisions"), ("cisseg", "versions of cisseg")):
        if len(values := sorted({used[key] for used in environments})) > 1:
            notes.append(f"These runs used different {name}: {', '.join(values)}.")
    return notes


def class_table(rows: list[Row], domain: str, split: str) -> Table:
    scores = [[run.class_iou(domain, split=split) for run in row.runs] for row in rows]
    table = Table(
        f"Final IoU (%) of each class on {_SPLIT_NAMES[split]} images of {domain}",
        [("", "Class"), *(("", row.label) for row in rows)],
    )
    for index, name in enumerate(rows[0].first.classes):
        table.rows.append([name, *(Statistic.of(run[index] for run in row) for row in scores)])
    return table


def joint_score(rows: list[Row], run: Results, split: str) -> float | None:
    """That of joint training with the same model and recipe, if it is among the rows."""
    for row in rows:
        alike = all(row.first.settings[key] == run.settings[key] for key in ("model", "train"))
        if alike and row.first.is_joint and row.first.finished:
            return mean_score([other.miou(split=split) for other in row.runs])  # type: ignore[arg-type]
    return None


def measure_table(rows: list[Row], split: str) -> Table:
    table = Table(
        f"Continual-learning measures on {_SPLIT_NAMES[split]} images, and costs",
        [("", name) for name in ("Method", *_MEASURE_NAMES.values())],
    )
    for row in rows:
        each = [measures(run, joint_score(rows, run, split), split) for run in row.runs]
        table.rows.append(
            [row.label, *(Statistic.of(m[key] for m in each) for key in _MEASURE_NAMES)]
        )
    return table


def matrix_table(rows: list[Row], split: str) -> Table:
    tasks = [task["name"] for task in rows[0].first.scenario["tasks"]]
    table = Table(
        "mIoU (%) on each task's classes and domain, with all learned classes competing",
        [("", "Method"), ("", "After"), *(("", task) for task in tasks)],
    )
    for row in rows:
        matrices = [score_matrix(run, split) for run in row.runs]
        for i, after in enumerate(row.first.tasks):
            cells: list[Cell] = [Statistic.of(m[i, j] for m in matrices) for j in range(len(tasks))]
            table.rows.append([row.label, after, *cells])
    return table
