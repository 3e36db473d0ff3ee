"""Each function returns a matplotlib figure, which `figure.savefig("name.pdf")` saves."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from cisseg.classes import palette
from cisseg.errors import CissegError
from cisseg.results import Results, RunFiles, compare
from cisseg.results.comparison import Source
from cisseg.results.grouping import Row
from cisseg.results.measures import class_forgetting, scores_over_tasks

Runs = Source | Iterable[Source]

_MARKERS = "osD^vP*X"


class _Figure(Figure):
    """Shows in a notebook without pyplot, whose global state a library should leave alone."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=110, layout="constrained")

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="png", pil_kwargs={"compress_level": 3})
    return output.getvalue()


def _text(name: str) -> str:
    """matplotlib takes $…$ for a formula, and hides a legend entry that starts with _."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def _rows(runs: Runs) -> list[Row]:
    scenarios = compare(runs).scenarios
    if len(scenarios) != 1:
        raise CissegError(f"A plot shows one scenario, and these runs are of {len(scenarios)}.")
    if not (rows := [row for row in scenarios[0] if row.first.finished]):
        raise CissegError("None of these runs is finished.")
    return rows


def _task_names(run: Results) -> list[str]:
    return [_text(task["name"]) for task in run.scenario["tasks"]]


def _by_task(run: Results) -> tuple[list[int], list[float]]:
    """The classes in the order in which tasks bring them, and where each task's end."""
    groups = list(run.subsets.values()) or [run.scenario["tasks"][0]["classes"]]
    borders = np.cumsum([len(group) for group in groups[:-1]]) - 0.5
    return [index for group in groups for index in group], borders.tolist()


def _class_axis(axes: Axes, run: Results) -> list[int]:
    order, borders = _by_task(run)
    names = [_text(run.classes[index]) for index in order]
    axes.set_xticks(
        range(len(order)), names, rotation=55, ha="right", rotation_mode="anchor", size=8
    )
    for border in borders:
        axes.axvline(border, color="black", linewidth=0.8)
    return order


def miou_over_tasks(runs: Runs, split: str = "val") -> Figure:
    """The mIoU of all classes and domains seen so far; bands are ± one standard deviation."""
    rows = _rows(runs)
    figure = _Figure(7, max(3.6, 0.22 * len(rows)))
    axes = figure.subplots()
    for number, row in enumerate(rows):
        scores = np.array([scores_over_tasks(run, split) for run in row.runs])
        mean, label = scores.mean(0), _text(row.label)
        if row.first.is_joint:
            axes.axhline(mean[0], color="0.3", linestyle="--", label=label)
            continue
        (line,) = axes.plot(mean, marker=_MARKERS[number % len(_MARKERS)], label=label)
        if len(scores) > 1:
            spread = scores.std(0, ddof=1)
            steps = range(len(mean))
            axes.fill_between(
                steps, mean - spread, mean + spread, color=line.get_color(), alpha=0.15
            )
    names = _task_names(rows[0].first)
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel="After task", ylabel="mIoU (%) on all seen so far", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


def forgetting_heatmap(runs: Runs, domain: str | None = None, split: str = "val") -> Figure:
    """Points of IoU that each class lost from its best before the last task, in one domain."""
    rows = [row for row in _rows(runs) if not row.first.is_joint]
    if not rows:
        raise CissegError("Joint training has no earlier task to forget.")
    example = rows[0].first
    domain = domain or example.domains[0]
    figure = _Figure(8.5, 1.8 + 0.3 * len(rows))
    axes = figure.subplots()
    order = _class_axis(axes, example)
    lost = np.array(
        [np.mean([class_forgetting(r, domain, split) for r in row.runs], 0) for row in rows]
    )
    lost = lost[:, order]
    limit = max(1, np.nan_to_num(np.abs(lost)).max())
    axes.set_facecolor("0.85")
    image = axes.imshow(lost, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    for y, x in np.argwhere(~np.isnan(lost)) if len(order) <= 30 else ():
        color = "white" if abs(lost[y, x]) > 0.6 * limit else "black"
        axes.text(x, y, f"{lost[y, x]:z.0f}", ha="center", va="center", size=7, color=color)
    axes.set_yticks(range(len(rows)), [_text(row.label) for row in rows], size=9)
    axes.set_title(_text(f"{domain} (grey: no earlier score)"), size=10)
    figure.colorbar(image, label="IoU lost")
    return figure


def confusion_by_task(runs: Runs, domain: str | None = None, split: str = "val") -> Figure:
    """One method's final confusion. Colour right of a task's block is old classes taken for new."""
    row, *others = _rows(runs)
    if others:
        raise CissegError("A confusion matrix shows one method. Pass its runs alone.")
    domain = domain or row.first.domains[0]
    figure = _Figure(5.2, 4.6)
    axes = figure.subplots()
    order = _class_axis(axes, row.first)
    counts = np.sum([run.confusion(domain, split=split) for run in row.runs], 0)[
        np.ix_(order, order)
    ]
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    figure.colorbar(
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100), label="% of the row", shrink=0.8
    )
    axes.set_yticks(range(len(order)), [_text(row.first.classes[index]) for index in order], size=8)
    for border in _by_task(row.first)[1]:
        axes.axhline(border, color="black", linewidth=0.8)
    axes.set(title=_text(f"{row.label} on {domain}"), xlabel="Predicted", ylabel="True")
    return figure


