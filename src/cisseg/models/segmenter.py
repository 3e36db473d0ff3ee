"""An encoder with decoders that grow as tasks bring classes."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models.adapters import Adapters
from cisseg.models.growth import inherit_weights
from cisseg.models.model import RGB, Heads, Model
from cisseg.models.scale import TrainedScale, has_size, resize_images

BACKGROUND = -1
"""Stands in `Segmenter.classes` for a method's own background: trained, but never predicted."""

Encoded = Tensor | Sequence[Tensor]
Normalization = tuple[RGB, RGB]

_CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


def normalize(pixels: Tensor, statistics: Normalization | None = None) -> Tensor:
    """Turn images into a network's input: batch × 3 × height × width, channels-last.

    Args:
        pixels: Batch × height × width × RGB, from 0 to 255.
        statistics: A network's `normalization`. Default: ImageNet's.
    """
    channels = [pixels[..., channel] for channel in range(3)]
    return normalize_channels(channels, statistics or Model().normalization())


def normalize_channels(channels: Sequence[Tensor], statistics: Normalization) -> Tensor:
    """The same for red, green and blue given apart."""
    # Scalars, because copying a constant tensor from the host would break a CUDA graph.
    normalized = [
        (channel.float() - 255 * mean) / (255 * std)
        for channel, mean, std in zip(channels, *statistics, strict=True)
    ]
    return torch.stack(normalized, -1).permute(0, 3, 1, 2)


def feature_maps(encoded: Encoded) -> list[Tensor]:
    """An encoder's or a decoder's output as a list."""
    return [encoded] if isinstance(encoded, Tensor) else list(encoded)


class Decoded(NamedTuple):
    """What the decoders make of an encoder's output."""

    logits: Tensor
    """At the images' size."""
    maps: list[Tensor]
    """The last decoder's own maps, if it shows them; then the logits before they were enlarged."""


