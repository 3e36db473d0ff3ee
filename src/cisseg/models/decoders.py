"""A linear head, and the decoders of segmentation-models-pytorch (smp), over any feature maps."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models.scale import has_size

DecoderName = Literal[
    "linear",
    "segformer",
    "fpn",
    "upernet",
    "pspnet",
    "deeplabv3",
    "deeplabv3plus",
    "unet",
    "unetplusplus",
    "linknet",
    "manet",
]


class LinearDecoder(nn.Module):
    """One 1×1 convolution over all maps, which have `channels`, at the first one's size."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self.classifier = nn.Conv2d(sum(channels), classes, 1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """The classifier's input, and the logits."""
        size = features[0].shape[-2:]
        joined = torch.cat([_resized(feature, size) for feature in features], 1)
        return [joined, self.classifier(joined)]


class SmpDecoder(nn.Module):
    """smp's decoder `name`, `width` channels wide, over maps of these `channels` and `strides`.

    smp expects the image and then a pyramid, each level half the size of the one before. Levels
    that the encoder lacks are given without channels, and a transformer's maps are resized.
    """

    def __init__(
        self, name: str, channels: Sequence[int], strides: Sequence[int], width: int, classes: int
    ) -> None:
        from segmentation_models_pytorch.base.initialization import initialize_decoder

        super().__init__()
        self.is_pyramid = is_pyramid(strides)
        self.missing_levels = 1 if self.is_pyramid and strides[0] == 2 else 2
        levels = [0] * self.missing_levels + list(channels)
        self.body, hidden = _smp_body(name, levels, strides[-1], width)
        initialize_decoder(self.body)
        self.classifier = nn.Conv2d(hidden, classes, 1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """The classifier's input, and the logits."""
        levels = list(features) if self.is_pyramid else _as_pyramid(features)
        for _ in range(self.missing_levels):
            batch, _, height, width = levels[0].shape
            levels.insert(0, levels[0].new_zeros(batch, 0, 2 * height, 2 * width))
        hidden = self.body(levels)
        return [hidden, self.classifier(hidden)]


def is_pyramid(strides: Sequence[int]) -> bool:
    """Whether each map is half the size of the one before."""
    return all(coarse == 2 * fine for fine, coarse in pairwise(strides))


def _as_pyramid(features: list[Tensor]) -> list[Tensor]:
    """Four maps become 4, 2, 1 and ½ times the last one's size. Fewer end at 1."""
    largest = min(4, 2 ** (len(features) - 1))
    return [
        _resized(feature, [side * largest // 2**level for side in features[-1].shape[-2:]])
        for level, feature in enumerate(features)
    ]


def _resized(feature: Tensor, size: Sequence[int]) -> Tensor:
    if has_size(feature, size):
        return feature
    return F.interpolate(feature, list(size), mode="bilinear")


def _smp_body(name: str, levels: list[int], stride: int, width: int) -> tuple[nn.Module, int]:
    """The decoder less its classifier, and its number of output channels.

    None has dropout, whose noise a strategy would distil.
    """
    from segmentation_models_pytorch import decoders as smp

    depth = len(levels) - 1
    halving = [width // 2**level for level in range(depth)]
    rate = max(96 // stride, 1)  # DeepLab's: 12 at a stride of 8, and 6 at 16.
    rates = (rate, 2 * rate, 3 * rate)
    match name:
        case "segformer":
            return smp.segformer.decoder.SegformerDecoder(levels, depth, width), width
        case "fpn":
            return smp.fpn.decoder.FPNDecoder(levels, depth, width, width // 2, 0), width // 2
        case "upernet":
            return smp.upernet.decoder.UPerNetDecoder(levels, depth, width), width
        case "pspnet":
            return smp.pspnet.decoder.PSPDecoder(levels, out_channels=width, dropout=0), width
        case "deeplabv3":
            return smp.deeplabv3.decoder.DeepLabV3Decoder(levels[-1], width, rates, False, 0), width
        case "deeplabv3plus":
            body = smp.deeplabv3.decoder.DeepLabV3PlusDecoder(
                levels, depth, width, rates, output_stride=16, aspp_separable=True, aspp_dropout=0
            )
            body.up.scale_factor = 2.0 ** (depth - 2)  # smp's own assumes a dilated encoder.
            return body, width
        case "unet":
            return smp.unet.decoder.UnetDecoder(levels, halving, depth), halving[-1]
        case "unetplusplus":
            return smp.unetplusplus.decoder.UnetPlusPlusDecoder(levels, halving, depth), halving[-1]
        case "manet":
            return smp.manet.decoder.MAnetDecoder(levels, halving, depth), halving[-1]
        case "linknet":
            return smp.linknet.decoder.LinknetDecoder(levels, width // 8, depth), width // 8
    raise ValueError(f"smp has no decoder '{name}'")
