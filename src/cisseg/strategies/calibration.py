"""Shifts each class's logit until the class is predicted as often as the network expects it."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from cisseg.models import BACKGROUND
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Strategy

_IMAGES = 512
_PIXELS_PER_IMAGE = 512
_ROUNDS = 60
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_NEGLIGIBLE_SHARE = 1e-5
_LEAST_PRECISION = 0.02


class Calibrate(Strategy):
    """Shifts each class's logit after a task, so that rare classes get predicted.

    It is cisseg's own, and goes with any method: `[CIL(), Calibrate()]`. It reads no label, and
    changes no training step.
    """

    acts_on_first_task: ClassVar[bool] = False
    trains: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return "Cal"

    def end_task(self, task: TaskContext) -> None:
        calibrate(task)


def calibrate(task: TaskContext) -> None:
    """Shift the logits by offsets that fit a sample of the task's training images."""
    images = task.images.take(range(0, len(task.images), -(-len(task.images) // _IMAGES)))
    # The empty part serves a process that gets no image.
    parts = [torch.zeros(0, len(task.model.classes), device=task.device)]
    parts += [_scattered_pixels(logits) for logits in task.logits_of(images)]
    background = torch.tensor(task.model.classes, device=task.device) == BACKGROUND
    logits = torch.cat(parts).masked_fill(background, -torch.inf)
    # Class weights make the softmax overstate rare classes by as much.
    start = -task.class_weights.log() if task.class_weights is not None else logits.new_zeros(())
    task.shift_logits(start + matching_offsets(logits + start, task.sum_over_processes))


def _scattered_pixels(logits: Tensor) -> Tensor:
    """Pixels × outputs, spread evenly over one image without following its rows or columns."""
    planes = logits[0].flatten(1)
    count = min(_PIXELS_PER_IMAGE, planes.shape[1])
    places = torch.arange(count, dtype=torch.float64) * _GOLDEN_RATIO % 1 * planes.shape[1]
    return planes[:, places.long().to(logits.device)].T.float()


def matching_offsets(
    logits: Tensor, all_reduce: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """For pixels × outputs: offsets under which each output wins its softmax's share of pixels."""
    probabilities = logits.softmax(1)
    expected = all_reduce(probabilities.sum(0))
    floor = _NEGLIGIBLE_SHARE * expected.sum()
    offsets = torch.zeros_like(expected)
    for number in range(_ROUNDS):
        won = all_reduce(_wins(logits + offsets).sum(0))
        # A rare class's count is steep in its offset, so the steps are short and must shrink.
        offsets += 0.2 * 0.95**number * ((expected + floor) / (won + floor)).log().clamp(-2, 2)
    # Predicting a class that the network cannot find only takes pixels from the others.
    wins = _wins(logits + offsets)
    hopeless = all_reduce((probabilities * wins).sum(0)) < _LEAST_PRECISION * all_reduce(
        wins.sum(0)
    )
    return torch.where(hopeless, offsets.clamp(max=0), offsets)


def _wins(logits: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(1, logits.max(1, keepdim=True).indices, 1)
