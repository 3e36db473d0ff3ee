"""Scale, crop and flip on the device, as gathers from packed pixels."""

import torch
from torch import Tensor

from cisseg.models import normalize

GEOMETRY_COLUMNS = 6
"""A window's first pixel, its row stride, height and width, whether to flip, and its label set."""


def unpack(words: Tensor) -> Tensor:
    """Adds a last axis of red, green, blue and label."""
    return words.unsqueeze(-1).view(torch.uint8)


def augment(
    pixels: Tensor, geometry: Tensor, label_tables: Tensor, crop: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Normalised images (bilinear) and their labels (nearest, then through the row's table)."""
    start, stride, height, width, flip, label_set = geometry[:, :GEOMETRY_COLUMNS, None].unbind(1)
    ys = torch.arange(crop[0], device=pixels.device)
    xs = torch.arange(crop[1], device=pixels.device)
    above, below, down, nearest_y = _neighbours(ys, height, crop[0])
    left, right, across, nearest_x = _neighbours(
        torch.where(flip == 1, crop[1] - 1 - xs, xs), width, crop[1]
    )

    def gather(y: Tensor, x: Tensor) -> Tensor:
        return unpack(pixels.take((start + y * stride)[:, :, None] + x[:, None]))

    across = across[:, None, :, None].repeat(1, 1, 1, 4)  # A CPU does not vectorise a broadcast.

    def blend_row(y: Tensor) -> Tensor:
        return gather(y, left).float().lerp_(gather(y, right).float(), across)

    colors = blend_row(above).lerp_(blend_row(below), down[:, :, None, None])
    stored = gather(nearest_y, nearest_x)[..., 3]
    return normalize(colors), label_tables.take(256 * label_set[:, :, None] + stored)


def _neighbours(target: Tensor, window: Tensor, crop: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The source pixels on either side of each target pixel, the second's weight, the nearest."""
    # In integers, as multiples of 1 / (2 crop), so that every device picks the same pixels.
    centre = (2 * target + 1) * window
    position = (centre - crop).clamp(min=0)
    before = position // (2 * crop)
    weight = (position % (2 * crop)) / (2 * crop)
    return before, torch.minimum(before + 1, window - 1), weight, centre // (2 * crop)
