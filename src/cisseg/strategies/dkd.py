"""Decomposed knowledge distillation (Baek et al. 2022)."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from cisseg.errors import CissegError
from cisseg.models import Heads
from cisseg.strategies.context import TaskContext
from cisseg.strategies.fine_tuning import freeze_old_norms
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy

Classifier = nn.Conv2d | nn.ConvTranspose2d


class DKD(Strategy):
    """A sigmoid for each class, whose evidence for and against it is distilled apart.

    Baek et al. 2022, "Decomposed knowledge distillation for class-incremental semantic
    segmentation".

    The background has no sigmoid. Its logit stays 0, so it wins where no class exceeds 0.5.
    """

    heads: ClassVar[Heads | None] = "shared"

    weight: NonNegativeFloat = 5
    """α, of the logits' distillation."""
    decomposed_weight: NonNegativeFloat = 5
    """β, of the distillation of their positive and negative parts."""
    first_positive_weight: PositiveFloat = 2
    """γ in the first task: the weight of a class's own pixels against all others."""
    positive_weight: PositiveFloat = 1
    """γ in later tasks."""
    freeze_norm: bool = True
    """Freeze BatchNorm after the first task."""

    @torch.no_grad()
    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        if self.freeze_norm:
            freeze_old_norms(task)
        gamma = self.positive_weight if task.index else self.first_positive_weight
        self._gamma = torch.tensor(float(gamma), device=task.device)
        outputs = [task.model.classes.index(index) for index in task.classes]
        self._new = torch.tensor(outputs, device=task.device)

        classifier = task.model.classifier
        self._auxiliary = task.add_module("auxiliary", _with_one_output(classifier))
        for own, auxiliary in zip(_by_output(classifier), _by_output(self._auxiliary), strict=True):
            if task.index:
                own[task.old_outputs :] = auxiliary
            if task.has_background:
                own[0] = 0  # No loss reads it, so it stays there.

    def losses(self, step: Step) -> dict[str, Tensor]:
        if len(step.decoder_maps) < 2:
            raise CissegError("DKD needs a decoder that returns [its classifier's input, logits].")
        features = step.decoder_maps[-2].float()

        is_class = (step.labels[:, None] == self._new[:, None, None]).float()
        auxiliary = self._auxiliary(features.detach())
        terms = {
            "ce": _bce(step.logits[:, self._new], is_class, self._gamma),
            "auxiliary": _bce(auxiliary, torch.zeros_like(auxiliary)),
        }
        if step.teacher is None:
            return terms

        old = slice(int(step.has_background), step.teacher_logits.shape[1])
        parts = _decompose(step.model.classifier, features)
        teacher_parts = _decompose(step.teacher.classifier, step.teacher_decoder_maps[-2].float())
        positive, negative = (
            _distil(part[:, old], teacher_part[:, old])
            for part, teacher_part in zip(parts, teacher_parts, strict=True)
        )
        return terms | {
            "kd": self.weight * _distil(step.logits[:, old], step.teacher_logits[:, old]),
            "dkd": self.decomposed_weight * (positive + negative),
        }


def _bce(logits: Tensor, targets: Tensor, gamma: Tensor | None = None) -> Tensor:
    """Binary cross-entropy: a sum over classes, and a mean over pixels."""
    bce = F.binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=gamma)
    return bce.sum(1).mean()


def _distil(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    return _bce(logits, teacher_logits.sigmoid())


def _decompose(classifier: Classifier, features: Tensor) -> list[Tensor]:
    """f · max(w, 0) and f · min(w, 0), without the bias."""
    convolve = F.conv2d if isinstance(classifier, nn.Conv2d) else F.conv_transpose2d
    weight = classifier.weight.float()
    return [
        convolve(features, part, None, classifier.stride, classifier.padding)  # type: ignore[arg-type]
        for part in (weight.clamp(min=0), weight.clamp(max=0))
    ]


def _with_one_output(classifier: Classifier) -> Classifier:
    kind = nn.Conv2d if isinstance(classifier, nn.Conv2d) else nn.ConvTranspose2d
    geometry = (classifier.kernel_size, classifier.stride, classifier.padding)
    return kind(classifier.in_channels, 1, *geometry)  # type: ignore[arg-type]


def _by_output(classifier: Classifier) -> list[Tensor]:
    """Its weight and its bias, with the outputs on the first axis."""
    if classifier.bias is None:
        raise CissegError("DKD needs a bias in the decoder's last convolution.")
    return [classifier.weight.transpose(0, int(classifier.transposed)), classifier.bias]