class Segmenter(nn.Module):
    """The network that cisseg trains: one encoder, decoders that grow, and strategies' adapters.

    Outputs come in the order in which their classes were added; `classes` names them.

    Args:
        model: Makes the encoder and the decoders.
        heads: Whether new classes widen the one decoder, or get a decoder of their own.
    """

    def __init__(self, model: Model, heads: Heads = "shared") -> None:
        super().__init__()
        self.model, self.heads, self.stride = model, heads, model.stride
        self.normalization = model.normalization()
        self.encoder = model.encoder()
        self.decoders = nn.ModuleList()
        self.adapters = Adapters()
        self.groups: list[list[int]] = []
        """The classes of each decoder."""
        self.scale: TrainedScale | None = None
        """The scale of the latest task's training."""
        self.always_frozen: set[str] = set()
        """The parameters that came without `requires_grad`, and that no task trains unasked."""
        self._note_frozen("encoder")
        self.offsets: Tensor | None
        """Added to the logits of a finished task, if a strategy calibrated them."""
        self.register_buffer("offsets", None, persistent=False)

    @property
    def classes(self) -> list[int]:
        """Each output's index among the scenario's classes."""
        return [index for group in self.groups for index in group]

    @property
    def classifier(self) -> nn.Conv2d | nn.ConvTranspose2d:
        """The last decoder's last convolution."""
        layers = self.decoders[-1].modules()
        return [layer for layer in layers if isinstance(layer, _CONVOLUTIONS)][-1]

    def add_classes(self, classes: Sequence[int]) -> None:
        """Add outputs for those of `classes` that have none, keeping the present ones' weights."""
        new = [index for index in classes if index not in self.classes]
        if not new:
            return
        if self.heads == "per_task" or not self.groups:
            self.decoders.append(self.model.decoder(len(new)))
            self.groups.append(new)
        else:
            grown = self.model.decoder(len(self.groups[0]) + len(new))
            inherit_weights(grown, self.decoders[0].state_dict())
            self.decoders[0] = grown
            self.groups[0] = self.groups[0] + new
            self.adapters.connect(self)
        self._note_frozen(f"decoders.{len(self.decoders) - 1}")

    def add_adapter(self, name: str, adapter: nn.Module, layer: str) -> None:
        """Pass the output of the module at the path `layer` through `adapter`."""
        self.adapters[name], self.adapters.layers[name] = adapter, layer
        self.adapters.connect(self)
        self._note_frozen(f"adapters.{name}")

    def _note_frozen(self, path: str) -> None:
        for name, weight in self.get_submodule(path).named_parameters(path):
            if weight.requires_grad:
                self.always_frozen.discard(name)
            else:
                self.always_frozen.add(name)

    def thaw(self) -> None:
        """Undo what an earlier task froze."""
        for name, weight in self.named_parameters():
            weight.requires_grad_(name not in self.always_frozen)

    def encode(self, images: Tensor) -> Encoded:
        """The encoder's output for normalised images, which are padded to its stride."""
        height, width = images.shape[-2:]
        padded = self.padded(height, width)
        if not has_size(images, padded):
            images = F.pad(images, (0, padded[1] - width, 0, padded[0] - height))
        return self.encoder(images)

    def padded(self, *sides: int) -> list[int]:
        """The lengths to which `encode` pads an image's `sides`."""
        return [(side + self.stride - 1) // self.stride * self.stride for side in sides]

    def decode(
        self, encoded: Encoded, size: Sequence[int], decoders: Sequence[int] | None = None
    ) -> Decoded:
        """Run the given decoders (default: all, with the offsets) for images of that `size`."""
        chosen = range(len(self.decoders)) if decoders is None else decoders
        outputs = [self._decoder_maps(index, encoded) for index in chosen]
        coarse = outputs[0][-1] if len(outputs) == 1 else torch.cat([o[-1] for o in outputs], 1)

        height, width = size
        padded = self.padded(height, width)
        logits = coarse
        if not has_size(logits, padded):
            logits = F.interpolate(logits, padded, mode="bilinear")
        if not has_size(logits, size):
            logits = logits[..., :height, :width]
        if self.offsets is not None and decoders is None:
            logits = logits + self.offsets.to(logits.dtype)[:, None, None]
        return Decoded(logits, [*outputs[-1][:-1], coarse])

    def _decoder_maps(self, index: int, encoded: Encoded) -> list[Tensor]:
        decoder = self.decoders[index]
        is_adapted = f"decoders.{index}" in self.adapters.layers.values()
        if type(decoder) is not nn.Sequential or is_adapted:
            return feature_maps(decoder(encoded))
        # A plain sequence cannot return its classifier's input, but can be run in two parts.
        *body, last = decoder
        for layer in body:
            encoded = layer(encoded)
        shown = [encoded] if isinstance(last, _CONVOLUTIONS) and isinstance(encoded, Tensor) else []
        return [*shown, *feature_maps(last(encoded))]

    def forward(
        self, images: Tensor, decoders: Sequence[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The logits for normalised images, at their size, and the encoder's feature maps."""
        encoded = self.encode(images)
        return self.decode(encoded, images.shape[-2:], decoders).logits, feature_maps(encoded)

    def as_trained(self, pixels: Tensor) -> Tensor:
        """Whole images, batch × height × width × RGB in 0–255, normalised and at `scale`."""
        images = normalize(pixels, self.normalization)
        return resize_images(images, self.size_for(*images.shape[-2:]))

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """The size at which the network sees a whole image."""
        return (height, width) if self.scale is None else self.scale.size_for(height, width)

    def segment(self, pixels: Tensor) -> Tensor:
        """The logits for whole images, batch × height × width × RGB in 0–255, at their own size."""
        logits = self(self.as_trained(pixels))[0]
        if has_size(logits, pixels.shape[1:3]):
            return logits
        return F.interpolate(logits, pixels.shape[1:3], mode="bilinear")

    def frozen_copy(self) -> "Segmenter":
        """The same function in eval mode, without gradients, and faster where layers can fold."""
        frozen = copy.deepcopy(self).eval()
        for path, module in list(frozen.named_modules()):
            # Folding would change what an adapter gets from its layer.
            if hasattr(module, "fold_norms") and not frozen.adapters.within(path):
                module.fold_norms()
        frozen.zero_grad()
        return frozen.requires_grad_(False).channels_last()

    def channels_last(self) -> "Segmenter":
        """Put the weights in the memory order in which convolutions are fastest."""
        return self.to(memory_format=torch.channels_last)
