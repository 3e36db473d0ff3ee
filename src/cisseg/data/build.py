"""Builds a scenario from its plan and the files on disk."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cisseg.data.cache import DecodedSplit, decoding_of
from cisseg.data.dataset import Dataset, Frame
from cisseg.data.description import ScenarioDescription
from cisseg.data.domains import task_domains
from cisseg.data.earlier import EarlierRun, RecalledSplit, remaining_frames
from cisseg.data.images import Images
from cisseg.data.leaks import leave_out_leaks, refuse_shared_files
from cisseg.data.scenario import Scenario, Task
from cisseg.data.sizing import CenterSquare, ToHeight
from cisseg.data.split import LabelMap, Split
from cisseg.data.splitter import class_indices, hold_out, split_frames
from cisseg.errors import CissegError, some

log = logging.getLogger(__name__)


class ScenarioBuilder:
    """Reads `plan`'s datasets under `folder`, with labels that index `classes`.

    Without `cache`, no decoded pixels are stored.
    """

    def __init__(
        self, plan: ScenarioDescription, folder: Path, classes: tuple[str, ...], cache: bool
    ) -> None:
        self.plan, self.folder, self.classes, self.cache = plan, folder, classes, cache
        self.background = None if plan.background is None else classes.index(plan.background)
        self.tasks = plan.named_tasks()
        # Listing comes first, so that a missing dataset is found before another is decoded.
        self._val_frames = {d.domain: d.frames(self._root(d), d.val_split) for d in plan.datasets}

    def validation(self) -> Scenario:
        """The scenario without its tasks."""
        self._val = {
            d.domain: self._decode(d, d.val_split, self._val_frames[d.domain], self.plan.score_size)
            for d in self.plan.datasets
        }
        self._domains = task_domains(self.plan, self._val)
        splits: list[Split] = list(self._val.values())
        in_order = sorted(self._domains, key=lambda domain: splits.index(domain.split))
        return Scenario(
            self.classes,
            tasks=(),
            val={domain.name: _with_all_labels(domain.split, domain.rows) for domain in in_order},
            holdout={},
            height=self.plan.height,
            left_out={split.name: split.left_out for split in splits if split.left_out},
            background=self.background,
            score_images=self.plan.score_images,
            score_size=self.plan.score_size,
        )

    def scenario(self, record: Mapping[str, Any], finished: int) -> Scenario:
        """The whole scenario. See `ScenarioPlan.build` for the `record` of an earlier run."""
        earlier = EarlierRun(record, self.tasks[:finished])
        frames = {d.domain: self._training_frames(d, earlier) for d in self.plan.datasets}
        scenario = self.validation()
        tasks: dict[int, Task] = {}
        splits, left_out = [], dict(scenario.left_out)
        for dataset in self.plan.datasets:
            own = [i for i, task in enumerate(self.tasks) if task.dataset == dataset.domain]
            split = self._training_split(dataset, frames[dataset.domain], earlier)
            if split is None:
                tasks |= {index: self._unrecorded_task(index, earlier) for index in own}
            else:
                leave_out_leaks(split, list(self._val.values()))
                tasks |= self._share(split, own, earlier)
                splits.append(split)
            if reasons := earlier.left_out(dataset) if split is None else split.left_out:
                left_out[f"{dataset.domain} train"] = reasons
        ordered = tuple(tasks[index] for index in sorted(tasks))
        holdouts = {name: self._holdout(name, ordered) for name in scenario.val}
        return replace(
            scenario,
            tasks=ordered,
            holdout={name: images for name, images in holdouts.items() if images},
            left_out=left_out,
            training_splits=tuple(splits),
        )

    def _root(self, dataset: Dataset) -> Path:
        return self.folder / (dataset.root or Path()).expanduser()

    def _labels(self, dataset: Dataset) -> LabelMap:
        indices = tuple(self.classes.index(name) for name in dataset.class_names())
        return LabelMap(indices, len(self.classes), self.background)

    def _decode(
        self, dataset: Dataset, split: str, frames: Sequence[Frame], square: int | None = None
    ) -> Split:
        return DecodedSplit(
            dataset,
            self._root(dataset),
            split,
            self.plan.height,
            self.cache,
            labels=self._labels(dataset),
            square=square,
            frames=frames,
        )

    def _training_frames(self, dataset: Dataset, earlier: EarlierRun) -> list[Frame]:
        root = self._root(dataset)
        if earlier.trained_on(dataset):
            return remaining_frames(dataset, root)
        frames = dataset.frames(root, "train")
        val = self._val_frames[dataset.domain]
        refuse_shared_files(dataset.domain, frames, val, dataset.val_split)
        return frames

    def _training_split(
        self, dataset: Dataset, frames: list[Frame], earlier: EarlierRun
    ) -> Split | None:
        """None if files are gone, and the earlier run did not record its frames."""
        if not earlier.has_lost(dataset, frames):
            return self._decode(dataset, "train", frames)
        if (record := earlier.frames(dataset)) is None:
            return None
        left_out, labels = earlier.left_out(dataset), self._labels(dataset)
        usable = [f for f in frames if f.image and f.mask and f.id not in left_out]
        present = self._decode(dataset, "train", usable) if usable else None
        decoding = decoding_of(dataset, labels, ToHeight(self.plan.height))
        split = RecalledSplit(dataset, labels, decoding, record, present)
        split.left_out = left_out | (present.left_out if present else {})
        return split

    def _share(self, split: Split, indices: list[int], earlier: EarlierRun) -> dict[int, Task]:
        """The tasks at `indices`, which share the frames of `split`."""
        plan = self.plan
        own = [replace(self.tasks[i], classes=plan.task_classes(self.tasks[i])) for i in indices]
        shares = split_frames(
            split.ids,
            split.counts,
            self.classes,
            own,
            plan.split,
            plan.split_seed,
            self.folder,
            split.left_out,
        )
        held = hold_out(split.ids, shares, plan.holdout, plan.split_seed)
        tasks = {}
        for index, rows in zip(indices, shares, strict=True):
            task = self._empty_task(index)
            task = replace(
                task,
                train=Images.of(split, [row for row in rows if row not in held], task.classes),
                holdout=Images.of(split, [row for row in rows if row in held], task.classes),
            )
            gone = [split.ids[row] for row in rows if split.rows[row].position is None]
            if not gone:
                self._check(task, split)
            elif index < len(earlier.finished):
                task = _without_images(task, task.describe(), earlier.pixels(index))
            else:
                raise CissegError(
                    f"Task {task.name} has yet to be trained, and needs frames of {split.name} "
                    f"whose files are gone: {some(gone)}. Restore them."
                )
            tasks[index] = task
        return tasks

    def _empty_task(self, index: int) -> Task:
        plan, domain = self.tasks[index], self._domains[index].name
        classes = class_indices(self.plan.task_classes(plan), self.classes)
        return Task(str(plan.name), classes, Images(), Images(), domain, plan.train)

    def _unrecorded_task(self, index: int, earlier: EarlierRun) -> Task:
        task = self._empty_task(index)
        if index >= len(earlier.finished):
            raise CissegError(
                f"Task {task.name} shares {self.tasks[index].dataset} with finished tasks, but "
                "some of its training files are gone, and the run did not record which frames it "
                "had. Restore them, or give the task a dataset of its own."
            )
        described = earlier.description(index, self.plan.to_dict())
        described |= {"name": task.name, "classes": list(task.classes), "domain": task.domain}
        return _without_images(task, described, earlier.pixels(index))

    def _check(self, task: Task, split: Split) -> None:
        if not task.train or (self.plan.holdout and not task.holdout):
            count = len(task.train) + len(task.holdout)
            too_few = ", too few to hold out some (scenario.holdout=0 holds out none)" * bool(count)
            raise CissegError(
                f"Task {task.name} has {count or 'no'} images in {split.name}{too_few}. "
                "Check how it selects them."
            )
        present = task.train.pixel_counts.sum(0)
        if absent := [self.classes[index] for index in task.classes if not present[index]]:
            if len(absent) == len(task.classes):
                raise CissegError(f"Task {task.name}'s images hold none of its classes.")
            log.warning("Task %s has no training pixel of: %s", task.name, some(absent, 20))

    def _holdout(self, domain: str, tasks: Sequence[Task]) -> Images:
        """All that `domain`'s tasks hold out, as it is scored; nothing if some of it is gone."""
        own = [task for task in tasks if task.domain == domain]
        entries = [entry for task in own for entry in task.holdout.entries]
        if not entries or any(task.stored for task in own):
            return Images()
        split, rows = entries[0].split, tuple(sorted({entry.row for entry in entries}))
        if self.plan.score_size and self.cache:
            split = split.resized(CenterSquare(self.plan.score_size), rows)
        return _with_all_labels(split, rows)


def _with_all_labels(split: Split, rows: Sequence[int]) -> Images:
    return Images.of(split, rows, tuple(sorted(split.labels.indices)))


def _without_images(task: Task, described: Mapping[str, Any], pixels: Sequence[int]) -> Task:
    return replace(task, train=Images(), holdout=Images(), stored=described, stored_pixels=pixels)
