"""Ledger's classifier: fixed random features of each patch, and one matrix that is solved for."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models.segmenter import Encoded, feature_maps

CELLS = 2
"""A patch is scored in this many rows and columns of cells, so masks are finer than patches."""

CONSTANT = 5.0
"""Larger than the other features, so that the ridge hardly holds the bias back."""


class PatchFeatures(nn.Module):
    """Maps an encoder's output to φ = [x, 2 ReLU(Wx + b), 5] for each patch.

    Nothing in it depends on the data, for then it would depend on which task came first.

    Args:
        channels: Of all the encoder's maps together.
        width: The length of b. An x that is longer is projected to this length.
        generator: Draws W, b and the projection.
    """

    projection: Tensor | None
    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        projection = None
        if channels > width:
            projection = torch.randn(width, channels, generator=generator) / channels**0.5
        kept = min(channels, width)
        self.length = kept + width + 1
        self.register_buffer("projection", projection)
        self.register_buffer("weight", torch.randn(width, kept, generator=generator) / kept**0.5)
        self.register_buffer("bias", -torch.rand(width, generator=generator))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Images × rows × columns × features, on the grid of the first map."""
        grid = list(maps[0].shape[-2:])
        resized = [F.interpolate(later.float(), grid, mode="bilinear") for later in maps[1:]]
        patches = [each.permute(0, 2, 3, 1) for each in (maps[0].float(), *resized)]
        x = torch.cat([F.layer_norm(each, each.shape[-1:]) for each in patches], -1)
        if self.projection is not None:
            x = F.linear(x, self.projection)
        random = 2 * F.linear(x, self.weight, self.bias).relu()
        return torch.cat([x, random, torch.full_like(x[..., :1], CONSTANT)], -1)


class LedgerHead(nn.Module):
    """An adapter that puts Ledger's scores in the place of a decoder's logits.

    Args:
        features: Gives φ.
        weight: Outputs × cells × features: the least-squares solution.
        gains: A factor on each output's score.
        has_background: Whether output 0 is a background, which gets what the others leave.
    """

    weight: Tensor
    gains: Tensor

    def __init__(
        self, features: PatchFeatures, weight: Tensor, gains: Tensor, has_background: bool
    ) -> None:
        super().__init__()
        self.features, self.has_background = features, has_background
        self.register_buffer("weight", weight.float())
        self.register_buffer("gains", gains.float())

    def forward(self, encoded: Encoded, logits: Encoded) -> Tensor:
        """Images × outputs × rows × columns of cells. The decoder's `logits` are not used."""
        # In fp32, as the sums were taken: the solution's large terms cancel.
        with torch.autocast(self.weight.device.type, enabled=False):
            scores = F.linear(self.features(feature_maps(encoded)), self.weight.flatten(0, 1))
        shares = F.pixel_shuffle(scores.permute(0, 3, 1, 2), CELLS)
        raised = shares * self.gains[:, None, None]
        if not self.has_background:
            return raised
        rest = 1 - shares[:, 1:].relu().sum(1, keepdim=True)
        return torch.cat([rest, raised[:, 1:]], 1)
