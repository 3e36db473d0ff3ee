"""A scenario is a sequence of tasks; a task is images and the classes labelled in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from cisseg.data.earlier import FrameRecord, record_frames
from cisseg.data.images import Entry, Images
from cisseg.data.split import Split


@dataclass(frozen=True)
class Task:
    """What is learned at one time."""

    name: str
    classes: tuple[int, ...]
    """Indices into the scenario's classes. Its background is never one of them."""
    train: Images
    holdout: Images
    """For early stopping, with this task's labels. Never trained on, and may be empty."""
    domain: str = ""
    """Its key in the scenario's `val`. Default: its dataset's title."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Recipe keys for this task alone."""
    stored: Mapping[str, Any] | None = None
    """The description of a finished task whose files are gone. It then has no images."""
    stored_pixels: Sequence[int] = ()
    """For such a task, how many pixels each class had."""

    def describe(self) -> dict[str, Any]:
        """Plain data that is equal for two tasks if they train the same."""
        if self.stored is not None:
            return dict(self.stored)
        return {
            "name": self.name,
            "classes": list(self.classes),
            "domain": self.domain or self.train.entries[0].split.dataset.domain,
            "images": len(self.train),
            "holdout_images": len(self.holdout),
            "data": self.train.fingerprint,
            "holdout_data": self.holdout.fingerprint,
        }


@dataclass(frozen=True)
class Scenario:
    """Tasks in order, and the images that score them. `ScenarioPlan.build` makes one."""

    classes: tuple[str, ...]
    tasks: tuple[Task, ...]
    val: dict[str, Images]
    """Each domain's validation images, with all labels."""
    holdout: dict[str, Images]
    """All tasks' hold-outs by domain, with all labels: for the experimenter, not for methods."""
    height: int | None = None
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)
    merged: tuple[Task, ...] = ()
    """Under joint training, the tasks that were merged."""
    background: int | None = None
    """The class that stands for all those that a task withholds."""
    score_images: Literal["all", "seen"] = "all"
    score_size: int | None = None
    training_splits: tuple[Split, ...] = field(default=(), repr=False)

    @property
    def sequence(self) -> tuple[Task, ...]:
        """The incremental tasks, which define the tables also for joint training."""
        return self.merged or self.tasks

    @property
    def subsets(self) -> dict[str, tuple[int, ...]]:
        """The classes that each task introduces; empty if the first introduces them all."""
        known: set[int] = set()
        subsets = {}
        for task in self.sequence:
            if new := set(task.classes) - known:
                subsets[task.name] = tuple(sorted(new))
            known |= new
        return subsets if len(subsets) > 1 else {}

    @property
    def domain_classes(self) -> dict[str, tuple[int, ...]]:
        """The classes that each domain's masks can hold, its background included."""
        return {name: images.entries[0].labelled for name, images in self.val.items()}

    def scored(self, split: Literal["val", "holdout"], learned: Sequence[int]) -> dict[str, Images]:
        """By domain, the images to score once the classes `learned` are. May be none."""
        domains = {"val": self.val, "holdout": self.holdout}[split]
        if self.score_images == "all":
            return domains
        seen = [index for index in learned if index != self.background and index >= 0]
        return {
            name: images.take(np.flatnonzero(images.pixel_counts[:, seen].any(1)).tolist())
            for name, images in domains.items()
        }

    def joint(self) -> "Scenario":
        """The upper bound: one task of all images with all the labels that their datasets have."""
        classes = tuple(sorted({index for task in self.sequence for index in task.classes}))

        def merge(parts: list[Images]) -> Images:
            # A frame that several tasks share counts for each, so that joint training gets as
            # many steps as the tasks together.
            entries = [entry for part in parts for entry in part.entries]
            labelled = {
                split: tuple(sorted(set(classes) & set(split.labels.indices)))
                for split in {entry.split for entry in entries}
            }
            entries.sort(key=lambda entry: (entry.split.name, entry.row))
            return Images(tuple(Entry(split, row, labelled[split]) for split, row, _ in entries))

        train = merge([task.train for task in self.sequence])
        holdout = merge(list(self.holdout.values()))
        return replace(self, tasks=(Task("joint", classes, train, holdout),), merged=self.sequence)

    def describe(self) -> dict[str, Any]:
        """Plain data that is equal for two scenarios if they train and score the same."""
        domains = []
        for name, images in self.val.items():
            domains.append({"name": name, "images": len(images), "data": images.fingerprint})
            if len(self.domain_classes[name]) < len(self.classes):
                domains[-1]["classes"] = list(self.domain_classes[name])
        # Absent at their defaults, because stored runs resume by comparing descriptions.
        optional = {
            "background": self.background,
            "score_images": None if self.score_images == "all" else self.score_images,
            "score_size": self.score_size,
        }
        return {
            "classes": list(self.classes),
            "height": self.height,
            "tasks": [task.describe() for task in self.sequence],
            "subsets": [[name, list(classes)] for name, classes in self.subsets.items()],
            "domains": domains,
            **{key: value for key, value in optional.items() if value is not None},
        }

    def class_distribution(self) -> dict[str, list[int]]:
        """Pixels of each class in each task's images, labelled or not (the paper's Figs. 2, 3)."""
        distribution = {}
        for task in self.sequence:
            pixels = np.zeros(len(self.classes), dtype=np.int64)
            pixels[: len(task.stored_pixels)] = task.stored_pixels[: len(pixels)]
            for split, row, _ in (task.train + task.holdout).entries:
                pixels += split.counts[row]
            distribution[task.name] = pixels.tolist()
        return distribution

    def frame_record(self) -> dict[str, FrameRecord]:
        """Plain data with which `ScenarioPlan.build` can do without finished tasks' files."""
        return {split.dataset.domain: record_frames(split) for split in self.training_splits}
