"""Learning without forgetting (Li and Hoiem 2017), as in the paper's Eqs. 2 and 3."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from cisseg.losses import distillation
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy


class LwF(Strategy):
    """Cross-entropy plus λ times the teacher's distillation on all pixels.

    Li and Hoiem 2017, "Learning without forgetting".
    """

    heads: ClassVar[Heads | None] = "shared"
    acts_on_first_task: ClassVar[bool] = False

    weight: NonNegativeFloat = 10
    """λ."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"kd": self.weight * distillation(step.log_probs, step.teacher_log_probs).mean()}
