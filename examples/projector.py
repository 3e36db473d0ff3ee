"""Feature distillation through a learned projector.

The student's features may drift, as long as a small network can map them back to the teacher's.

cisseg train --config class_inc/cil 'strategies=[cil, "examples.projector:Projector"]'
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

from cisseg.strategies import Strategy


class Projector(Strategy):
    """`weight` multiplies the loss; `width` is that of the projector's hidden layer."""

    acts_on_first_task = False

    weight: NonNegativeFloat = 1
    width: PositiveInt = 256

    def begin_task(self, task):
        task.use_teacher()
        # In eval mode, so that this blank image leaves BatchNorm's statistics alone.
        _, maps = task.model.eval()(torch.zeros(1, 3, 64, 64, device=task.device))
        channels = maps[-1].shape[1]
        projector = nn.Sequential(
            nn.Conv2d(channels, self.width, 1), nn.ReLU(), nn.Conv2d(self.width, channels, 1)
        )
        # Under the same name, the projector continues from the previous task's weights.
        self.projector = task.add_module("projector", projector)

    def losses(self, step):
        projected = self.projector(step.features[-1].float())
        error = projected - step.teacher_features[-1].float()
        return {"projector": self.weight * error.square().mean()}
