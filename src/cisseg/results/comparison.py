"""Several runs side by side, in any format."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cisseg.console import printable
from cisseg.errors import CissegError, some, suggest
from cisseg.results import breakdowns
from cisseg.results.formats import TABLE_FORMATS, csv_rows
from cisseg.results.grouping import Row, rows_by_scenario
from cisseg.results.records import published_records, run_records
from cisseg.results.scoreboard import score_table
from cisseg.results.scores import Scores, check_split
from cisseg.results.table import Table

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Comparison:
    """The rows of each scenario, and what to show of them. `compare` makes one."""

    scenarios: list[list[Row]]
    split: str = "val"
    per_class: bool = False
    measures: bool = False
    paper: bool = False

    @classmethod
    def of(
        cls,
        runs: Sequence[Scores],
        split: str = "val",
        per_class: bool = False,
        measures: bool = False,
        paper: bool = False,
    ) -> Self:
        """Sort `runs` into rows. The options are those of `compare`."""
        check_split(split)
        if any(run.is_scored_elsewhere for run in runs):
            refuse_for_other_data(split, measures, paper)
        if split == "holdout":
            _refuse_without_holdout(runs)
        scenarios = rows_by_scenario(runs)
        for rows in scenarios:
            for method, count in Counter(row.first.method for row in rows).items():
                if count > 1:
                    log.warning(
                        "%s has several rows, as its runs differ in more than their seed.", method
                    )
        return cls(scenarios, split, per_class, measures, paper)

    def tables(self) -> list[Table]:
        """For each scenario its mIoU table, and then those that the options ask for."""
        return [table for rows in self.scenarios for table in self._tables(rows)]

    def _tables(self, rows: list[Row]) -> Iterator[Table]:
        yield score_table(rows, self.split, self.paper)
        if not (finished := [row for row in rows if row.first.finished]):
            return
        if self.measures:
            yield breakdowns.measure_table(finished, self.split)
            yield breakdowns.matrix_table(finished, self.split)
        for domain in rows[0].first.domains if self.per_class else ():
            yield breakdowns.class_table(finished, domain, self.split)

    def records(self) -> list[dict[str, Any]]:
        """One for each score of each run: what JSON and CSV hold, and what pandas takes."""
        records: list[dict[str, Any]] = []
        for rows in self.scenarios:
            records += run_records(rows, self.split, self.per_class, self.measures)
            records += published_records(rows) if self.paper else []
        return records

    def format(self, kind: str = "text") -> str:
        """The tables as a string of that `kind`: text, markdown, latex, html, csv or json."""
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
        return printable(self.format("text"), getattr(sys.stdout, "encoding", None))

    def _repr_html_(self) -> str:
        return self.format("html")


def refuse_for_other_data(split: str, measures: bool, paper: bool) -> None:
    """Refuse the options that have no meaning for weights that are scored on other data."""
    options = {"--measures": measures, "--paper": paper, "--split holdout": split == "holdout"}
    if given := [option for option, is_given in options.items() if is_given]:
        raise CissegError(
            f"{given[0]} does not go with --on, which scores only the last weights, on the "
            "validation images of other data."
        )


def _refuse_without_holdout(runs: Sequence[Scores]) -> None:
    def has_holdout(stage: dict[str, Any]) -> bool:
        return any(scores["all"].has_truth.any() for scores in stage["holdout"].values())

    lacking = [run for run in runs if run.tasks and not any(map(has_holdout, run.packed_stages))]
    if lacking:
        raise CissegError(
            f"There is no hold-out to score in {some([run.path or run.method for run in lacking])}"
            ". To choose settings, train with a scenario.holdout above 0."
        )
