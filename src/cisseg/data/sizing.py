"""The ways in which frames are resized, and the layout of their pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Sizing:
    """Resizes a frame and keeps its shape. This base class leaves it as it is."""

    def scaled(self, size: Size) -> Size:
        """The size that the whole of a frame is resized to."""
        return size

    def result(self, size: Size) -> Size:
        """The size of the middle part that is then kept."""
        return self.scaled(size)

    def key(self) -> object:
        """Plain data for fingerprints."""
        return None

    def pack(self, colors: Image.Image, labels: Image.Image) -> Pixels:
        """Height × width × (red, green, blue, label). Shrinking the colours is antialiased."""
        packed = self._apply(colors, Image.Resampling.BILINEAR)
        packed.putalpha(self._apply(labels, Image.Resampling.NEAREST))
        return np.asarray(packed)

    def _apply(self, picture: Image.Image, method: Image.Resampling) -> Image.Image:
        size = (picture.height, picture.width)
        scaled, kept = self.scaled(size), self.result(size)
        if scaled != size:
            picture = picture.resize(scaled[::-1], method)
        if kept == scaled:
            return picture
        top, left = (round((whole - part) / 2) for whole, part in zip(scaled, kept, strict=True))
        return picture.crop((left, top, left + kept[1], top + kept[0]))


@dataclass(frozen=True)
class ToHeight(Sizing):
    """To `height`, if there is one."""

    height: int | None

    def scaled(self, size: Size) -> Size:
        if self.height is None:
            return size
        return self.height, max(1, round(size[1] * self.height / size[0]))

    def key(self) -> object:
        return self.height


@dataclass(frozen=True)
class CenterSquare(Sizing):
    """To a short side of `side`, then the middle square: torchvision's Resize and CenterCrop."""

    side: int

    def scaled(self, size: Size) -> Size:
        return self.side * size[0] // min(size), self.side * size[1] // min(size)

    def result(self, size: Size) -> Size:
        return self.side, self.side

    def key(self) -> object:
        return ["square", self.side]


@dataclass(frozen=True)
class ToZoom(Sizing):
    """Down to where the frame's largest window of `crop`'s shape is `zoom` times `crop`."""

    crop: Size
    zoom: float

    def scaled(self, size: Size) -> Size:
        factor = min(1, self.zoom / min(size[0] / self.crop[0], size[1] / self.crop[1]))
        height, width = (max(1, round(side * factor)) for side in size)
        # Rounding can leave a result a fraction too large, which is no reason to shrink it again.
        fits = any(size[axis] == round(self.zoom * self.crop[axis]) for axis in (0, 1))
        return size if fits else (height, width)

    def key(self) -> object:
        return ["zoom", *self.crop, self.zoom]
