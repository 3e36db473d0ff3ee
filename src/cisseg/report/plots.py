"""Each function returns a matplotlib figure, which `figure.savefig("name.pdf")` saves."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from PIL import Image

from cisseg.classes import palette
from cisseg.errors import CissegError
from cisseg.results import Comparison, RunFiles, compare
from cisseg.results.grouping import Row
from cisseg.results.measures import class_forgetting, scores_over_tasks
from cisseg.results.run import Source
from cisseg.results.scores import Scores

Runs = Source | Iterable[Source] | Comparison

_MARKERS = "osD^vPX"
# More would be too small to read.
_MAX_CLASS_NAMES = 40
_MAX_TASK_NAMES = 12
_MAX_TASK_PANELS = 6


class _Figure(Figure):
    """Shows in a notebook without pyplot, whose global state a library should leave alone."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=110, layout="constrained")

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    """The content of a PNG file that shows `figure`."""
    output = io.BytesIO()
    figure.savefig(output, format="png", pil_kwargs={"compress_level": 3})
    return output.getvalue()


def _text(name: str) -> str:
    """matplotlib takes $…$ for a formula, and hides a legend entry that starts with _."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def _rows(runs: Runs) -> list[Row]:
    scenarios = (runs if isinstance(runs, Comparison) else compare(runs)).scenarios
    if len(scenarios) != 1:
        raise CissegError(f"A plot shows one scenario, and these runs are of {len(scenarios)}.")
    if not (rows := [row for row in scenarios[0] if row.first.finished]):
        raise CissegError("None of these runs is finished.")
    return rows


def _task_names(run: Scores) -> list[str]:
    return [_text(task["name"]) for task in run.scenario["tasks"]]


def _spread(count: int, limit: int) -> list[int]:
    """At most `limit` positions below `count`, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()


def _ticks(names: list[str], limit: int) -> tuple[list[int], list[str]]:
    places = _spread(len(names), limit)
    return places, [names[place] for place in places]


def _by_task(run: Scores) -> tuple[list[int], list[float]]:
    """The classes in the order in which tasks bring them, and where each task's end."""
    groups = list(run.subsets.values()) or [run.scenario["tasks"][0]["classes"]]
    if run.background is not None:
        groups[0] = [run.background, *groups[0]]
    borders = (np.cumsum([len(group) for group in groups[:-1]]) - 0.5).tolist()
    order = [index for group in groups for index in group]
    # Lines around many small tasks would hide their cells.
    return order, borders if len(groups) <= _MAX_TASK_NAMES else borders[:1]


def _class_ticks(run: Scores) -> tuple[list[int], list[str]]:
    names = [_text(run.classes[index]) for index in _by_task(run)[0]]
    return _ticks(names, len(names) if len(names) <= _MAX_CLASS_NAMES else 20)


def _class_axis(axes: Axes, run: Scores) -> list[int]:
    order, borders = _by_task(run)
    axes.set_xticks(*_class_ticks(run), rotation=55, ha="right", rotation_mode="anchor", size=8)
    for border in borders:
        axes.axvline(border, color="black", linewidth=0.8)
    return order


