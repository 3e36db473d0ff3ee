"""A scenario is a sequence of tasks; a task is images and the classes labelled in them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cisseg.data.images import Entry, Images


@dataclass(frozen=True)
class Task:
    name: str
    classes: tuple[int, ...]
    """Indices into the scenario's classes."""
    train: Images
    holdout: Images
    """For early stopping, with this task's labels. Never trained on."""


@dataclass(frozen=True)
class Scenario:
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

    def joint(self) -> "Scenario":
        """The upper bound: one task of all images with all labels."""
        classes = tuple(sorted({index for task in self.sequence for index in task.classes}))

        def merge(parts: list[Images]) -> Images:
            # A frame that several tasks share counts for each, so that joint training gets as
            # many steps as the tasks together.
            entries = [Entry(e.split, e.row, classes) for part in parts for e in part.entries]
            return Images(tuple(sorted(entries, key=lambda e: (e.split.name, e.row))))

        train = merge([task.train for task in self.sequence])
        holdout = merge(list(self.holdout.values()))
        return replace(self, tasks=(Task("joint", classes, train, holdout),), merged=self.sequence)

    def describe(self) -> dict[str, Any]:
        """Plain data that is equal for two scenarios if they train and score the same."""
        return {
            "classes": list(self.classes),
            "height": self.height,
            "tasks": [
                {
                    "name": task.name,
                    "classes": list(task.classes),
                    "domain": task.train.entries[0].split.dataset.domain,
                    "images": len(task.train),
                    "holdout_images": len(task.holdout),
                    "data": task.train.fingerprint,
                    "holdout_data": task.holdout.fingerprint,
                }
                for task in self.sequence
            ],
            "subsets": [[name, list(classes)] for name, classes in self.subsets.items()],
            "domains": [
                {"name": name, "images": len(images), "data": images.fingerprint}
                for name, images in self.val.items()
            ],
        }

    def class_distribution(self) -> dict[str, list[int]]:
        """Pixels of each class in each task's images, labelled or not (the paper's Figs. 2, 3)."""
        frames = {task.name: (task.train + task.holdout).entries for task in self.sequence}
        return {
            name: np.sum([split.counts[row] for split, row, _ in entries], axis=0).tolist()
            for name, entries in frames.items()
        }
