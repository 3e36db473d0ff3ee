"""A scenario described as data, and the checks that need no files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt

from cisseg.classes import merge_classes
from cisseg.data.dataset import Dataset
from cisseg.data.splitter import SplitRule, TaskPlan
from cisseg.errors import CissegError, some, suggest
from cisseg.settings import Settings


class ScenarioDescription(Settings):
    """The settings of a `ScenarioPlan`."""

    datasets: Annotated[
        list[Annotated[Dataset, BeforeValidator(Dataset.create)]], Field(min_length=1)
    ]
    """Names, or mappings of `name` and settings. Their classes are matched by name."""
    tasks: Annotated[list[TaskPlan], Field(min_length=1)] | None = None
    """The tasks in order. Default: one for each dataset, with all its classes."""
    split: SplitRule = "exclusive"
    """How tasks share a dataset's frames; see [protocols](protocols.md#splitting-a-dataset)."""
    split_seed: NonNegativeInt = 0
    """Seeds the split and the hold-out. Independent of the run's `seed`."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of training frames that is held out. With 0, none is."""
    height: Annotated[int, Field(ge=8, le=8000)] | None = None
    """Resize images and masks to this height, to train and to score. Default: keep their size."""
    background: str | None = None
    """The class that a task's withheld classes appear as. Default: they appear as void."""
    score_images: Literal["all", "seen"] = "all"
    """With `seen`, score only the images that show a class learned so far."""
    score_size: Annotated[int, Field(ge=8, le=8000)] | None = None
    """Score at a short side of this length, on the centre square. Default: whole images."""
    joint: bool = False
    """Merge the tasks into one, with all labels."""

    def __post_init__(self) -> None:
        try:
            self._check()
        except CissegError as error:
            raise ValueError(str(error)) from None

    @property
    def classes(self) -> tuple[str, ...]:
        """The datasets' classes, in the order in which they first appear."""
        return merge_classes([dataset.class_names() for dataset in self.datasets])

    def named_tasks(self) -> list[TaskPlan]:
        """The tasks, each with its name and dataset filled in."""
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

    def task_classes(self, task: TaskPlan) -> list[str]:
        """The classes that one of `named_tasks` labels."""
        if task.classes is not None:
            return task.classes
        return [name for name in self._dataset_classes(task) if name != self.background]

    def _dataset_classes(self, task: TaskPlan) -> Sequence[str]:
        return next(d for d in self.datasets if d.domain == task.dataset).class_names()

    def _check(self) -> None:
        domains = [dataset.domain for dataset in self.datasets]
        if len({*domains, "all"}) <= len(domains):
            raise CissegError("give each dataset a `title` of its own, other than 'all'")
        if self.background not in (*self.classes, None):
            hint = suggest(str(self.background), self.classes)
            raise CissegError(f"the background '{self.background}' is no class. {hint}")
        for dataset in self.datasets:
            if self.background not in (*dataset.class_names(), None):
                raise CissegError(f"{dataset.domain} has no class '{self.background}'")
        if self.height and self.score_size:
            raise CissegError(
                "`height` and `score_size` both say at which size to score; set one to null"
            )
        plans = self.named_tasks()
        if len({*(plan.name for plan in plans), "all"}) <= len(plans):
            raise CissegError("give each task a `name` of its own, other than 'all'")
        owners: dict[tuple[str | None, str], str | None] = {}
        for plan in plans:
            self._check_names(plan)
            if plan.classes is None and any(p.classes and p.dataset == plan.dataset for p in plans):
                raise CissegError(f"task {plan.name} must list its `classes`, as the others do")
            for name in plan.classes or ():
                if (owner := owners.setdefault((plan.dataset, name), plan.name)) != plan.name:
                    raise CissegError(f"the class '{name}' is in tasks {owner} and {plan.name}")

    def _check_names(self, task: TaskPlan) -> None:
        known = self._dataset_classes(task)
        for name in [*(task.classes or ()), *(task.containing or ())]:
            if name == self.background:
                raise CissegError(
                    f"task {task.name} lists '{name}', the background, which belongs to no task "
                    "and selects no images. Remove it"
                )
            if name in self.classes and name not in known:
                raise CissegError(f"task {task.name} lists '{name}', which {task.dataset} lacks")
            if name not in known:
                raise CissegError(f"Unknown class '{name}'. {suggest(name, known)}")
        if not self.task_classes(task):
            raise CissegError(f"task {task.name} has no classes")
