"""Losses as plain functions, which also work in a training loop of your own.

`log_probs` is the student's log-softmax, batch × outputs × height × width, with the teacher's
outputs first. `labels` holds output indices, and VOID where a pixel is unlabelled. No function
branches on values or reads one back, so all can be compiled and captured.
"""

from cisseg.losses.background import unbiased_cross_entropy, unbiased_distillation
from cisseg.losses.distillation import cil_distillation, cil_loss, distillation, entropy
from cisseg.losses.pod import local_pod
from cisseg.losses.supervised import Mean, cross_entropy, masked_mean, pixel_cross_entropy

__all__ = [
    "Mean",
    "cil_distillation",
    "cil_loss",
    "cross_entropy",
    "distillation",
    "entropy",
    "local_pod",
    "masked_mean",
    "pixel_cross_entropy",
    "unbiased_cross_entropy",
    "unbiased_distillation",
]