def miou_over_tasks(runs: Runs, split: str = "val") -> Figure:
    """The mIoU of all classes and domains seen so far; bands are ± one standard deviation.

    Args:
        runs: Results, as from `load_results`.
        split: `val` or `holdout`.
    """
    rows = _rows(runs)
    names = _task_names(rows[0].first)
    figure = _Figure(7, max(3.6, 0.22 * len(rows)))
    axes = figure.subplots()
    for number, row in enumerate(rows):
        scores = np.array([scores_over_tasks(run, split) for run in row.runs])
        mean, label = scores.mean(0), _text(row.label)
        if row.first.is_joint:
            # Its score is over all classes and domains, so it compares with the last points only.
            axes.plot(len(names) - 1, mean[0], "*", markersize=12, label=label)
            continue
        (line,) = axes.plot(mean, marker=_MARKERS[number % len(_MARKERS)], label=label)
        if len(scores) > 1:
            spread = scores.std(0, ddof=1)
            steps = range(len(mean))
            axes.fill_between(
                steps, mean - spread, mean + spread, color=line.get_color(), alpha=0.15
            )
    axes.set_xticks(*_ticks(names, _MAX_TASK_NAMES))
    axes.set(xlabel="After task", ylabel="mIoU (%) on all seen so far", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


def forgetting_heatmap(runs: Runs, domain: str | None = None, split: str = "val") -> Figure:
    """Points of IoU that each class lost from its best before the last task, in one domain.

    Args:
        runs: Results, as from `load_results`.
        domain: Its name in tables. Default: the first.
        split: `val` or `holdout`.
    """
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
    """One method's final confusion. Colour right of a task's block is old classes taken for new.

    Args:
        runs: One method's results, at one seed or several.
        domain: Its name in tables. Default: the first.
        split: `val` or `holdout`.
    """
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
    axes.set_yticks(*_class_ticks(row.first), size=8)
    for border in _by_task(row.first)[1]:
        axes.axhline(border, color="black", linewidth=0.8)
    axes.set(title=_text(f"{row.label} on {domain}"), xlabel="Predicted", ylabel="True")
    return figure


def class_distribution(runs: Runs) -> Figure:
    """Each class's share of each task's pixels, in the scenario of `runs`.

    These are Figs. 2 and 3 of Kalb et al. 2021. Hollow bars are present in a task's images but
    unlabelled. Many tasks get a heat map in place of bars, with dots on the labelled classes.
    """
    run = _rows(runs)[0].first
    tasks, order = run.scenario["tasks"], _by_task(run)[0]
    shares = np.zeros((len(tasks), len(run.classes)))
    labelled = np.zeros(shares.shape, dtype=bool)
    for number, task in enumerate(tasks):
        # A task whose images were gone when classes were added has no counts for those.
        counts = np.array(run.record["class_distribution"].get(task["name"], []))
        shares[number, : len(counts)] = 100 * counts / max(1, counts.sum())
        labelled[number, task["classes"]] = True
    if run.background is not None:
        labelled[:, run.background] = True
    draw = _distribution_bars if len(tasks) <= _MAX_TASK_PANELS else _distribution_map
    return draw(run, shares[:, order], labelled[:, order])


def _distribution_bars(run: Scores, shares: NDArray[Any], labelled: NDArray[Any]) -> Figure:
    figure = _Figure(8.5, 1.2 + 1.1 * len(shares))
    panels = figure.subplots(len(shares), sharex=True, sharey=True, squeeze=False)[:, 0]
    colors = np.array(palette(run.classes))[_class_axis(panels[-1], run)] / 255
    for axes, name, own, filled in zip(panels, _task_names(run), shares, labelled, strict=True):
        fill = np.column_stack([colors, filled])  # The fourth channel is the opacity.
        axes.bar(range(len(own)), own, color=fill, edgecolor=colors, log=True)
        axes.set_ylabel(name)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("% of pixels (hollow: unlabelled)", size=10)
    return figure


def _distribution_map(run: Scores, shares: NDArray[Any], labelled: NDArray[Any]) -> Figure:
    figure = _Figure(8.5, 4.5)
    axes = figure.subplots()
    _class_axis(axes, run)
    image = axes.imshow(shares, cmap="Blues", norm="log", vmin=0.001, vmax=100, aspect="auto")
    tasks, classes = np.nonzero(labelled)
    axes.scatter(classes, tasks, s=4, color="tab:orange")
    axes.set_yticks(*_ticks(_task_names(run), _MAX_TASK_NAMES), size=8)
    figure.colorbar(image, label="% of pixels (dots: labelled)")
    return figure


def predictions(runs: Runs, domain: str | None = None, sample: int = 0) -> Figure:
    """One validation image, as each method (its first seed) predicts it after each task.

    Of many tasks it shows six, from the first to the last.

    Args:
        runs: Results that have a folder.
        domain: Its name in tables. Default: the first.
        sample: Which of the images in the runs' `samples/` to show, from 0.
    """
    rows = _rows(runs)
    example = rows[0].first
    names, domain_number = _task_names(example), example.domains.index(domain or example.domains[0])

    def stored(run: Scores, task: int) -> list[Any]:
        path = RunFiles(run.path).sample(task, domain_number, sample) if run.path else None
        if path is None or not path.exists():
            raise CissegError(
                f"{run.method} stored no picture {sample}. Pictures need an `out` folder."
            )
        try:
            with Image.open(path) as picture:
                return np.split(np.asarray(picture), 3)
        except (OSError, ValueError) as error:
            raise CissegError(f"Cannot read {path}: {error}") from error

    image, labels, _ = stored(example, len(example.tasks) - 1)
    tasks = _spread(len(names), _MAX_TASK_PANELS)
    # The first joint model joins the first row, beside the image and its labels.
    joint = [row for row in rows if row.first.is_joint][:1]
    rows = [row for row in rows if row not in joint]
    columns, (height, width) = max(2 + len(joint), len(tasks)), image.shape[:2]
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
        run, label = row.first, _text(row.label)
        if run.is_joint:
            show(y, columns - 1, stored(run, 0)[2], label)
            continue
        for x, task in enumerate(tasks):
            # A domain that was appended to the run has no pictures from before.
            if example.domains[domain_number] in run.packed_stages[task]["val"]:
                show(y, x, stored(run, task)[2], f"{label} after {names[task]}")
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