def class_distribution(runs: Runs) -> Figure:
    """The paper's Figs. 2 and 3. Hollow bars are present in a task's images but unlabelled."""
    run = _rows(runs)[0].first
    tasks = run.scenario["tasks"]
    figure = _Figure(8.5, 1.2 + 1.1 * len(tasks))
    panels = figure.subplots(len(tasks), sharex=True, sharey=True, squeeze=False)[:, 0]
    colors = np.array(palette(run.classes)) / 255
    order = _class_axis(panels[-1], run)
    for axes, task in zip(panels, tasks, strict=True):
        counts = np.array(run.record["class_distribution"][task["name"]])
        fill: list[Any] = [colors[index] if index in task["classes"] else "none" for index in order]
        shares = 100 * counts[order] / counts.sum()
        axes.bar(range(len(order)), shares, color=fill, edgecolor=colors[order], log=True)
        axes.set_ylabel(_text(task["name"]))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("% of pixels", size=10)
    return figure


def predictions(runs: Runs, domain: str | None = None, sample: int = 0) -> Figure:
    """One validation image, as each method (its first seed) predicts it after each task."""
    rows = _rows(runs)
    example = rows[0].first
    names, domain_number = _task_names(example), example.domains.index(domain or example.domains[0])

    def stored(run: Results, task: int) -> list[Any]:
        path = RunFiles(run.path).sample(task, domain_number, sample) if run.path else None
        if path is None or not path.exists():
            raise CissegError(
                f"{run.method} stored no picture {sample}. Pictures need an `out` folder."
            )
        with Image.open(path) as picture:
            return np.split(np.asarray(picture), 3)

    image, labels, _ = stored(example, 0)
    # The first joint model joins the first row, beside the image and its labels.
    joint = [row for row in rows if row.first.is_joint][:1]
    rows = [row for row in rows if row not in joint]
    columns, (height, width) = max(2 + len(joint), len(names)), image.shape[:2]
    cell = min(2.8, 14 / columns)
    figure = _Figure(cell * columns + 0.4, (cell * height / width + 0.3) * (len(rows) + 1) + 0.7)
    grid = figure.add_gridspec(len(rows) + 1, columns)

    def show(y: int, x: int, pixels: Any, title: str) -> None:
        axes = figure.add_subplot(grid[y, x])
        axes.imshow(pixels, interpolation="nearest")
        axes.set_title(title, size=9)
        axes.set_axis_off()

    show(0, 0, image, "Image")
    show(0, 1, labels, "Labels")
    for row in joint:
        show(0, 2, stored(row.first, 0)[2], _text(row.label))
    for y, row in enumerate(rows, start=1):
        for task in range(len(row.first.stages)):
            x, when = (columns - 1, "") if row.first.is_joint else (task, f" after {names[task]}")
            show(y, x, stored(row.first, task)[2], _text(row.label) + when)
    if len(example.classes) <= 21:
        colors = np.array(palette(example.classes)[: len(example.classes)]) / 255
        keys = [Line2D([], [], color=color, marker="s", linestyle="") for color in colors]
        figure.legend(
            keys,
            map(_text, example.classes),
            loc="outside lower center",
            ncols=7,
            frameon=False,
            fontsize=7,
            handletextpad=0,
            columnspacing=0.8,
        )
    return figure
