"""What a strategy sees of a batch, and of the networks' pass over it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses import Mean, pixel_cross_entropy
from cisseg.models import Segmenter


class Batch(NamedTuple):
    """Augmented samples on the device: the current task's first, then the replayed ones."""

    images: Tensor
    """Samples × 3 × height × width, normalised."""
    labels: Tensor
    """Samples × height × width: output indices. A class that the sample's own task hides is VOID,
    or the background if the protocol has one."""
    noise: Tensor
    """Samples × 8 uniform numbers in [0, 1), drawn from the seed and the step."""
    exemplars: int
    """How many of the samples are replayed."""


class Features(NamedTuple):
    """The encoder's pass over some whole images of one size."""

    maps: list[Tensor]
    labels: Tensor
    """As in a batch. They have the size of the encoder's input, whose padding is VOID."""


@dataclass
class Step:
    """One pass of the student, and of the teacher if a strategy asked for one.

    Logits are fp32. Feature maps have the network's precision, and must not be changed in place.
    """

    model: Segmenter
    images: Tensor
    labels: Tensor
    """As in the batch."""
    replayed: Tensor
    """Samples × 1 × 1: whether the sample is an exemplar of an earlier task."""
    logits: Tensor
    log_probs: Tensor
    """Over all of `logits`: old outputs first, then new ones."""
    features: list[Tensor]
    """The encoder's maps."""
    teacher_logits: Tensor
    """Over the old outputs. Has no outputs without a teacher."""
    teacher_log_probs: Tensor
    teacher_features: list[Tensor]
    mean: Mean
    """`mean(values, mask)`: the average over the selected pixels of all processes."""
    class_weights: Tensor | None
    """For each output, if the recipe sets `class_weights`."""
    has_background: bool = False
    """Whether the protocol has a background, which is then output 0."""
    teacher: Segmenter | None = None
    decoder_maps: list[Tensor] = field(default_factory=list)
    """The decoder's own maps, then its logits before they are enlarged."""
    teacher_decoder_maps: list[Tensor] = field(default_factory=list)

    @property
    def unlabelled(self) -> Tensor:
        """The pixels that may hide an old or a future class."""
        return self.labels == (0 if self.has_background else VOID)

    @property
    def own_labels(self) -> Tensor:
        """`labels` with VOID in place of a background."""
        return self.labels.masked_fill(self.unlabelled, VOID)

    def label_weights(self, labels: Tensor) -> Tensor:
        """Each pixel's class weight, and 0 where it is VOID."""
        labelled = labels != VOID
        if self.class_weights is None:
            return labelled
        return self.class_weights[torch.where(labelled, labels, 0)] * labelled

    def cross_entropy(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """The mean over the pixels that are not VOID, under the recipe's class weights."""
        return self.mean(pixel_cross_entropy(log_probs, labels), self.label_weights(labels))
