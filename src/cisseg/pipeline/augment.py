"""Scale, crop and flip on the device, as gathers from packed pixels."""

import torch
from torch import Tensor

from cisseg.models.segmenter import Normalization, normalize_channels

GEOMETRY_COLUMNS = 6
"""A window's first pixel, its row stride, height and width, whether to flip, and its label set."""


def augment(
    pixels: Tensor,
    geometry: Tensor,
    label_tables: Tensor,
    crop: tuple[int, int],
    normalization: Normalization,
) -> tuple[Tensor, Tensor]:
    """Normalised images (bilinear) and their labels (nearest, then through the sample's table)."""
    start, stride, height, width, flip, label_set = geometry[:, :GEOMETRY_COLUMNS, None].unbind(1)
    ys = torch.arange(crop[0], device=pixels.device)
    xs = torch.arange(crop[1], device=pixels.device)
    xs = torch.where(flip == 1, crop[1] - 1 - xs, xs)
    above, below, down, nearest_y = _neighbours(ys, height, crop[0])
    left, right, across, nearest_x = _neighbours(xs, width, crop[1])

    def gather(y: Tensor, x: Tensor) -> Tensor:
        return pixels.take((start + y * stride)[:, :, None] + x[:, None])

    corners = [gather(y, x) for y in (above, below) for x in (left, right)]

    def blend(channel: int) -> Tensor:
        top_left, top_right, bottom_left, bottom_right = (
            _byte(words, channel).float() for words in corners
        )
        top = top_left.lerp_(top_right, across[:, None])
        bottom = bottom_left.lerp_(bottom_right, across[:, None])
        return top.lerp_(bottom, down[:, :, None])

    images = normalize_channels([blend(channel) for channel in range(3)], normalization)
    classes = _byte(gather(nearest_y, nearest_x), 3)
    return images, label_tables.take(256 * label_set[:, :, None] + classes)


def _byte(words: Tensor, position: int) -> Tensor:
    """Red, green, blue or the label. By shifts, as torch 2.11 cannot compile a view as bytes."""
    return (words >> 8 * position) & 255


def _neighbours(target: Tensor, window: Tensor, crop: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The source pixels on either side of each target pixel, the second's weight, the nearest."""
    # In integers, as multiples of 1 / (2 crop), so that every device picks the same pixels.
    centre = (2 * target + 1) * window
    position = (centre - crop).clamp(min=0)
    before = position // (2 * crop)
    weight = (position % (2 * crop)) / (2 * crop)
    return before, torch.minimum(before + 1, window - 1), weight, centre // (2 * crop)
