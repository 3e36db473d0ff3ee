"""Opens stored runs, alone or to compare them."""

from collections.abc import Iterable
from pathlib import Path

from cisseg.errors import CissegError
from cisseg.results.comparison import Comparison
from cisseg.results.damage import check_whole
from cisseg.results.layout import RunFiles, find_runs, read_json, read_record
from cisseg.results.scores import Scores


class Results(Scores):
    """One run's scores, such as `miou()` and `class_iou()`. It prints as its table.

    `Trainer.fit`, `train` and `load_results` return it. Scores are in percent, and None or NaN
    where they do not exist. In its methods, `after` is a task's name or position (default: the last
    one that finished), and `split` is `val` or `holdout`.

    Args:
        record: The content of the run's `run.json`.
        stages: One for each finished task, as in `results.json`.
        path: The run's folder, if it has one.
    """

    @classmethod
    def load(cls, folder: str | Path) -> "Results":
        """The run in `folder`, finished or not."""
        files = RunFiles(Path(folder).expanduser())
        if not files.record.exists():
            raise CissegError(f"{folder} is not a run's folder: it has no {files.record.name}.")
        # The first task's results are written before the second task starts.
        if files.weights(1).exists() and not files.results.exists():
            raise CissegError(f"The run in {folder} has weights and no {files.results.name}.")
        try:
            stages = read_json(files.results)["stages"] if files.results.exists() else []
            run = cls(read_record(files.record), stages, files.folder)
            check_whole(run)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise CissegError(f"The run in {folder} is damaged: {cause}.") from error
        return run

    def __repr__(self) -> str:
        return repr(Comparison.of([self]))

    def _repr_html_(self) -> str:
        return Comparison.of([self])._repr_html_()


Source = Scores | str | Path


def load_results(*paths: str | Path) -> list[Results]:
    """The `Results` of every run at or below `paths`. It reads no weights and no data."""
    return [Results.load(folder) for folder in find_runs(paths)]


def compare(
    *runs: Source | Iterable[Source],
    split: str = "val",
    per_class: bool = False,
    measures: bool = False,
    paper: bool = False,
) -> Comparison:
    """Tables of several runs, with seeds averaged. They print, and `format("latex")` gives LaTeX.

    Args:
        runs: Results, runs' folders, or folders of runs.
        split: `val`, or `holdout` for choosing settings.
        per_class: Add each class's IoU.
        measures: Add forgetting, transfer and costs.
        paper: Add the published figures for the same protocol.
    """
    sources = [one for run in runs for one in ([run] if isinstance(run, Source) else run)]
    results = [source for source in sources if isinstance(source, Scores)]
    results += load_results(*(source for source in sources if not isinstance(source, Scores)))
    return Comparison.of(results, split, per_class, measures, paper)
