"""Carries weights over into a module that has more outputs."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn


def leading_corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """Where a tensor of `shape` lies inside its grown successor."""
    return tuple(slice(size) for size in shape)


def inherit_weights(grown: nn.Module, old_weights: Mapping[str, Tensor]) -> None:
    """Copy each old tensor into the leading corner of its namesake. The rest stays as it is."""
    weights = grown.state_dict()
    for name, old in old_weights.items():
        weights[name][leading_corner(old.shape)].copy_(old)
