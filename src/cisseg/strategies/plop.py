"""Pseudo-labels and local pooled-output distillation (Douillard et al. 2021)."""

import math
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses import entropy, local_pod, pixel_cross_entropy
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.mib import split_background
from cisseg.strategies.strategy import Step, Strategy

_BINS = 4096


class PLOP(Strategy):
    """The teacher labels the pixels that it is sure of, and holds the student's features still."""

    heads: ClassVar[Heads | None] = "shared"
    background: ClassVar[bool] = True
    acts_on_first_task: ClassVar[bool] = False

    weight: NonNegativeFloat = 0.01
    """λ of the feature maps' distillation."""
    logit_share: NonNegativeFloat = 0.05
    """The logits' λ as a share of `weight`."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        split_background(task)
        self._thresholds = median_entropies(task)
        self._schedule = math.sqrt(
            len(task.model.classes) / (task.new_outputs or len(task.model.classes))
        )

    def losses(self, step: Step) -> dict[str, Tensor]:
        unlabelled = step.labels == VOID
        guess, doubt = _guess(step.teacher_log_probs)
        accepted = unlabelled & (doubt < self._thresholds[guess])
        labels = torch.where(accepted, guess, step.labels)
        # An image that has nothing to guess keeps its full weight.
        candidates = unlabelled.sum((1, 2), keepdim=True)
        share = (accepted.sum((1, 2), keepdim=True) + (candidates == 0)) / candidates.clamp(min=1)
        ce = pixel_cross_entropy(step.log_probs, labels) * step.label_weights(labels)

        old = step.teacher_logits.shape[1]
        background, known, new = step.logits.split([1, old - 1, step.logits.shape[1] - old], 1)
        logits = torch.cat([background + new.sum(1, keepdim=True), known], 1)
        pods = [local_pod(*pair) for pair in zip(step.features, step.teacher_features, strict=True)]
        pods.append(self.logit_share * local_pod(logits, step.teacher_logits))
        pod = self.weight * self._schedule * torch.stack(pods).mean()
        return {"ce": (share * ce).mean(), "pod": pod}


def _guess(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's likeliest output, and its entropy on a scale from 0 to 1."""
    return log_probs.max(1).indices, entropy(log_probs) / math.log(log_probs.shape[1])


@torch.no_grad()
def median_entropies(task: TaskContext) -> Tensor:
    """For each old output, over the task's unlabelled pixels that the teacher assigns to it."""
    histogram = torch.zeros(task.old_outputs * _BINS, dtype=torch.int64, device=task.device)
    for step in task.each_image(task.images):
        guess, doubt = _guess(step.teacher_log_probs)
        cells = guess * _BINS + (doubt * _BINS).long().clamp(0, _BINS - 1)
        histogram += torch.bincount(cells[step.labels == VOID], minlength=len(histogram))
    below = task.sum_over_processes(histogram).view(-1, _BINS).cumsum(1)
    return ((2 * below < below[:, -1:]).sum(1) + 1) / _BINS
