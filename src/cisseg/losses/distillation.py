"""Distillation of a teacher's softmax q into the student's p."""

import math

from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.supervised import Mean, cross_entropy, masked_mean


def entropy(log_probs: Tensor) -> Tensor:
    """Per pixel, in nats."""
    return _soft_cross_entropy(log_probs.exp(), log_probs)


def distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """Per pixel, −Σ_old q ln p. p is not renormalised, which is what separates old from new."""
    return _soft_cross_entropy(teacher_log_probs.exp(), log_probs)


def cil_distillation(
    log_probs: Tensor, teacher_log_probs: Tensor, labels: Tensor, mean: Mean = masked_mean
) -> Tensor:
    """The mean over unlabelled pixels of −(1 + H₂(q)) Σ_old q ln p."""
    teacher_probs = teacher_log_probs.exp()
    weight = 1 + _soft_cross_entropy(teacher_probs, teacher_log_probs) / math.log(2)
    return mean(weight * _soft_cross_entropy(teacher_probs, log_probs), labels == VOID)


def cil_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """CIL's whole objective, from logits."""
    log_probs = logits.float().log_softmax(1)
    teacher_log_probs = teacher_logits.detach().float().log_softmax(1)
    return cross_entropy(log_probs, labels) + cil_distillation(log_probs, teacher_log_probs, labels)


def _soft_cross_entropy(q: Tensor, log_p: Tensor) -> Tensor:
    """−Σ q ln p, over the outputs that q has."""
    return -(q * log_p[:, : q.shape[1]]).sum(1)
