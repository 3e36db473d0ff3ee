"""Cross-entropy on partly labelled images."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from cisseg.classes import VOID

Mean = Callable[[Tensor, Tensor], Tensor]
"""Averages values under weights or a mask. The trainer's also averages over processes."""


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of `values` under `weights` or a mask. With none selected, it is 0 and not NaN."""
    weight_sum = weights.sum()
    return (values * weights).sum() / (weight_sum + (weight_sum == 0))


def pixel_cross_entropy(log_probs: Tensor, labels: Tensor) -> Tensor:
    """−ln p of each pixel's label, and 0 where it has none.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
    """
    return F.nll_loss(log_probs, labels, ignore_index=VOID, reduction="none")


def cross_entropy(log_probs: Tensor, labels: Tensor, mean: Mean = masked_mean) -> Tensor:
    """The mean over labelled pixels of −ln p.

    Args:
        log_probs: The student's log-softmax, batch × outputs × height × width.
        labels: Batch × height × width: output indices, and VOID where a pixel is unlabelled.
        mean: Averages under a mask. A strategy passes `step.mean`, which spans all processes.
    """
    return mean(pixel_cross_entropy(log_probs, labels), labels != VOID)
