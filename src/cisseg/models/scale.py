"""The scale at which a network sees whole images."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class TrainedScale(NamedTuple):
    """The recipe's crop and range of zoom, which fix how large objects looked in training."""

    crop: tuple[int, int]
    zoom: tuple[float, float]

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """Of the sizes at which training would have shown such an image, the nearest to its own."""
        crops = min(height / self.crop[0], width / self.crop[1])
        smallest, largest = (zoom / crops for zoom in self.zoom)
        factor = min(max(1, smallest), largest)
        return round(height * factor), round(width * factor)


def resize_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear and antialiased, as Pillow resizes."""
    if images.shape[-2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def resize_labels(labels: Tensor, size: tuple[int, int]) -> Tensor:
    """Each pixel takes the label that is nearest to its centre."""
    if labels.shape[-2:] == size:
        return labels
    return F.interpolate(labels[:, None].float(), size, mode="nearest-exact")[:, 0].to(labels.dtype)
