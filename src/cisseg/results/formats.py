"""Renders tables. Whatever a user named stays text in every format."""

import csv
import html
import io
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from cisseg.results.table import Cell, Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "–": "--",
}


def _plain(cell: Cell) -> str:
    return "–" if cell is None else re.sub(r"[\x00-\x1f\x7f]", " ", str(cell))


def _groups(table: Table) -> list[tuple[str, int]]:
    spans = [(name, len(list(run))) for name, run in groupby(group for group, _ in table.columns)]
    return spans if any(name for name, _ in spans) else []


def text(table: Table) -> str:
    lines = [[_plain(name) for _, name in table.columns], *([*map(_plain, r)] for r in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, start = [], 0
    for name, span in _groups(table):
        room = sum(widths[start : start + span]) + 2 * (span - 1)
        widths[start] += max(0, len(name) - room)
        header.append(
            f" {_plain(name)} ".center(room, "─")
            if 0 < len(name) < room - 1
            else _plain(name).rjust(room)
        )
        start += span
    body = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    ]
    top = ["  ".join(header).rstrip()] if header else []
    rule = "─" * len(body[0])
    return "\n".join(
        [_plain(table.title), *top, body[0], rule, *body[1:], *map(_plain, table.notes)]
    )


def markdown(table: Table) -> str:
    def escape(cell: Cell) -> str:
        return html.escape(re.sub(r"([\\`*_\[\]|~$])", r"\\\1", _plain(cell)), quote=False)

    lines = [
        [escape(f"{name} {group}".strip()) for group, name in table.columns],
        [":--", *["--:"] * (len(table.columns) - 1)],
        *([*map(escape, row)] for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"**{escape(table.title)}**", grid, *map(escape, table.notes)])


def latex(table: Table) -> str:
    def escape(cell: Cell) -> str:
        text = re.sub(r"(?<![^\s(])'(?=\S)", "`", _plain(cell))  # An opening quote.
        return "".join(_LATEX.get(character, character) for character in text)

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans, rules, start = [], [], 1
    for name, span in _groups(table):
        spans.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(name)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] * bool(name)
        start += span
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(' '.join([f'{table.title}.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
            r"\toprule",
            *([line(spans), " ".join(rules)] if spans else []),
            line([escape(name) for _, name in table.columns]),
            r"\midrule",
            *(line([*map(escape, row)]) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def html_table(table: Table) -> str:
    def tag(name: str, cell: Cell, attributes: str = "") -> str:
        return f"<{name}{attributes}>{html.escape(_plain(cell))}</{name}>"

    groups = "".join(tag("th", name, f' colspan="{span}"') for name, span in _groups(table))
    names = "".join(tag("th", name) for _, name in table.columns)
    head = "".join(f"<tr>{cells}</tr>" for cells in (groups, names) if cells)
    body = "".join(
        f"<tr>{tag('th', label)}{''.join(tag('td', cell) for cell in cells)}</tr>"
        for label, *cells in table.rows
    )
    return (
        f'<p><b>{html.escape(table.title)}</b></p><div style="overflow-x:auto"><table>'
        f"<thead>{head}</thead><tbody>{body}</tbody></table></div>"
        + "".join(tag("p", note, ' class="note"') for note in table.notes)
    )


def csv_rows(rows: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    keys = list({key: None for row in rows for key in row})
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(inert, keys))
    writer.writerows([inert(row.get(key)) for key in keys] for row in rows)
    return output.getvalue().removesuffix("\n")


TABLE_FORMATS: dict[str, Callable[[Table], str]] = {
    "text": text,
    "markdown": markdown,
    "latex": latex,
    "html": html_table,
}
