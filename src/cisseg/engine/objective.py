"""From a batch to named losses: one student pass, at most one teacher pass, the strategies."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cisseg.classes import VOID
from cisseg.errors import CissegError
from cisseg.losses import Mean
from cisseg.models import Segmenter
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Step, Strategy


@dataclass
class Objective:
    model: Segmenter
    student: nn.Module
    """The model itself, or DDP around it."""
    teacher: Segmenter | None
    decoders: list[int]
    strategies: Sequence[Strategy]
    hardware: Hardware
    mean: Mean
    class_weights: Tensor | None = None
    background: bool = False

    def step(self, images: Tensor, labels: Tensor, replayed: Tensor) -> Step:
        images = images.contiguous(memory_format=torch.channels_last)
        with self.hardware.autocast():
            # The teacher goes first, so that its activations are freed before the student's exist.
            taught, teacher_features = (None, []) if self.teacher is None else self.teacher(images)
            logits, features = self.student(images, self.decoders)
        logits = _for_losses(logits)
        teacher_logits = logits.detach()[:, :0] if taught is None else _for_losses(taught)
        return Step(
            model=self.model,
            images=images,
            labels=labels,
            replayed=replayed,
            logits=logits,
            log_probs=logits.log_softmax(1),
            features=features,
            teacher_logits=teacher_logits,
            teacher_log_probs=teacher_logits if taught is None else teacher_logits.log_softmax(1),
            teacher_features=teacher_features,
            mean=self.mean,
            class_weights=self.class_weights,
        )

    def losses(self, step: Step, competing: Tensor | None) -> dict[str, Tensor]:
        """`competing` is rows × outputs: those that share the row's softmax (default: all)."""
        terms: dict[str, Tensor] = {}
        for strategy in self.strategies:
            for name, value in strategy.losses(step).items():
                if name == "ce" and name in terms:
                    raise CissegError("Two of the strategies replace the cross-entropy. Keep one.")
                if value.ndim:
                    raise CissegError(f"{strategy.title}'s loss '{name}' is not a single number.")
                terms[name] = terms[name] + value if name in terms else value
        if "ce" in terms:
            return terms
        log_probs, labels = step.log_probs, step.labels
        if competing is not None:
            log_probs = torch.where(competing[..., None, None], step.logits, -1e9).log_softmax(1)
        if self.background:
            labels = torch.where(labels == VOID, 0, labels)
        return {"ce": step.cross_entropy(log_probs, labels), **terms}


def _for_losses(logits: Tensor) -> Tensor:
    # A softmax over a few channels is several times faster in this layout than in channels-last.
    return logits.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
