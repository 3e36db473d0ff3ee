"""Distillation of a teacher's softmax q into the student's p."""

import math

from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.supervised import Mean, cross_entropy, masked_mean


def entropy(log_probs: Tensor) -> Tensor:
    """The entropy of each pixel in nats, from `log_probs` of batch × outputs × height × width."""
    return _soft_cross_entropy(log_probs.exp(), log_probs)


def distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """LwF's distillation for each pixel, −Σ_old q ln p (Li and Hoiem 2017).

    p is not renormalised over the old classes, which is what separates old from new.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        teacher_log_probs: The teacher's log-softmax, over the student's first outputs.
    """
    return _soft_cross_entropy(teacher_log_probs.exp(), log_probs)


def cil_distillation(
    log_probs: Tensor, teacher_log_probs: Tensor, labels: Tensor, mean: Mean = masked_mean
) -> Tensor:
    """The mean over unlabelled pixels of −(1 + H₂(q)) Σ_old q ln p (Klingner et al. 2020).

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        teacher_log_probs: The teacher's log-softmax, over the student's first outputs.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
        mean: Averages under a mask. A strategy passes `step.mean`, which spans all processes.
    """
    teacher_probs = teacher_log_probs.exp()
    weight = 1 + _soft_cross_entropy(teacher_probs, teacher_log_probs) / math.log(2)
    return mean(weight * _soft_cross_entropy(teacher_probs, log_probs), labels == VOID)


def cil_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """CIL's whole objective (Klingner et al. 2020): cross-entropy plus `cil_distillation`.

    Args:
        logits: The student's, batch × outputs × height × width, with the old outputs first.
        teacher_logits: The teacher's. No gradient reaches them.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
    """
    log_probs = logits.float().log_softmax(1)
    teacher_log_probs = teacher_logits.detach().float().log_softmax(1)
    return cross_entropy(log_probs, labels) + cil_distillation(log_probs, teacher_log_probs, labels)


def _soft_cross_entropy(q: Tensor, log_p: Tensor) -> Tensor:
    """−Σ q ln p, over the outputs that q has."""
    return -(q * log_p[:, : q.shape[1]]).sum(1)
