"""Class-incremental learning without old data or old labels (Klingner et al. 2020)."""

from typing import ClassVar

from torch import Tensor

from cisseg.losses import cil_distillation
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy


class CIL(Strategy):
    """Cross-entropy on labelled pixels; entropy-weighted distillation on all others.

    Klingner et al. 2020, "Class-incremental learning for semantic segmentation re-using neither
    old data nor old labels".
    """

    heads: ClassVar[Heads | None] = "shared"
    acts_on_first_task: ClassVar[bool] = False

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()

    def losses(self, step: Step) -> dict[str, Tensor]:
        labels = step.own_labels
        kd = cil_distillation(step.log_probs, step.teacher_log_probs, labels, step.mean)
        if step.has_background:  # It hides the old classes, so it is distilled and not learned.
            return {"ce": step.cross_entropy(step.log_probs, labels), "kd": kd}
        return {"kd": kd}
