"""Distillation of a teacher's softmax q into the student's p."""

import math

from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.supervised import Mean, cross_entropy, masked_mean


def entropy(log_probs: Tensor) -> Tensor:
    """Per pixel, in nats."""
    return -(log_probs.exp() * log_probs).sum(1)


def distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """Per pixel, −Σ_old q ln p. p is not renormalised, which is what separates old from new."""
    old = teacher_log_probs.shape[1]
    return -(teacher_log_probs.exp() * log_probs[:, :old]).sum(1)


def cil_distillation(
    log_probs: Tensor, teacher_log_probs: Tensor, labels: Tensor, mean: Mean = masked_mean
) -> Tensor:
    """The mean over unlabelled pixels of −(1 + H₂(q)) Σ_old q ln p."""
    weight = 1 + entropy(teacher_log_probs) / math.log(2)
    return mean(weight * distillation(log_probs, teacher_log_probs), labels == VOID)


def cil_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """CIL's whole objective, from logits."""
    log_probs = logits.float().log_softmax(1)
    teacher_log_probs = teacher_logits.detach().float().log_softmax(1)
    return cross_entropy(log_probs, labels) + cil_distillation(log_probs, teacher_log_probs, labels)
