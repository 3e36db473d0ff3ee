"""Scores as flat records, for JSON, CSV and pandas."""

from collections.abc import Iterator
from math import isnan
from typing import Any

from cisseg.results.breakdowns import joint_score
from cisseg.results.columns import Column, score_columns
from cisseg.results.grouping import Row
from cisseg.results.measures import kept_steps, lr_scales, measures
from cisseg.results.paper import published
from cisseg.results.scores import ALL, Scores

Record = dict[str, Any]


def run_records(
    rows: list[Row], split: str, per_class: bool, with_measures: bool
) -> Iterator[Record]:
    """One for each run of a scenario, each of its tasks and each score."""
    for row in rows:
        for run in row.runs:
            for record in _scores(row, run, split):
                on, after = record["on"], record["after"]
                if per_class and on in (run.domains if run.is_scored_by_domain else [ALL]):
                    record |= _class_scores(run, None if on == ALL else on, after, split)
                if with_measures and run.finished and (on, after) == (ALL, run.tasks[-1]):
                    record |= measures(run, joint_score(rows, row, split), split)
                yield record


def _scores(row: Row, run: Scores, split: str) -> Iterator[Record]:
    columns = [column for column in score_columns(run) if column.classes or column.over_steps]
    columns += [Column(-1, on) for on in run.columns]
    stages = zip(run.packed_stages, kept_steps(run), lr_scales(run), strict=True)
    for position, (stage, kept_step, lr_scale) in enumerate(stages):
        for column in columns:
            if (score := column.score_at(run, position, split)) is not None:
                yield {
                    "method": row.label,
                    "seed": run.seed,
                    "after": stage["name"],
                    "on": column.on,
                    "miou": score,
                    "task_identity": column.uses_task_identity(run),
                    "split": split,
                    "steps": stage["steps"],
                    "kept_step": kept_step,
                    "lr_scale": lr_scale,
                    "rescaled": bool(run.settings.get("rescaled")),
                    "other_data": run.is_scored_elsewhere,
                    "scenario": row.scenario,
                    "run": run.path and str(run.path),
                }


def _class_scores(run: Scores, domain: str | None, after: str, split: str) -> Record:
    scores = zip(run.classes, run.class_iou(domain, after, split).tolist(), strict=True)
    return {f"iou/{name}": None if isnan(iou) else iou for name, iou in scores}


def published_records(rows: list[Row]) -> Iterator[Record]:
    """One for each published figure. Its `scenario` is the paper's, and `beside` is ours."""
    run = rows[0].first
    for figures in published(rows).values():
        for (after, on), score in figures.scores.items():
            yield {
                "method": f"{figures.method} (paper)",
                "seed": None,
                "after": run.scenario["tasks"][after]["name"],
                "on": on,
                "miou": score,
                "task_identity": run.uses_task_identity(on),
                "split": "val",
                "scenario": figures.data,
                "beside": rows[0].scenario,
                "source": figures.description,
            }
