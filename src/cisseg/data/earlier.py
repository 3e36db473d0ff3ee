"""Lets a run go on when the training files of its finished tasks are gone.

A run records each training frame's id, checksums and classes. That is all that splitting and
fingerprints need, so the scenario comes out as if the files were still there.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cisseg.data.dataset import Dataset, Frame
from cisseg.data.sizing import Pixels
from cisseg.data.split import LabelMap, Row, Split
from cisseg.data.splitter import TaskPlan
from cisseg.errors import CissegError

FrameRecord = dict[str, list[Any]]
"""For each frame's id: its files' checksum, its image's content, and its classes."""


def record_frames(split: Split) -> FrameRecord:
    """What `RecalledSplit` needs to know of `split`."""
    return {
        row.id: [row.checksum, row.content, np.flatnonzero(counts).tolist()]
        for row, counts in zip(split.rows, split.counts, strict=True)
    }


def remaining_frames(dataset: Dataset, root: Path) -> list[Frame]:
    """The training frames that `dataset` still lists, with None for each file that is gone."""
    try:
        frames = dataset.frames(root, "train")
    except (CissegError, FileNotFoundError):
        return []

    def present(path: Path | None) -> Path | None:
        return path if path and path.exists() else None

    return [Frame(id, present(image), present(mask)) for id, image, mask in frames]


class RecalledSplit(Split):
    """The frames in `record`, of which only those in `present` can be read.

    A present frame stands in for its record, so that a changed file changes the fingerprint.
    """

    def __init__(
        self,
        dataset: Dataset,
        labels: LabelMap,
        decoding: object,
        record: Mapping[str, Sequence[Any]],
        present: Split | None,
    ) -> None:
        rows = {}
        for id, (checksum, content, classes) in record.items():
            counts = [int(index in classes) for index in range(max(classes, default=-1) + 1)]
            rows[id] = Row(id, (0, 0), 0, counts, checksum, content, position=None)
        for position, row in enumerate(present.rows if present else ()):
            rows[row.id] = row._replace(position=position)
        ordered = [rows[id] for id in sorted(rows)]
        super().__init__(dataset, f"{dataset.domain} train", labels, decoding, ordered)
        self._present = present

    def read(self, row: int) -> Pixels:
        position = self.rows[row].position
        if self._present is None or position is None:
            raise CissegError(f"{self.name}: the files of {self.ids[row]} are gone.")
        return self._present.read(position)

    def content(self, row: int) -> str:
        position = self.rows[row].position
        if self._present is None or position is None:
            return super().content(row)
        return self._present.content(position)


class EarlierRun:
    """What a run's `record` says of its `finished` tasks, which are given as now planned."""

    def __init__(self, record: Mapping[str, Any], finished: Sequence[TaskPlan]) -> None:
        self.record, self.finished = record, finished
        self._tasks = record["settings"]["scenario"]["tasks"] if finished else []

    def trained_on(self, dataset: Dataset) -> bool:
        """Whether a finished task used `dataset`."""
        return any(task.dataset == dataset.domain for task in self.finished)

    def frames(self, dataset: Dataset) -> FrameRecord | None:
        """The training frames that `dataset` had, if the run recorded them."""
        return (self.record.get("frames") or {}).get(dataset.domain)

    def left_out(self, dataset: Dataset) -> dict[str, str]:
        """The training frames that the run left out of `dataset`."""
        return dict(self.record.get("left_out", {}).get(f"{dataset.domain} train", {}))

    def pixels(self, index: int) -> list[int]:
        """How many pixels each class had in a finished task."""
        return self.record["class_distribution"][self._tasks[index]["name"]]

    def has_lost(self, dataset: Dataset, frames: Sequence[Frame]) -> bool:
        """Whether training files that `dataset` had are not among `frames`."""
        if not self.trained_on(dataset):
            return False
        complete = {frame.id for frame in frames if frame.image and frame.mask}
        if (record := self.frames(dataset)) is not None:
            return not complete >= record.keys()
        left_out = self.left_out(dataset).keys()
        if {frame.id for frame in frames} - complete - left_out:
            return True
        counts = [
            stored["images"] + stored["holdout_images"]
            for task, stored in zip(self.finished, self._tasks, strict=False)
            if task.dataset == dataset.domain
        ]
        share_frames = self._plan().get("split") == "overlapped"
        return len(complete - left_out) < (max(counts) if share_frames else sum(counts))

    def description(self, index: int, plan: Mapping[str, Any]) -> dict[str, Any]:
        """A finished task's, for a run without a record of its frames.

        If `plan`, as plain data, would choose other frames, the fingerprints are withdrawn.
        """
        described = dict(self._tasks[index])
        if not self._plan():
            raise CissegError(
                f"Training files of task {described['name']} are gone, and the run recorded "
                "neither its frames nor its config. Restore them."
            )
        if _selection(self._plan(), index) != _selection(plan, index):
            described |= {"data": "unknown", "holdout_data": "unknown"}
        return described

    def _plan(self) -> Mapping[str, Any]:
        return (self.record.get("config") or {}).get("scenario") or {}


def _selection(plan: Mapping[str, Any], index: int) -> list[Any]:
    """The settings that decide which frames the task at `index` gets, and how often."""
    datasets = plan["datasets"]
    tasks = plan["tasks"] or [{} for _ in datasets]
    titles = [Dataset.create(dataset).domain for dataset in datasets]
    homes = [task.get("dataset") or titles[i % len(titles)] for i, task in enumerate(tasks)]
    wishes = [
        [task.get(key) for key in ("classes", "containing", "prefixes", "images")]
        for task, home in zip(tasks, homes, strict=True)
        if home == homes[index]
    ]
    dataset = Dataset.create(datasets[titles.index(homes[index])])
    settings = dataset.to_dict() | {"root": None}  # A dataset may be moved.
    return [settings, wishes, plan["split"], plan["split_seed"], plan["holdout"]]
