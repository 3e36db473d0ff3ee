"""Local pooled-output distillation (Douillard et al. 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def local_pod(student: Tensor, teacher: Tensor, scales: Sequence[int] = (1, 2, 4)) -> Tensor:
    """Per image, the distance between the row and column means of squared features, in tiles."""
    difference = student.float().square() - teacher.float().square()
    strips = []
    for scale in scales:
        # The rows of all tiles in one column of tiles make one strip, and likewise the columns.
        for axis in (2, 3):
            bands = difference.tensor_split(min(scale, difference.shape[axis]), axis)
            strips += [band.mean(axis).flatten(1) for band in bands]
    return torch.linalg.vector_norm(torch.cat(strips, 1), dim=1)
