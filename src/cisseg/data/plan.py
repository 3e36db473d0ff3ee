"""A scenario described as data, and how it is built from the files on disk."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt

from cisseg.classes import VOID
from cisseg.data.cache import DecodedSplit
from cisseg.data.dataset import Dataset
from cisseg.data.images import Images
from cisseg.data.scenario import Scenario, Task
from cisseg.data.splitter import SplitRule, TaskPlan, class_indices, shuffled, split_frames
from cisseg.errors import CissegError, some, suggest
from cisseg.settings import Settings

log = logging.getLogger(__name__)

MAX_CLASSES = VOID - 1  # One more output may be a background.


def data_folder(given: str | Path | None = None) -> Path:
    return Path(given or os.environ.get("CISSEG_DATA") or "data").expanduser()


class ScenarioPlan(Settings):
    datasets: Annotated[
        list[Annotated[Dataset, BeforeValidator(Dataset.create)]], Field(min_length=1)
    ]
    """Names, or mappings of `name` and settings. All must have the same classes."""
    tasks: Annotated[list[TaskPlan], Field(min_length=1)] | None = None
    """The tasks in order. Default: one for each dataset, with all classes."""
    split: SplitRule = "exclusive"
    """How tasks share a dataset's frames; see [protocols](protocols.md#splitting-a-dataset)."""
    split_seed: NonNegativeInt = 0
    """Seeds the split and the hold-out. Independent of the run's `seed`."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of training frames that is held out."""
    height: Annotated[int, Field(ge=8, le=8000)] | None = None
    """Resize images and masks to this height, to train and to score. Default: keep their size."""
    joint: bool = False
    """Merge the tasks into one, with all labels."""

    def __post_init__(self) -> None:
        try:
            self._check()
        except CissegError as error:
            raise ValueError(str(error)) from None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.datasets[0].class_names())

    def build(self, data: str | Path | None = None, cache: bool = True) -> Scenario:
        """Check and decode the files under `data`.

        Without `cache`, store no decoded pixels, and check PNG images only by their checksums.
        """
        folder, plans = data_folder(data), self._named_tasks()
        everything = tuple(range(len(self.classes)))
        tasks: dict[str | None, Task] = {}
        val, holdout = {}, {}
        left_out: dict[str, dict[str, str]] = {}
        roots = [folder / (dataset.root or Path()).expanduser() for dataset in self.datasets]
        for dataset, root in zip(self.datasets, roots, strict=True):
            _refuse_leak(dataset, root)  # Also finds a missing dataset before another is decoded.
        for dataset, root in zip(self.datasets, roots, strict=True):
            scored = DecodedSplit(dataset, root, dataset.val_split, self.height, cache)
            val[dataset.domain] = Images.of(scored, range(len(scored.ids)), everything)
            train = DecodedSplit(dataset, root, "train", self.height, cache)
            own = [plan for plan in plans if plan.dataset == dataset.domain]
            shares = split_frames(
                train.ids, train.counts, self.classes, own, self.split, self.split_seed, folder
            )
            held = self._held_out(train.ids, shares)
            for plan, rows in zip(own, shares, strict=True):
                tasks[plan.name] = self._task(plan, train, rows, held)
            holdout[dataset.domain] = Images.of(train, sorted(held), everything)
            left_out |= {split.name: split.left_out for split in (train, scored) if split.left_out}
        ordered = tuple(tasks[plan.name] for plan in plans)
        scenario = Scenario(self.classes, ordered, val, holdout, self.height, left_out)
        return scenario.joint() if self.joint else scenario

    def _held_out(self, ids: list[str], shares: list[list[int]]) -> set[int]:
        """Drawn from the whole dataset, so that every protocol on it holds out the same frames."""
        order = shuffled(ids, f"holdout {self.split_seed}")
        held = set(order[: round(self.holdout * len(ids))])
        for rows in map(set, shares):
            if len(rows) > 1 and not rows & held:
                held.add(next(row for row in order if row in rows))
        return held & {row for rows in shares for row in rows}

    def _task(self, plan: TaskPlan, split: DecodedSplit, rows: list[int], held: set[int]) -> Task:
        classes = class_indices(plan.classes, self.classes)
        train = Images.of(split, [row for row in rows if row not in held], classes)
        holdout = Images.of(split, [row for row in rows if row in held], classes)
        if not train or not holdout:
            raise CissegError(
                f"Task {plan.name} has {len(rows) or 'no'} images in {split.name}, too few to "
                "train on some and hold out others. Check how it selects them."
            )
        present = train.pixel_counts.sum(0)
        if absent := [self.classes[index] for index in classes if not present[index]]:
            if len(absent) == len(classes):
                raise CissegError(f"Task {plan.name}'s images hold none of its classes.")
            log.warning("Task %s has no training pixel of: %s", plan.name, some(absent, 20))
        return Task(str(plan.name), classes, train, holdout)

    def _named_tasks(self) -> list[TaskPlan]:
        domains = [dataset.domain for dataset in self.datasets]
        plans = self.tasks or [TaskPlan() for _ in domains]
        if len(domains) not in (1, len(plans)) and not all(plan.dataset for plan in plans):
            raise CissegError(
                f"there are {len(plans)} tasks and {len(domains)} datasets, so each task must "
                "name its `dataset`"
            )
        homes = [plan.dataset or domains[i % len(domains)] for i, plan in enumerate(plans)]
        for home in homes:
            if home not in domains:
                raise CissegError(f"a task names the dataset '{home}'. {suggest(home, domains)}")
        if unused := set(domains) - set(homes):
            raise CissegError(f"no task uses the dataset {some(sorted(unused))}")
        return [
            replace(
                plan, dataset=home, name=plan.name or (home if homes.count(home) == 1 else f"S{i}")
            )
            for i, (plan, home) in enumerate(zip(plans, homes, strict=True), start=1)
        ]

    def _check(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise CissegError(f"{len(self.classes)} classes exceed the limit of {MAX_CLASSES}")
        if any(tuple(dataset.class_names()) != self.classes for dataset in self.datasets):
            raise CissegError("all datasets must have the same classes in the same order")
        domains = [dataset.domain for dataset in self.datasets]
        if len({*domains, "all"}) <= len(domains):
            raise CissegError("give each dataset a `title` of its own, other than 'all'")
        plans = self._named_tasks()
        if len({*(plan.name for plan in plans), "all"}) <= len(plans):
            raise CissegError("give each task a `name` of its own, other than 'all'")
        owners: dict[tuple[str | None, str], str | None] = {}
        for plan in plans:
            class_indices(plan.containing, self.classes)
            if not class_indices(plan.classes, self.classes):
                raise CissegError(f"task {plan.name} has no classes")
            if plan.classes is None and any(p.classes and p.dataset == plan.dataset for p in plans):
                raise CissegError(f"task {plan.name} must list its `classes`, as the others do")
            for name in plan.classes or ():
                if (owner := owners.setdefault((plan.dataset, name), plan.name)) != plan.name:
                    raise CissegError(f"the class '{name}' is in tasks {owner} and {plan.name}")


def _refuse_leak(dataset: Dataset, root: Path) -> None:
    scored = {frame.image for frame in dataset.frames(root, dataset.val_split)} - {None}
    if shared := [frame.id for frame in dataset.frames(root, "train") if frame.image in scored]:
        raise CissegError(
            f"{dataset.domain}: these frames are in both train and {dataset.val_split}: "
            f"{some(shared)}. Validation images must not be trained on."
        )
