"""MiB's losses (Cermelli et al. 2020), for a network whose output 0 is a background."""

import torch
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses.distillation import distillation
from cisseg.losses.supervised import pixel_cross_entropy


def unbiased_cross_entropy(log_probs: Tensor, labels: Tensor, old: int) -> Tensor:
    """Per pixel. An unlabelled one may be any of the first `old` outputs, background included."""
    anything_old = log_probs[:, :old].logsumexp(1)
    return torch.where(labels == VOID, -anything_old, pixel_cross_entropy(log_probs, labels))


def unbiased_distillation(log_probs: Tensor, teacher_log_probs: Tensor) -> Tensor:
    """Per pixel. What the teacher calls background may be any new class."""
    old = teacher_log_probs.shape[1]
    background, known, new = log_probs.split([1, old - 1, log_probs.shape[1] - old], 1)
    unknown = torch.cat([background, new], 1).logsumexp(1, keepdim=True)
    return distillation(torch.cat([unknown, known], 1), teacher_log_probs)
