"""The demo's network. It is made and named as a model of your own would be."""

from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models import Model

_WIDTHS = (16, 32, 64)
_HIDDEN = 32


def _layer(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(_layer(inputs, outputs, stride=2), _layer(outputs, outputs))
            for inputs, outputs in zip((3, *_WIDTHS), _WIDTHS, strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps


class _Decoder(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.skips = nn.ModuleList(nn.Conv2d(width, _HIDDEN, 1) for width in _WIDTHS)
        self.middle = _layer(_HIDDEN, _HIDDEN)
        self.last = _layer(_HIDDEN, _HIDDEN, kernel=1)
        self.classifier = nn.Conv2d(_HIDDEN, classes, 1)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        fine, middle, coarse = (skip(x) for skip, x in zip(self.skips, maps, strict=True))
        x = self.middle(middle + F.interpolate(coarse, scale_factor=2.0))
        x = self.last(fine + F.interpolate(x, scale_factor=2.0))
        return [x, self.classifier(x)]


class SmallUNet(Model):
    """A U-Net of three levels, which learns the generated streets in seconds on a CPU."""

    stride: ClassVar[int] = 8

    @classmethod
    def is_builtin(cls) -> bool:
        # Named by its module, a stored run finds it in a process that has not imported the demo.
        return False

    def encoder(self) -> nn.Module:
        return _Encoder()

    def decoder(self, classes: int) -> nn.Module:
        return _Decoder(classes)
