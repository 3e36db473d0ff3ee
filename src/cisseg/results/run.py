"""One run's scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cisseg.errors import CissegError, suggest
from cisseg.metrics import class_iou, mean_score, miou
from cisseg.results.layout import RunFiles, find_runs, read_json, read_record

ALL = "all"


class Results:
    """Scores are in percent, and None or NaN where they do not exist.

    `after` is a task's name or position (default: the last one that finished), and `split` is
    `val` or `holdout`.
    """

    def __init__(
        self, record: dict[str, Any], stages: list[dict[str, Any]], path: Path | None = None
    ) -> None:
        self.record, self.stages, self.path = record, stages, path
        self.method: str = record["method"]
        self.seed: int = record["seed"]
        self.settings: dict[str, Any] = record["settings"]
        self.scenario: dict[str, Any] = self.settings["scenario"]
        self.is_joint: bool = self.settings["joint"]
        self.classes: list[str] = self.scenario["classes"]
        self.subsets: dict[str, list[int]] = dict(self.scenario["subsets"])
        self.domains: list[str] = [domain["name"] for domain in self.scenario["domains"]]
        self.tasks: list[str] = [stage["name"] for stage in stages]
        self.finished = len(stages) == (1 if self.is_joint else len(self.scenario["tasks"]))

    @classmethod
    def load(cls, folder: str | Path) -> "Results":
        files = RunFiles(Path(folder).expanduser())
        if not files.record.exists():
            raise CissegError(f"{folder} is not a run's folder: it has no {files.record.name}.")
        try:
            stages = read_json(files.results)["stages"] if files.results.exists() else []
            return cls(read_record(files.record), stages, files.folder)
        except (KeyError, TypeError) as error:
            raise CissegError(f"The run in {folder} is damaged: it lacks {error}.") from error

    def position(self, after: str | int = -1) -> int:
        if isinstance(after, str):
            if after not in self.tasks:
                raise CissegError(
                    f"No finished task is named '{after}'. {suggest(after, self.tasks)}"
                )
            return self.tasks.index(after)
        if not -len(self.tasks) <= after < len(self.tasks):
            raise CissegError(f"{self.path or self.method} has {len(self.tasks)} finished tasks.")
        return after % len(self.tasks)

    def confusion(
        self, domain: str | None = None, after: str | int = -1, split: str = "val"
    ) -> NDArray[np.int64]:
        """Truth × prediction over all classes; zero for those not yet learned."""
        if domain is None and len(self.domains) > 1:
            raise CissegError(f"Name a domain: {', '.join(self.domains)}.")
        stage = self.stages[self.position(after)]
        matrix = np.zeros((len(self.classes),) * 2, dtype=np.int64)
        matrix[np.ix_(stage["learned"], stage["learned"])] = stage[split][
            domain or self.domains[0]
        ][ALL]
        return matrix

    def class_iou(
        self, domain: str | None = None, after: str | int = -1, split: str = "val"
    ) -> NDArray[np.float64]:
        return class_iou(self.confusion(domain, after, split))

    def group_miou(
        self,
        classes: Sequence[int],
        domain: str | None = None,
        after: str | int = -1,
        split: str = "val",
    ) -> float | None:
        """The mean over some classes, with all learned classes competing."""
        return mean_score(self.class_iou(domain, after, split)[list(classes)])

    def miou(self, on: str = ALL, after: str | int = -1, split: str = "val") -> float | None:
        """`on` is a subset, a domain, or `all`, which with several domains is their mean."""
        if on not in self.columns:
            raise CissegError(f"There is no score on '{on}'. {suggest(on, self.columns)}")
        matrices = self.stages[self.position(after)][split]
        if on == ALL or len(self.domains) > 1:
            scores = [miou(matrices[domain][ALL]) for domain in self.domains if on in (ALL, domain)]
            known = [score for score in scores if score is not None]
            return mean_score(known) if len(known) == len(scores) else None
        if len(self.subsets[on]) == 1:  # Alone, a class would always be right.
            return self.group_miou(self.subsets[on], None, after, split)
        matrix = matrices[self.domains[0]]["subsets"].get(on)
        return None if matrix is None else miou(matrix)

    @property
    def columns(self) -> list[str]:
        """What `miou` can be asked about."""
        return [*(self.domains if len(self.domains) > 1 else self.subsets), ALL]

    def __repr__(self) -> str:
        return repr(self._alone())

    def _repr_html_(self) -> str:
        return self._alone()._repr_html_()

    def _alone(self) -> Any:
        from cisseg.results.comparison import compare  # It imports this module.

        return compare(self)


def load_results(*paths: str | Path) -> list[Results]:
    """Every run at or below `paths`."""
    return [Results.load(folder) for folder in find_runs(paths)]
