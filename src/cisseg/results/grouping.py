"""Sorts runs into tables and rows. Only runs that differ in nothing but the seed share a row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cisseg.differences import flatten, shown
from cisseg.errors import CissegError
from cisseg.files import digest
from cisseg.results.run import Results

_PAPER_ORDER = ("Joint", "FT", "FE", "L2", "MAS", "EWC", "CIL", "LwF", "CIL+R", "LwF+R", "Replay")


@dataclass
class Row:
    label: str
    runs: list[Results]
    scenario: str
    """A title that no other scenario in the comparison has."""

    @property
    def first(self) -> Results:
        return self.runs[0]


def rows_by_scenario(runs: Sequence[Results]) -> list[list[Row]]:
    groups = _group(runs, lambda run: digest(run.scenario))
    titles = [_title(group[0]) for group in groups]
    return [
        _rows(group, title if titles.count(title) == 1 else f"{title} ({_details(group[0])})")
        for group, title in zip(groups, titles, strict=True)
    ]


def _title(run: Results) -> str:
    size = f" at height {run.scenario['height']}" if run.scenario["height"] else ""
    return " → ".join(run.domains) + size


def _details(run: Results) -> str:
    sizes = "/".join(str(task["images"]) for task in run.scenario["tasks"])
    return f"tasks of {sizes} images, {digest(run.scenario)[:6]}"


def _group(runs: Iterable[Results], key: Callable[[Results], Hashable]) -> list[list[Results]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _rows(runs: list[Results], scenario: str) -> list[Row]:
    groups = _group(runs, lambda run: (run.method, digest(run.settings), len(run.stages)))
    for group in groups:
        for twins in _group(group, lambda run: run.seed):
            if len(twins) > 1:
                first, second = (run.path or run.method for run in twins[:2])
                raise CissegError(
                    f"{first} and {second} have the same settings and seed, so averaging them "
                    "would overstate the number of seeds. Pass one of them."
                )
    firsts = [group[0] for group in groups]
    flat = [flatten({k: v for k, v in run.settings.items() if k != "scenario"}) for run in firsts]
    rows = []
    for run, settings, group in zip(firsts, flat, groups, strict=True):
        namesakes = [
            other for peer, other in zip(firsts, flat, strict=True) if peer.method == run.method
        ]
        notes = _distinctions(settings, namesakes, flat)
        notes += ["unfinished"] * (not run.finished)
        label = f"{run.method} ({', '.join(notes)})" if notes else run.method
        rows.append(Row(label, sorted(group, key=lambda run: run.seed), scenario))
    return sorted(rows, key=lambda row: _position(row.first.method))


def _distinctions(
    own: dict[str, Any], namesakes: list[dict[str, Any]], everyone: list[dict[str, Any]]
) -> list[str]:
    """What sets a row apart from others of its method, or from the table's usual recipe."""
    notes = []
    for key, value in own.items():
        if key.startswith(("model.", "train.")):
            counts = Counter(repr(other[key]) for other in everyone if key in other)
            unusual = counts.pop(repr(value)) <= max(counts.values(), default=0)
        else:
            unusual = key.startswith("strategies") and key not in namesakes[0]
        if unusual or any(other.get(key, value) != value for other in namesakes):
            short = key.rpartition(".")[2] if key.startswith("strategies") else key
            notes.append(f"{short}={shown(value)}")
    return notes


def _position(method: str) -> tuple[int, bool]:
    """A calibrated row follows its plain one, which thus stays the yardstick of `% of joint`."""
    plain = method.removesuffix("+Cal")
    family = plain.partition(" ")[0]
    rank = _PAPER_ORDER.index(family) if family in _PAPER_ORDER else len(_PAPER_ORDER)
    return rank, plain != method
