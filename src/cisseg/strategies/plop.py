"""Pseudo-labels and local pooled-output distillation (Douillard et al. 2021)."""

import math
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cisseg.losses import entropy, local_pod, pixel_cross_entropy
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.mib import split_background
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy

_BINS = 4096


class PLOP(Strategy):
    """The teacher labels the pixels that it is sure of, and holds the student's features still.

    Douillard et al. 2021, "PLOP: learning without forgetting for continual semantic segmentation".
    """

    heads: ClassVar[Heads | None] = "shared"
    background: ClassVar[bool] = True
    acts_on_first_task: ClassVar[bool] = False

    weight: NonNegativeFloat = 0.01
    """λ of the feature maps' distillation."""
    logit_share: NonNegativeFloat = 0.05
    """The logits' λ as a share of `weight`."""
    distil_decoder: bool = True
    """As its authors do, also distil the decoder's first map, and the logits before they are
    enlarged. With `false`: the encoder's maps, and the enlarged logits."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        split_background(task)
        self._thresholds = median_entropies(task)
        self._schedule = math.sqrt(
            len(task.model.classes) / (task.new_outputs or len(task.model.classes))
        )

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"ce": self._pseudo_label_loss(step), "pod": self._pod_loss(step)}

    def _pseudo_label_loss(self, step: Step) -> Tensor:
        pseudo_labels, entropies = _pseudo_labels(step.teacher_log_probs)
        accepted = step.unlabelled & (entropies < self._thresholds[pseudo_labels])
        labels = torch.where(accepted, pseudo_labels, step.own_labels)
        # An image that has no unlabelled pixel keeps its full weight.
        candidates = step.unlabelled.sum((1, 2), keepdim=True)
        share = (accepted.sum((1, 2), keepdim=True) + (candidates == 0)) / candidates.clamp(min=1)
        ce = pixel_cross_entropy(step.log_probs, labels) * step.label_weights(labels)
        return (share * ce).mean()

    def _pod_loss(self, step: Step) -> Tensor:
        pairs = list(zip(step.features, step.teacher_features, strict=True))
        logits, teacher_logits = step.logits, step.teacher_logits
        if self.distil_decoder:
            *maps, logits = step.decoder_maps
            *teacher_maps, teacher_logits = step.teacher_decoder_maps
            pairs += zip(maps[:1], teacher_maps[:1], strict=True)

        # The new classes were the teacher's background.
        old = teacher_logits.shape[1]
        background, known, new = logits.float().split([1, old - 1, logits.shape[1] - old], 1)
        logits = torch.cat([background + new.sum(1, keepdim=True), known], 1)

        pods = [local_pod(*pair) for pair in pairs]
        pods.append(self.logit_share * local_pod(logits, teacher_logits))
        return self.weight * self._schedule * torch.stack(pods).mean()


def _pseudo_labels(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's likeliest output, and its entropy on a scale from 0 to 1."""
    return log_probs.max(1).indices, entropy(log_probs) / math.log(log_probs.shape[1])


@torch.no_grad()
def median_entropies(task: TaskContext) -> Tensor:
    """For each old output, over the task's unlabelled pixels that the teacher assigns to it."""
    histogram = torch.zeros(task.old_outputs * _BINS, dtype=torch.int64, device=task.device)
    for step in task.each_image(task.images):
        pseudo_labels, entropies = _pseudo_labels(step.teacher_log_probs)
        cells = pseudo_labels * _BINS + (entropies * _BINS).long().clamp(0, _BINS - 1)
        histogram += torch.bincount(cells[step.unlabelled], minlength=len(histogram))
    below = task.sum_over_processes(histogram).view(-1, _BINS).cumsum(1)
    return ((2 * below < below[:, -1:]).sum(1) + 1) / _BINS
