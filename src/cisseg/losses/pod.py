"""Local pooled-output distillation (Douillard et al. 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def local_pod(student: Tensor, teacher: Tensor, scales: Sequence[int] = (1, 2, 4)) -> Tensor:
    """PLOP's feature distillation for each image (Douillard et al. 2021).

    It is the distance between the row and column means of squared features, in tiles.

    Args:
        student: A feature map, batch × channels × height × width.
        teacher: The teacher's map of the same layer.
        scales: For each n, the map is cut into n × n tiles.
    """
    # Means are linear, so subtracting first pools once instead of twice.
    change = student.float().square().sub_(teacher.float().square())
    return torch.linalg.vector_norm(_strips(change, scales), dim=1)


def _strips(squares: Tensor, scales: Sequence[int]) -> Tensor:
    """The rows of all tiles in one column of tiles make one strip, and likewise the columns."""
    down, across = (_band_means(size, scales, squares) for size in squares.shape[2:])
    if squares.is_contiguous():
        strips = [down @ squares, squares @ across.T]
    else:
        # Gradients in another layout than the features' would slow the layers before them.
        pixels = squares.permute(0, 2, 3, 1)
        columns = down.expand(len(pixels), -1, -1) @ pixels.flatten(2)
        rows = across.expand(*pixels.shape[:2], -1, -1) @ pixels
        strips = [
            part.permute(0, 3, 1, 2) for part in (columns.unflatten(2, pixels.shape[2:]), rows)
        ]
    return torch.cat([part.flatten(1) for part in strips], 1)


def _band_means(size: int, scales: Sequence[int], like: Tensor) -> Tensor:
    """Bands × size: a matrix that averages each band of each scale, all in one pass."""
    members = torch.eye(size, dtype=like.dtype, device=like.device)
    return torch.stack(
        [band.mean(0) for scale in scales for band in members.tensor_split(min(scale, size))]
    )
