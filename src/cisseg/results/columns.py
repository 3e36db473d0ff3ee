"""Which scores a scenario's table shows."""

from typing import NamedTuple

from cisseg.results.measures import mean_over_steps
from cisseg.results.scores import ALL, Scores

OLD, NEW, AVERAGE = "old", "new", "avg"


class Column(NamedTuple):
    """A score `on` a subset, a domain or a group of classes, `after` the task at that position."""

    after: int
    on: str
    classes: list[int] | None = None
    """If given, the score is these classes' mean in the all-class matrix."""
    over_steps: bool = False
    """Whether it is the mean of `all` over the tasks up to the last."""

    def score(self, run: Scores, split: str) -> float | None:
        """That of `run`, or None if it did not get so far."""
        # Joint training has one stage, which stands under the last task. Other data scores one too.
        if run.is_joint or run.is_scored_elsewhere:
            is_last = self.after == len(run.scenario["tasks"]) - 1
            return self.score_at(run, -1, split) if is_last and run.tasks else None
        return self.score_at(run, self.after, split) if self.after < len(run.tasks) else None

    def score_at(self, run: Scores, stage: int, split: str) -> float | None:
        """The same score after any finished `stage`."""
        if self.over_steps:
            is_last = run.finished and run.position(stage) == len(run.tasks) - 1
            return mean_over_steps(run, split) if is_last else None
        if self.classes:
            return run.group_miou(self.classes, None, stage, split)
        return run.miou(self.on, stage, split)

    def uses_task_identity(self, run: Scores) -> bool:
        """Whether only one task's classes compete."""
        return self.classes is None and run.uses_task_identity(self.on)


def score_columns(run: Scores) -> list[Column]:
    """The paper's layouts; for other class-incremental protocols, the field's old / new / all."""
    last, subsets = len(run.scenario["tasks"]) - 1, list(run.subsets.items())
    if run.is_scored_elsewhere and len(run.domains) == 1:
        return [Column(last, run.domains[0])]
    if run.is_scored_by_domain or not subsets:
        return [Column(last, on) for on in run.columns]

    old = subsets[0][1]
    new = Column(last, NEW, [index for _, classes in subsets[1:] for index in classes])
    if run.background is not None:
        average = Column(last, AVERAGE, over_steps=True)
        return [Column(last, OLD, [run.background, *old]), new, Column(last, ALL), average]
    if last > 2 or len(subsets) <= last or any(len(classes) == 1 for _, classes in subsets):
        return [Column(last, OLD, old), new, Column(last, ALL)]
    steps = [Column(after, on) for after in range(1, last + 1) for on, _ in subsets[: after + 1]]
    return [*steps, Column(last, ALL)]
