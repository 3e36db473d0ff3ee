"""Modelling the background (Cermelli et al. 2020)."""

import math
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cisseg.classes import VOID
from cisseg.errors import CissegError
from cisseg.losses import unbiased_cross_entropy, unbiased_distillation
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy


class MiB(Strategy):
    """The background may hide old classes in the labels, and new ones in the teacher.

    Cermelli et al. 2020, "Modeling the background for incremental learning in semantic
    segmentation".
    """

    heads: ClassVar[Heads | None] = "shared"
    background: ClassVar[bool] = True
    acts_on_first_task: ClassVar[bool] = False

    weight: NonNegativeFloat = 10
    """λ."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        split_background(task)

    def losses(self, step: Step) -> dict[str, Tensor]:
        old = step.teacher_log_probs.shape[1]
        ce = unbiased_cross_entropy(step.log_probs, step.own_labels, old)
        kd = unbiased_distillation(step.log_probs, step.teacher_log_probs)
        if step.has_background:  # Void costs nothing, and still counts in the mean.
            ce = ce * (step.labels != VOID)
        weights = step.label_weights(torch.where(step.labels == VOID, 0, step.labels))
        return {"ce": step.mean(ce, weights), "kd": self.weight * kd.mean() / old}


@torch.no_grad()
def split_background(task: TaskContext) -> None:
    """Share the background's probability evenly with the new classes; old ones keep theirs."""
    if not task.new_outputs:
        return
    has_bias = False
    for name, weight in task.model.decoders.named_parameters("decoders"):
        old_shape = task.old_shapes.get(name, weight.shape)
        for axis in (axis for axis, size in enumerate(old_shape) if size != weight.shape[axis]):
            if weight.ndim == 1:
                weight[0] -= math.log(task.new_outputs + 1)
                has_bias = True
            by_output = weight.movedim(axis, 0)
            by_output[task.old_outputs :] = by_output[0]
    if not has_bias:
        raise CissegError(
            "A method with a background needs `model.heads: shared`, and a bias in the last layer."
        )
