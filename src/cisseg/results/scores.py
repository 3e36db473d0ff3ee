"""One run's scores."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cisseg.errors import CissegError, suggest
from cisseg.metrics import mean_score
from cisseg.results.matrices import SPLITS, PackedMatrix, packed, unpacked

ALL = "all"


class Scores:
    """Scores are in percent, and None or NaN where they do not exist.

    `after` is a task's name or position (default: the last one that finished), and `split` is
    `val` or `holdout`. `record` and `stages` are what `run.json` and `results.json` hold.
    """

    def __init__(
        self, record: dict[str, Any], stages: list[dict[str, Any]], path: Path | None = None
    ) -> None:
        self.record, self.path = record, path
        self.packed_stages = [packed(stage) for stage in stages]
        self.method: str = record["method"]
        self.family: str = record.get("family", self.method)
        self.seed: int = record["seed"]
        self.settings: dict[str, Any] = record["settings"]
        self.scenario: dict[str, Any] = self.settings["scenario"]
        self.is_joint: bool = self.settings["joint"]
        self.is_scored_elsewhere: bool = record.get("scored_on", False)
        self.classes: list[str] = self.scenario["classes"]
        self.background: int | None = self.scenario.get("background")
        self.subsets: dict[str, list[int]] = dict(self.scenario["subsets"])
        self.domain_classes: dict[str, list[int]] = {
            domain["name"]: domain.get("classes", list(range(len(self.classes))))
            for domain in self.scenario["domains"]
        }
        self.domains: list[str] = list(self.domain_classes)
        self.tasks: list[str] = [stage["name"] for stage in stages]
        self.finished = len(stages) == (1 if self.is_joint else len(self.scenario["tasks"]))

    @cached_property
    def stages(self) -> list[dict[str, Any]]:
        """One for each finished task, as `results.json` holds them."""
        return [unpacked(stage) for stage in self.packed_stages]

    @property
    def is_scored_by_domain(self) -> bool:
        """Whether its table has a column for each domain, and not for each task's classes."""
        return len(self.domains) > 1 or self.is_scored_elsewhere

    @property
    def columns(self) -> list[str]:
        """What `miou` can be asked about."""
        return [*(self.domains if self.is_scored_by_domain else self.subsets), ALL]

    def position(self, after: str | int = -1) -> int:
        """Where a finished task is among the stages."""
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
        matrix = np.zeros((len(self.classes),) * 2, dtype=np.int64)
        if stored := self._matrices(domain, after, split):
            learned = self._learned(after)
            matrix[np.ix_(learned, learned)] = stored[ALL].unpacked()
        return matrix

    def class_iou(
        self, domain: str | None = None, after: str | int = -1, split: str = "val"
    ) -> NDArray[np.float64]:
        """Each class's IoU, with all learned classes competing. NaN if the domain lacks it."""
        scores = np.full(len(self.classes), np.nan)
        if stored := self._matrices(domain, after, split):
            matrix: PackedMatrix = stored[ALL]
            # A class that is only predicted counts as 0 on Cityscapes, and not at all on VOC.
            counts = matrix.has_truth | (self.background is None)
            scores[self._learned(after)] = np.where(counts, matrix.iou, np.nan)
        is_labelled = np.zeros(len(self.classes), dtype=bool)
        is_labelled[self.domain_classes[self._domain(domain)]] = True
        return np.where(is_labelled, scores, np.nan)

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
        """`on` is a subset, a domain, or `all`, which with several domains is their mean.

        A subset's score may rest on the task's identity: see `uses_task_identity`.
        """
        if on not in self.columns:
            raise CissegError(f"There is no score on '{on}'. {suggest(on, self.columns)}")
        if on == ALL or self.is_scored_by_domain:
            domains = self.domains if on == ALL else [on]
            return self.mean_over_domains(domains, after, split)
        if not self.uses_task_identity(on):
            return self.group_miou(self.subsets[on], None, after, split)
        matrix = self._matrices(None, after, split).get("subsets", {}).get(on)
        return None if matrix is None else mean_score(matrix.iou)

    def mean_over_domains(
        self, domains: Sequence[str], after: str | int = -1, split: str = "val"
    ) -> float | None:
        """The mean of the domains' mIoU, or None unless each has one."""
        scores = [mean_score(self.class_iou(domain, after, split)) for domain in domains]
        known = [score for score in scores if score is not None]
        return mean_score(known) if len(known) == len(scores) else None

    def uses_task_identity(self, on: str) -> bool:
        """Whether only one task's classes compete in `miou(on)`, as in the paper's Table II."""
        if self.is_scored_by_domain or self.background is not None:
            return False
        return len(self.subsets.get(on, ())) > 1  # Alone, a class would always be right.

    def _domain(self, domain: str | None) -> str:
        if domain is None and len(self.domains) > 1:
            raise CissegError(f"Name a domain: {', '.join(self.domains)}.")
        if domain is not None and domain not in self.domains:
            raise CissegError(f"There is no domain '{domain}'. {suggest(domain, self.domains)}")
        return domain or self.domains[0]

    def _learned(self, after: str | int) -> list[int]:
        return self.packed_stages[self.position(after)]["learned"]

    def _matrices(self, domain: str | None, after: str | int, split: str) -> dict[str, Any]:
        """Empty if the domain was not scored then."""
        check_split(split)
        return self.packed_stages[self.position(after)][split].get(self._domain(domain), {})


def check_split(split: str) -> None:
    """Refuse the name of a split that runs do not store."""
    if split not in SPLITS:
        raise CissegError(f"Unknown split '{split}'. Use val or holdout.")
