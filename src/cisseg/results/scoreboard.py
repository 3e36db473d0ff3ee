"""The mIoU table of one scenario."""

from cisseg.results.breakdowns import SPLIT_NAMES
from cisseg.results.columns import Column, score_columns
from cisseg.results.grouping import Row
from cisseg.results.measures import kept_steps, lr_scales
from cisseg.results.notes import column_notes, early_stops, row_notes
from cisseg.results.paper import Published, published
from cisseg.results.scores import ALL, Scores
from cisseg.results.table import Cell, Statistic, Table


def score_table(rows: list[Row], split: str, paper: bool) -> Table:
    """A line for each of `rows`; with `paper`, followed by the method's published figures."""
    example = rows[0].first
    columns, details = score_columns(example), _details(rows)
    headers = [_header(column, example) for column in columns]
    table = Table(
        f"mIoU (%) on {SPLIT_NAMES[split]} images, {rows[0].scenario}",
        [("", "Method"), *headers, *(("", name) for name in details)],
    )
    theirs = published(rows) if paper else {}
    for number, row in enumerate(rows):
        scores = [Statistic.of(column.score(run, split) for run in row.runs) for column in columns]
        table.rows.append([row.label, *scores, *(cells[number] for cells in details.values())])
        if figures := theirs.get(number):
            cells = [Statistic.of([figures.scores.get((c.after, c.on))]) for c in columns]
            table.rows.append([figures.label, *cells, *[None] * len(details)])

    table.notes = column_notes(columns, example) + row_notes(rows)
    if "LR factor" in details:
        table.notes.append(
            "LR factor: what the method multiplies the learning rate by after the first task."
        )
    if paper:
        table.notes += _published_notes(list(theirs.values()))
    return table


def _header(column: Column, run: Scores) -> tuple[str, str]:
    name = "mean" if column.on == ALL and len(run.domains) > 1 else column.on
    if column.over_steps or run.is_scored_elsewhere:
        return "", name
    return f"after {run.scenario['tasks'][column.after]['name']}", name


def _details(rows: list[Row]) -> dict[str, list[Cell]]:
    """The columns right of the scores, by name."""
    details: dict[str, list[Cell]] = {
        "Seeds": [len(row.runs) for row in rows],
        "Steps": [
            sum(stage["steps"] for run in row.runs for stage in run.packed_stages) // len(row.runs)
            for row in rows
        ],
    }
    if early_stops(rows):
        details["Kept"] = [
            sum(sum(kept_steps(run)) for run in row.runs) // len(row.runs) for row in rows
        ]
    factors = [_lr_factors(row) for row in rows]
    if len(set(factors) - {None}) > 1:
        details["LR factor"] = [*factors]
    return details


def _lr_factors(row: Row) -> str | None:
    """Those of the tasks after the first, or of the only one. A task without steps has none."""
    factors = []
    for run in row.runs:
        tasks = list(zip(run.packed_stages, lr_scales(run), strict=True))
        later = tasks[1:] or (tasks if run.finished else [])
        factors += [factor for stage, factor in later if stage["steps"] and factor is not None]
    return ", ".join(dict.fromkeys(map(_as_fraction, factors))) or None


def _as_fraction(factor: float) -> str:
    is_unit_fraction = 0 < factor < 1 and round(1 / factor, 6).is_integer()
    return f"1/{1 / factor:.0f}" if is_unit_fraction else f"{factor:g}"


def _published_notes(figures: list[Published]) -> list[str]:
    if not figures:
        return ["There are no published figures for these methods, model and protocol."]
    methods: dict[str, list[str]] = {}
    for one in figures:
        methods.setdefault(one.description, []).append(one.method)
    sources = [f"{', '.join(dict.fromkeys(names))}: {text}." for text, names in methods.items()]
    return ["Rows marked 'paper' are published figures on validation images, not ours.", *sources]
