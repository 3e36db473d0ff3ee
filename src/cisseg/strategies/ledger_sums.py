"""The sums over a task's pixels that a least-squares fit needs, and that fit."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cisseg.strategies.ledger_head import CELLS

_PATCHES_AT_ONCE = 8192
"""Products are taken in fp32 over at most this many patches, and added up in float64."""
_BANDS = 6
"""A symmetric product is taken in this many bands of rows, each only up to the diagonal."""


class TaskSums:
    """Adds up one task's patches.

    Args:
        length: Of φ.
        classes: How many the task labels.
        device: Where the sums are kept.

    Attributes:
        labelled: Σ wφφᵀ over the labelled pixels. Only its lower triangle is complete.
        unlabelled: The same over the others.
        targets: Classes × cells × features: Σ wφ over the class's pixels in that cell.
    """

    def __init__(self, length: int, classes: int, device: torch.device) -> None:
        self.labelled = torch.zeros(length, length, dtype=torch.float64, device=device)
        self.unlabelled = torch.zeros_like(self.labelled)
        self.targets = self.labelled.new_zeros(classes, CELLS**2, length)

    def add(self, features: Tensor, weights: Tensor) -> None:
        """Add patches × features, whose `weights` are patches × (classes, unlabelled) × cells."""
        parts = (each.split(_PATCHES_AT_ONCE) for each in (features, weights))
        for phi, by_cell in zip(*parts, strict=True):
            by_patch = by_cell.mean(2)
            _add_outer_products(self.labelled, phi, by_patch[:, :-1].sum(1))
            _add_outer_products(self.unlabelled, phi, by_patch[:, -1])
            self.targets += (by_cell[:, :-1].flatten(1).T @ phi).view_as(self.targets)


def _add_outer_products(total: Tensor, features: Tensor, weights: Tensor) -> None:
    present = weights.nonzero()[:, 0]
    rows = features[present].mul_(weights[present, None].sqrt())
    band = -(-len(total) // _BANDS)
    for start in range(0, len(total), band):
        end = start + band
        total[start:end, :end] += rows[:, start:end].T @ rows[:, :end]


def cell_shares(kinds: Tensor, count: int, grid: tuple[int, int]) -> Tensor:
    """Patches × `count` × cells: the share of each cell that each kind of pixel covers.

    `kinds` is images × height × width; a pixel of kind `count` is of none. `grid` is the rows and
    columns of patches.
    """
    rows, columns = (CELLS * side for side in grid)
    if rows > kinds.shape[1] or columns > kinds.shape[2]:  # No cell may be without a pixel.
        size = max(rows, kinds.shape[1]), max(columns, kinds.shape[2])
        kinds = F.interpolate(kinds[:, None].float(), size, mode="nearest-exact")[:, 0].long()
    down = _cell_of_pixel(kinds.shape[1], rows, kinds.device)
    across = _cell_of_pixel(kinds.shape[2], columns, kinds.device)
    places = (down[:, None] * columns + across) * (count + 1) + kinds

    counts = torch.zeros(len(kinds), rows * columns * (count + 1), device=kinds.device)
    counts.scatter_add_(1, places.flatten(1), counts.new_ones(()).expand(places.flatten(1).shape))
    counts = counts.view(len(kinds), grid[0], CELLS, grid[1], CELLS, count + 1)
    shares = counts[..., :-1] / counts.sum(-1, keepdim=True)
    return shares.permute(0, 1, 3, 5, 2, 4).reshape(-1, count, CELLS**2)


def _cell_of_pixel(pixels: int, cells: int, device: torch.device) -> Tensor:
    """By the pixel's centre, in whole numbers."""
    return (2 * torch.arange(pixels, device=device) + 1) * cells // (2 * pixels)


def packed(symmetric: Tensor) -> Tensor:
    """Its lower triangle in fp32, which is all that need be kept."""
    return symmetric[_lower(len(symmetric), symmetric.device)].float()


def solve(triangle: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """(A + λI)⁻¹ b for each b in `targets`, in float64.

    `triangle` is the packed A, and λ is `ridge` times the mean of its diagonal.
    """
    length = targets.shape[-1]
    # On the CPU, where it takes a moment, so that every device gets the same solver.
    matrix = torch.zeros(length, length, dtype=torch.float64)
    matrix.masked_scatter_(_lower(length, matrix.device), triangle.cpu().double())
    diagonal = matrix.diagonal()
    diagonal += ridge * diagonal.mean().clamp(min=1e-30)  # Masks may be void throughout.
    factor = torch.linalg.cholesky(matrix + matrix.tril(-1).T)
    solution = torch.cholesky_solve(targets.cpu().double().flatten(0, 1).T, factor)
    return solution.T.reshape(targets.shape).to(targets.device)


def _lower(length: int, device: torch.device) -> Tensor:
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()
