"""The scale at which a network sees whole images."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

# `max` and `min` that also take the symbolic sizes of an export.
larger = cast(Callable[[int, int], int], torch.sym_max)
_smaller = cast(Callable[[int, int], int], torch.sym_min)


class TrainedScale(NamedTuple):
    """The recipe's crop and range of zoom, which fix how large objects looked in training."""

    crop: tuple[int, int]
    zoom: tuple[float, float]

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """Of the sizes at which training would have shown such an image, the nearest to its own."""
        smallest, largest = (self._size_at(zoom, height, width) for zoom in self.zoom)
        return (
            _smaller(larger(height, smallest[0]), largest[0]),
            _smaller(larger(width, smallest[1]), largest[1]),
        )

    def _size_at(self, zoom: float, height: int, width: int) -> tuple[int, int]:
        """The smallest size of the image's shape that covers `zoom` times the crop."""
        # In whole numbers and without branches, so that an export computes the same size.
        times, over = Fraction(zoom).limit_denominator(1000).as_integer_ratio()
        rows, columns = (side * times for side in self.crop)
        return (
            larger(nearest_whole(rows, over), nearest_whole(columns * height, over * width)),
            larger(nearest_whole(columns, over), nearest_whole(rows * width, over * height)),
        )


def nearest_whole(numerator: int, denominator: int) -> int:
    """`round(numerator / denominator)`, also for the symbolic sizes of an export."""
    is_odd = numerator // denominator % 2  # A tie goes to the even number.
    return (2 * numerator + denominator - 1 + is_odd) // (2 * denominator)


def has_size(maps: Tensor, size: Sequence[int]) -> bool:
    """Whether a resize can be skipped. Never in an export, which must hold for every size."""
    return not torch.compiler.is_exporting() and tuple(maps.shape[-2:]) == tuple(size)


def resize_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear and antialiased, as Pillow resizes."""
    if has_size(images, size):
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def resize_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Each pixel takes the label that is nearest to its centre."""
    if labels.shape[-2:] == size:
        return labels
    return F.interpolate(labels[:, None].float(), size, mode="nearest-exact")[:, 0].to(labels.dtype)
