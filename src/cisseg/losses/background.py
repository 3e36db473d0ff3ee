"""MiB's losses (Cermelli et al. 2020), for a network whose output 0 is a background."""

import torch
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.distillation import distillation


def unbiased_cross_entropy(log_probs: Tensor, labels: Tensor, old: int) -> Tensor:
    """MiB's cross-entropy for each pixel (Cermelli et al. 2020).

    An unlabelled pixel may be of any old class, or of the background.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
        old: How many outputs earlier tasks trained, the background included.
    """
    own = torch.where(_numbers(log_probs) == labels[:, None], log_probs, 0).sum(1)
    return -torch.where(labels == VOID, log_probs[:, :old].logsumexp(1), own)


def unbiased_distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """MiB's distillation for each pixel (Cermelli et al. 2020).

    What the teacher calls background, its output 0, may be any new class.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        teacher_log_probs: The teacher's log-softmax, over the student's first outputs.
    """
    old = teacher_log_probs.shape[1]
    unknown = torch.cat([log_probs[:, :1], log_probs[:, old:]], 1).logsumexp(1, keepdim=True)
    merged = torch.where(_numbers(teacher_log_probs) == 0, unknown, log_probs[:, :old])
    return distillation(merged, teacher_log_probs)


def _numbers(log_probs: Tensor) -> Tensor:
    """Of the outputs. Masks by them fuse into a softmax, where gathers and joins do not."""
    return torch.arange(log_probs.shape[1], device=log_probs.device)[:, None, None]
