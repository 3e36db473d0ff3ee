"""Plug-ins as a user would write them. Tests also use them because they are small."""

import os
import signal

import torch
from torch import nn

from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.data import Cityscapes, Dataset
from cisseg.models import Model
from cisseg.models.erfnet import Block
from cisseg.strategies import Strategy


class Tiny(Model):
    width: int = 8
    dropout: float = 0.2

    def encoder(self):
        return nn.Sequential(
            nn.Conv2d(3, self.width, 3, stride=2, padding=1),
            nn.BatchNorm2d(self.width),
            nn.ReLU(),
            nn.Dropout2d(self.dropout),
        )

    def decoder(self, classes):
        return nn.Sequential(
            nn.Conv2d(self.width, self.width, 1),
            nn.BatchNorm2d(self.width),
            nn.ReLU(),
            nn.Conv2d(self.width, classes, 1),
        )


class OneBlock(Tiny):
    width: int = 16

    def encoder(self):
        return super().encoder().append(Block(self.width))


class Mine(Dataset):
    def class_names(self):
        return CITYSCAPES_CLASSES

    def frames(self, root, split):
        return Cityscapes().frames(root, split)

    def mask_values(self):
        return Cityscapes().mask_values()


class Confident(Strategy):
    weight: float = 0.1

    def losses(self, step):
        return {"entropy": -self.weight * (step.log_probs.exp() * step.log_probs).sum(1).mean()}


class Explodes(Strategy):
    """Gives NaN from its `after`-th step of the second task on."""

    after: int = 0

    def begin_task(self, task):
        self.left = self.after if task.index == 1 else 10**9

    def losses(self, step):
        self.left -= 1
        return {"fuse": step.logits.mean() * (torch.nan if self.left < 0 else 0)}


class Crashes(Strategy):
    def begin_task(self, task):
        os.kill(os.getpid(), signal.SIGKILL)


class SignalsOnce(Strategy):
    """Sends its first process a signal in the second task, unless `marker` exists."""

    marker: str
    name_of_signal: str = "SIGTERM"

    def begin_task(self, task):
        self.armed = task.index == 1 and os.environ.get("RANK", "0") == "0"

    def losses(self, step):
        if self.armed and not os.path.exists(self.marker):  # noqa: PTH110
            os.mkdir(self.marker)  # noqa: PTH102
            os.kill(os.getpid(), getattr(signal, self.name_of_signal))
        return {}
