"""Several runs side by side, in any format."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

from cisseg.errors import CissegError, suggest
from cisseg.results import tables
from cisseg.results.formats import TABLE_FORMATS, csv_rows
from cisseg.results.grouping import Row, rows_by_scenario
from cisseg.results.measures import measures
from cisseg.results.paper import published
from cisseg.results.run import ALL, Results, load_results
from cisseg.results.table import Table

log = logging.getLogger(__name__)

Source = Results | str | Path


@dataclass(repr=False)
class Comparison:
    scenarios: list[list[Row]]
    split: str = "val"
    per_class: bool = False
    measures: bool = False
    paper: bool = False

    def tables(self) -> list[Table]:
        return [table for rows in self.scenarios for table in self._tables(rows)]

    def _tables(self, rows: list[Row]) -> Iterator[Table]:
        yield tables.score_table(rows, self.split, self.paper)
        if not (finished := [row for row in rows if row.first.finished]):
            return
        if self.measures:
            yield tables.measure_table(finished, self.split)
            yield tables.matrix_table(finished, self.split)
        for domain in rows[0].first.domains if self.per_class else ():
            yield tables.class_table(finished, domain, self.split)

    def records(self) -> list[dict[str, Any]]:
        """One for each score of each run: what JSON and CSV hold, and what pandas takes."""
        records: list[dict[str, Any]] = []
        for rows in self.scenarios:
            for row in rows:
                for run in row.runs:
                    records += self._run_records(row.label, run, rows)
                records += self._paper_records(row.first) if self.paper else []
        return records

    def _run_records(self, label: str, run: Results, rows: list[Row]) -> Iterator[dict[str, Any]]:
        groups = {
            column.on: column.classes for column in tables.score_columns(run) if column.classes
        }
        for stage in run.stages:
            scores = {
                on: run.group_miou(c, None, stage["name"], self.split) for on, c in groups.items()
            }
            scores |= {on: run.miou(on, stage["name"], self.split) for on in run.columns}
            for on, score in scores.items():
                if score is None:
                    continue
                record = {"method": label, "seed": run.seed, "after": stage["name"], "on": on}
                record |= {"miou": score, "split": self.split, "steps": stage["steps"]}
                record |= {"scenario": rows[0].scenario, "run": run.path and str(run.path)}
                if self.per_class and on in (run.domains if len(run.domains) > 1 else [ALL]):
                    ious = run.class_iou(None if on == ALL else on, stage["name"], self.split)
                    for name, iou in zip(run.classes, ious.tolist(), strict=True):
                        record[f"iou/{name}"] = None if isnan(iou) else iou
                if self.measures and on == ALL and run.finished and stage is run.stages[-1]:
                    record |= measures(run, tables.joint_score(rows, run, self.split), self.split)
                yield record

    def _paper_records(self, run: Results) -> list[dict[str, Any]]:
        names = [task["name"] for task in run.scenario["tasks"]]
        common = {"method": f"{run.method} (paper)", "seed": None}
        return [
            common | {"after": names[column.after], "on": column.on, "miou": figure}
            for column, figure in zip(
                tables.score_columns(run), published(run)[0] or (), strict=False
            )
            if figure is not None
        ]

    def format(self, kind: str = "text") -> str:
        """`text`, `markdown`, `latex`, `html`, `csv` or `json`."""
        if kind == "json":
            return json.dumps(self.records(), indent=1)
        if kind == "csv":
            return csv_rows(self.records())
        if kind not in TABLE_FORMATS:
            raise CissegError(
                f"Unknown format '{kind}'. {suggest(kind, [*TABLE_FORMATS, 'csv', 'json'])}"
            )
        return "\n\n".join(map(TABLE_FORMATS[kind], self.tables()))

    def __repr__(self) -> str:
        return self.format("text")

    def _repr_html_(self) -> str:
        return self.format("html")


def compare(
    *runs: Source | Iterable[Source],
    split: str = "val",
    per_class: bool = False,
    measures: bool = False,
    paper: bool = False,
) -> Comparison:
    """Tables of results, of run folders, or of folders of runs."""
    if split not in ("val", "holdout"):
        raise CissegError(f"Unknown split '{split}'. Use val or holdout.")
    sources = [one for run in runs for one in ([run] if isinstance(run, Source) else run)]
    results = [source for source in sources if isinstance(source, Results)]
    results += load_results(*(source for source in sources if not isinstance(source, Results)))
    scenarios = rows_by_scenario(results)
    for rows in scenarios:
        for method, count in Counter(row.first.method for row in rows).items():
            if count > 1:
                log.warning("Not averaged: the runs of %s differ in more than their seed.", method)
    return Comparison(scenarios, split, per_class, measures, paper)
