"""Paints a picture and its labels together."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cisseg.classes import LABEL_IDS, Color

_OVERSAMPLING = 3


class Canvas:
    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.width, self.height, self.rng = width, height, rng
        size = (width * _OVERSAMPLING, height * _OVERSAMPLING)
        self._image, self._labels = Image.new("RGB", size), Image.new("L", size)

    def vary(self, *choices: Color) -> Color:
        """One of the colours, a little off."""
        base = np.array(choices[self.rng.integers(len(choices))])
        red, green, blue = (base + self.rng.normal(0, 6) + self.rng.normal(0, 3, 3)).clip(0, 255)
        return int(red), int(green), int(blue)

    def polygon(self, name: str, color: Color, *points: tuple[float, float]) -> None:
        self._paint("polygon", name, color, [value for point in points for value in point])

    def box(self, name: str, color: Color, x: float, y: float, width: float, height: float) -> None:
        """A rectangle that stands on (x, y), centred on x."""
        self._paint("rectangle", name, color, [x - width / 2, y - height, x + width / 2, y])

    def oval(
        self, name: str, color: Color, x: float, y: float, width: float, height: float
    ) -> None:
        self._paint("ellipse", name, color, [x - width / 2, y - height, x + width / 2, y])

    def _paint(self, shape: str, name: str, color: Color, coordinates: Sequence[float]) -> None:
        scaled = [_OVERSAMPLING * value for value in coordinates]
        getattr(ImageDraw.Draw(self._image), shape)(scaled, fill=color)
        getattr(ImageDraw.Draw(self._labels), shape)(scaled, fill=LABEL_IDS[name])

    def finish(self) -> tuple[Image.Image, Image.Image]:
        """The picture, with uneven light and grain, and its labelIds."""
        pixels = np.asarray(self._image.reduce(_OVERSAMPLING)) * self.rng.uniform(0.9, 1.08)
        pixels += self.rng.normal(0, 3, pixels.shape)
        labels = self._labels.resize((self.width, self.height), Image.Resampling.NEAREST)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), labels
