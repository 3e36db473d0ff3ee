"""MiB's losses (Cermelli et al. 2020), for a network whose output 0 is a background."""

import torch
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.distillation import distillation
from cisseg.losses.supervised import pixel_cross_entropy


def unbiased_cross_entropy(log_probs: Tensor, labels: Tensor, old: int) -> Tensor:
    """MiB's cross-entropy for each pixel (Cermelli et al. 2020).

    An unlabelled pixel may be of any old class, or of the background.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
        old: How many outputs earlier tasks trained, the background included.
    """
    anything_old = log_probs[:, :old].logsumexp(1)
    return torch.where(labels == VOID, -anything_old, pixel_cross_entropy(log_probs, labels))


def unbiased_distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """MiB's distillation for each pixel (Cermelli et al. 2020).

    What the teacher calls background, its output 0, may be any new class.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        teacher_log_probs: The teacher's log-softmax, over the student's first outputs.
    """
    old = teacher_log_probs.shape[1]
    background, known, new = log_probs.split([1, old - 1, log_probs.shape[1] - old], 1)
    unknown = torch.cat([background, new], 1).logsumexp(1, keepdim=True)
    return distillation(torch.cat([unknown, known], 1), teacher_log_probs)
