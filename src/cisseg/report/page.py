"""One self-contained HTML page."""

import base64
import html
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from cisseg.errors import CissegError
from cisseg.files import atomic_write
from cisseg.report import plots
from cisseg.results import Comparison, Results, RunFiles, compare
from cisseg.results.formats import html_table
from cisseg.results.grouping import Row
from cisseg.results.scores import Scores

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2024; max-width: 62rem; margin: auto;
       padding: 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 2px solid #1c2024 }
h3 { margin: 2rem 0 0 }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.6rem; text-align: right; white-space: nowrap }
th:first-child { text-align: left }
th[colspan] { text-align: center; font-weight: normal; color: #555 }
thead { border-bottom: 1px solid #1c2024 }
tbody tr:nth-child(even) { background: #f3f4f6 }
h1 + p { white-space: pre-line }
img { max-width: 100%; height: auto }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
.note { color: #555; font-size: 0.9rem; margin: 0.3rem 0 }
summary { cursor: pointer; margin-top: 1rem }
"""


def write_report(
    runs: Sequence[Results], out: Path, split: str = "val", note: str = ""
) -> list[str]:
    """Write the tables and plots of `runs` on `split` to the page `out`, below a `note`.

    Returns the reason for each picture that is damaged. The page gives it in the picture's place.
    """
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise CissegError(f"--out must name an .html file, and {out} does not.")
    comparison = compare(runs, split=split, measures=True, per_class=True)
    problems: list[str] = []
    body = [part for rows in comparison.scenarios for part in _scenario(comparison, rows, problems)]
    page = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>cisseg report</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{_STYLE}</style><h1>cisseg report</h1><p>{html.escape(note)}</p>\n"
        + "\n".join(body)
        + "\n</html>\n"
    )
    with atomic_write(out) as file:
        file.write(page.encode())
    return problems


def _scenario(comparison: Comparison, rows: list[Row], problems: list[str]) -> Iterator[str]:
    yield f"<h2>{html.escape(rows[0].scenario)}</h2>"
    tables = [html_table(table) for table in replace(comparison, scenarios=[rows]).tables()]
    yield from tables[:2]
    if finished := [row for row in rows if row.first.finished]:
        yield _folded("Scores by task and by class", "".join(tables[2:]))
        yield from _figures(finished, comparison.split)
        if comparison.split == "val":  # A report for tuning shows no validation image.
            yield from _predictions(finished, problems)


def _figures(rows: list[Row], split: str) -> Iterator[str]:
    everyone, domains = Comparison([rows]), rows[0].first.domains
    if not all(row.first.is_joint for row in rows):
        yield _section(
            "mIoU over tasks",
            "Over the classes and domains seen so far. Joint training is scored on all of them, "
            "so it stands at the end.",
        )
        yield _image(plots.miou_over_tasks(everyone, split), "mIoU after each task")
        yield _section("Forgetting by class", "Best IoU before the last task, less the final IoU.")
        earlier = {task["domain"] for task in rows[0].first.scenario["tasks"][:-1]}
        for domain in (domain for domain in domains if domain in earlier):
            yield _image(plots.forgetting_heatmap(everyone, domain, split), "Forgetting by class")
    yield _section(
        "Confusion",
        "Ordered by task: colour right of the diagonal blocks is old classes taken for new.",
    )
    matrices = [
        _image(
            plots.confusion_by_task(Comparison([[row]]), domain, split), f"Confusion of {row.label}"
        )
        for row in rows
        for domain in domains
        if domain in row.first.packed_stages[-1][split]
    ]
    yield f'<div class="grid">{"".join(matrices)}</div>'
    yield _section("Class distribution", "The classes in each task's images, labelled or not.")
    yield _image(plots.class_distribution(everyone), "Share of each class in each task")


def _predictions(rows: list[Row], problems: list[str]) -> Iterator[str]:
    heading = _section(
        "Predictions", "The validation images that hold the most classes; first seeds."
    )
    for number, domain in enumerate(rows[0].first.domains):
        for sample in range(2):
            if not (shown := [row for row in rows if _has_picture(row.first, number, sample)]):
                continue
            try:
                figure = plots.predictions(Comparison([shown]), domain, sample)
            except CissegError as error:
                problems.append(str(error))
                yield f'{heading}<p class="note">{html.escape(str(error))}</p>'
            else:
                yield heading + _image(figure, f"Predictions on {domain}")
            heading = ""


def _has_picture(run: Scores, domain: int, sample: int) -> bool:
    last = len(run.tasks) - 1
    return run.path is not None and RunFiles(run.path).sample(last, domain, sample).exists()


def _section(title: str, note: str) -> str:
    return f'<h3>{title}</h3><p class="note">{note}</p>'


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"


def _image(figure: Figure, description: str) -> str:
    data = base64.b64encode(plots.as_png(figure)).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{data}">'
