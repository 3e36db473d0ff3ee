"""From a batch to named losses: one student pass, at most one teacher pass, the strategies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from cisseg.classes import VOID
from cisseg.errors import CissegError
from cisseg.losses import Mean
from cisseg.models import Segmenter
from cisseg.models.segmenter import Decoded, Encoded, feature_maps
from cisseg.pipeline.labels import LabelSpace
from cisseg.runtime.batch_norm import synchronized_on_cpu
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Step, Strategy


@dataclass(frozen=True)
class Teacher:
    """The previous task's network. It is no part of what trains, nor of a checkpoint."""

    network: Segmenter
    shares_encoder: bool
    """Whether the student's encoder is frozen and the same, so that it need run only once."""


@dataclass(eq=False, repr=False)
class Objective(nn.Module):
    """All that a task trains: the network, and the strategies' own modules."""

    network: Segmenter
    strategy_modules: nn.ModuleDict
    frozen: Sequence[nn.Module]
    teacher: Teacher | None
    decoders: list[int]
    """Those that some loss reads."""
    labels: LabelSpace
    strategies: Sequence[Strategy]
    class_weights: Tensor | None
    mean: Mean
    hardware: Hardware

    def __new__(cls, *_: object, **__: object) -> Self:
        # A dataclass sets its fields first, which a module allows only once it is initialised.
        objective = super().__new__(cls)
        nn.Module.__init__(objective)
        return objective

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def forward(
        self, images: Tensor, labels: Tensor, replayed: Tensor, competing: Tensor | None
    ) -> dict[str, Tensor]:
        """The losses. `competing` is samples × outputs: those in a sample's softmax (or all)."""
        with synchronized_on_cpu(self.hardware.device):
            return self.losses(self.step(images, labels, replayed), competing)

    def step(self, images: Tensor, labels: Tensor, replayed: Tensor) -> Step:
        """Run the networks."""
        images = images.contiguous(memory_format=torch.channels_last)
        size, teacher = images.shape[-2:], self.teacher
        teacher_encoded: Encoded = []
        teacher_decoded = None
        with self.hardware.autocast():
            # The teacher goes first, so that its activations are freed before the student's exist.
            if teacher is not None:
                with torch.set_grad_enabled(images.requires_grad):
                    encoder_owner = self.network if teacher.shares_encoder else teacher.network
                    teacher_encoded = encoder_owner.encode(images)
                    teacher_decoded = teacher.network.decode(teacher_encoded, size)
            is_shared = teacher is not None and teacher.shares_encoder
            encoded = teacher_encoded if is_shared else self.network.encode(images)
            decoded = self.network.decode(encoded, size, self.decoders)

        logits = _for_losses(decoded.logits)
        if teacher_decoded is None:
            teacher_logits = teacher_log_probs = logits.detach()[:, :0]
            teacher_decoded = Decoded(teacher_logits, [])
        else:
            teacher_logits = _for_losses(teacher_decoded.logits)
            teacher_log_probs = teacher_logits.log_softmax(1)
        return Step(
            model=self.network,
            images=images,
            labels=labels,
            replayed=replayed,
            logits=logits,
            log_probs=logits.log_softmax(1),
            features=feature_maps(encoded),
            decoder_maps=decoded.maps,
            teacher=None if teacher is None else teacher.network,
            teacher_logits=teacher_logits,
            teacher_log_probs=teacher_log_probs,
            teacher_features=feature_maps(teacher_encoded),
            teacher_decoder_maps=teacher_decoded.maps,
            mean=self.mean,
            class_weights=self.class_weights,
            has_background=self.labels.protocol_background,
        )

    def losses(self, step: Step, competing: Tensor | None) -> dict[str, Tensor]:
        """The strategies' terms, and the cross-entropy unless one of them replaces it."""
        terms: dict[str, Tensor] = {}
        for strategy in self.strategies:
            named = strategy.losses(step)
            if not isinstance(named, Mapping):
                raise CissegError(f"{strategy.title}.losses must return a dict of named losses.")
            for name, value in named.items():
                if name == "ce" and name in terms:
                    raise CissegError("Two of the strategies replace the cross-entropy. Keep one.")
                if not isinstance(value, Tensor) or value.ndim:
                    raise CissegError(f"{strategy.title}'s loss '{name}' is not a scalar tensor.")
                terms[name] = terms[name] + value if name in terms else value
        if "ce" in terms:
            return terms
        log_probs, labels = step.log_probs, step.labels
        if competing is not None:
            log_probs = torch.where(competing[..., None, None], step.logits, -1e9).log_softmax(1)
        if self.labels.method_background:
            labels = torch.where(labels == VOID, 0, labels)
        return {"ce": step.cross_entropy(log_probs, labels), **terms}


def _for_losses(logits: Tensor) -> Tensor:
    # A softmax over a few channels is several times faster in this layout than in channels-last.
    return logits.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
