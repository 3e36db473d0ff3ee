"""An encoder with decoders that grow as tasks bring classes."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models.model import Heads, Model

BACKGROUND = -1
"""Stands in `Segmenter.classes` for an output that is trained but never predicted."""

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


def normalize(pixels: Tensor) -> Tensor:
    """Batch × height × width × RGB in 0–255, to the network's input (channels-last)."""
    # Scalars, because copying a constant tensor from the host would break a CUDA graph.
    channels = [
        (pixels[..., index].float() - 255 * mean) / (255 * std)
        for index, (mean, std) in enumerate(zip(_IMAGENET_MEAN, _IMAGENET_STD, strict=True))
    ]
    return torch.stack(channels, -1).permute(0, 3, 1, 2)


def leading_corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """Where a tensor of `shape` lies inside its grown successor."""
    return tuple(slice(size) for size in shape)


class Segmenter(nn.Module):
    """Outputs come in the order in which their classes were added; `classes` names them."""

    def __init__(self, model: Model, heads: Heads = "shared") -> None:
        super().__init__()
        self.model, self.heads, self.stride = model, heads, model.stride
        self.encoder = model.encoder()
        self.decoders = nn.ModuleList()
        self.groups: list[list[int]] = []
        """The classes of each decoder."""
        self.offsets: Tensor | None
        """Added to the logits of a finished task, if a strategy calibrated them."""
        self.register_buffer("offsets", None, persistent=False)

    @property
    def classes(self) -> list[int]:
        return [index for group in self.groups for index in group]

    def add_classes(self, classes: Sequence[int]) -> None:
        """Add outputs for those of `classes` that have none, keeping the present ones' weights."""
        new = [index for index in classes if index not in self.classes]
        if not new:
            return
        if self.heads == "per_task" or not self.groups:
            self.decoders.append(self.model.decoder(len(new)))
            self.groups.append(new)
            return
        grown = self.model.decoder(len(self.groups[0]) + len(new))
        weights = grown.state_dict()
        for name, old in self.decoders[0].state_dict().items():
            weights[name][leading_corner(old.shape)] = old.cpu()
        self.decoders[0] = grown
        self.groups[0] = self.groups[0] + new

    def forward(
        self, images: Tensor, decoders: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Logits at the images' size from the given decoders (default: all), and the features."""
        height, width = images.shape[-2:]
        if height % self.stride or width % self.stride:
            images = F.pad(images, (0, -width % self.stride, 0, -height % self.stride))
        features = self.encoder(images)
        chosen = range(len(self.decoders)) if decoders is None else decoders
        parts = [self.decoders[index](features) for index in chosen]
        parts = [part if isinstance(part, Tensor) else part[-1] for part in parts]
        logits = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if logits.shape[-2:] != images.shape[-2:]:
            logits = F.interpolate(logits, images.shape[-2:], mode="bilinear")
        if logits.shape[-2:] != (height, width):
            logits = logits[..., :height, :width]
        if self.offsets is not None and decoders is None:
            logits = logits + self.offsets.to(logits.dtype)[:, None, None]
        return logits, [features] if isinstance(features, Tensor) else list(features)

    def frozen_copy(self) -> "Segmenter":
        """The same function in eval mode, without gradients, and faster where layers can fold."""
        frozen = copy.deepcopy(self).eval()
        for module in list(frozen.modules()):
            if fold := getattr(module, "fold_norms", None):
                fold()
        frozen.zero_grad()
        return frozen.requires_grad_(False).channels_last()

    def channels_last(self) -> "Segmenter":
        return self.to(memory_format=torch.channels_last)
