"""Class-incremental learning without old data or old labels (Klingner et al. 2020)."""

from typing import ClassVar

from torch import Tensor

from cisseg.losses import cil_distillation
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Step, Strategy


class CIL(Strategy):
    """Cross-entropy on labelled pixels; entropy-weighted distillation on all others."""

    heads: ClassVar[Heads | None] = "shared"
    acts_on_first_task: ClassVar[bool] = False

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {
            "kd": cil_distillation(step.log_probs, step.teacher_log_probs, step.labels, step.mean)
        }
