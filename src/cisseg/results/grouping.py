"""Sorts runs into tables and rows. Only runs that differ in nothing but the seed share a row."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cisseg.files import digest
from cisseg.results.layout import completed
from cisseg.results.naming import distinctions, scenario_titles
from cisseg.results.scores import Scores

# The order of the papers' tables. Other methods follow.
_ORDER = (
    *("Joint", "FT", "FE", "L2", "MAS", "EWC", "CIL", "LwF", "CIL+R", "LwF+R", "Replay"),
    *("MiB", "PLOP", "MiB+EWF", "DKD"),
)


@dataclass
class Row:
    """The runs of one method with the same settings, one for each seed."""

    runs: list[Scores]
    scenario: str
    """A title that no other scenario in the comparison has."""
    settings: dict[str, Any]
    """The runs' settings, completed with defaults."""
    twins: list[Scores]
    """Further runs with a seed that is counted already."""
    distinctions: list[str] = field(default_factory=list)

    @property
    def first(self) -> Scores:
        """The run with the lowest seed."""
        return self.runs[0]

    @property
    def label(self) -> str:
        """The method's name, and what sets the row apart."""
        details = f" ({', '.join(self.distinctions)})" if self.distinctions else ""
        return self.first.method + details


def rows_by_scenario(runs: Sequence[Scores]) -> list[list[Row]]:
    """The rows of each table."""
    groups = _group(runs, lambda run: (digest(run.scenario), run.is_scored_elsewhere))
    titles = scenario_titles(groups)
    return [_rows(group, title) for group, title in zip(groups, titles, strict=True)]


def _group(runs: Iterable[Scores], key: Callable[[Scores], Hashable]) -> list[list[Scores]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _rows(runs: list[Scores], scenario: str) -> list[Row]:
    # An older run stores no default for a newer setting, so it takes that of a newer run.
    defaults: dict[str, dict[str, Any]] = defaultdict(dict)
    for run in runs:
        for name, values in run.record.get("defaults", {}).items():
            defaults[name] |= values
    settings = {run: _canonical(completed(run.settings, defaults)) for run in runs}

    rows = []
    for group in _group(runs, lambda run: (run.method, digest(settings[run]), len(run.tasks))):
        by_seed = _group(sorted(group, key=lambda run: run.seed), lambda run: run.seed)
        twins = [twin for _, *others in by_seed for twin in others]
        rows.append(Row([first for first, *_ in by_seed], scenario, settings[group[0]], twins))
    notes = distinctions([row.first for row in rows], [row.settings for row in rows])
    for row, own in zip(rows, notes, strict=True):
        row.distinctions = own
    return sorted(rows, key=lambda row: _position(row.first))


def _canonical(settings: dict[str, Any]) -> dict[str, Any]:
    """With 1 for 1.0, since a default and a stored value may spell one number either way."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.loads(json.dumps(settings), parse_float=number)


def _position(run: Scores) -> tuple[int, bool]:
    """A calibrated row follows its plain one, which thus stays the yardstick of `% of joint`."""
    name = run.family.partition(" ")[0]
    return _ORDER.index(name) if name in _ORDER else len(_ORDER), run.family != run.method
