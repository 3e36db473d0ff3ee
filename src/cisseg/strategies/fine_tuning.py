"""The paper's two naive baselines."""

from typing import ClassVar

from pydantic import PositiveFloat
from torch import nn

from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Strategy


class FT(Strategy):
    """Fine-tuning: go on training, slowly, with nothing against forgetting."""

    heads: ClassVar[Heads | None] = "per_task"
    acts_on_first_task: ClassVar[bool] = False

    lr_scale: PositiveFloat = 1 / 40
    """Multiplies the learning rate after the first task."""
    freeze_norm: bool = True
    """Freeze BatchNorm layers that earlier tasks trained. A new decoder's stay free."""

    def begin_task(self, task: TaskContext) -> None:
        task.scale_learning_rate(self.lr_scale)
        for name, module in task.model.named_modules():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            if self.freeze_norm and is_norm and f"{name}.running_mean" in task.old_shapes:
                task.freeze(module)


class FE(Strategy):
    """Feature extraction: freeze the encoder and train a decoder."""

    heads: ClassVar[Heads | None] = "per_task"
    acts_on_first_task: ClassVar[bool] = False

    def begin_task(self, task: TaskContext) -> None:
        task.freeze(task.model.encoder)
