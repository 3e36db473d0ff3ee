"""Any of timm's networks as an encoder of images of any size."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.errors import CissegError
from cisseg.models.scale import larger

_ANY_SIZE = ("dynamic_img_size", True), ("strict_img_size", False)
"""How timm lifts a fixed input size: for plain transformers, and for windowed ones."""


@dataclass(frozen=True)
class Layout:
    """How to build timm's network `name` so that it returns its maps number `indices`."""

    name: str
    indices: tuple[int, ...]
    options: tuple[tuple[str, bool], ...] = ()
    """Arguments of `timm.create_model`."""
    tile: int | None = None
    """The only input size that the network takes, if it has one."""
    channels: tuple[int, ...] = ()
    unused: frozenset[str] = frozenset()
    """Parameters on which no map depends."""
    tensors: tuple[str, ...] = ()
    """The names in the encoder's state dict."""

    @property
    def strides(self) -> list[int]:
        """Of each map, in pixels of the network's input."""
        return [map_strides(self.name)[index] for index in self.indices]


class TimmEncoder(nn.Module):
    """Returns the maps of `layout`.

    Unless `enlarge` is 1, images are first resized by that factor, to the nearest `multiple`.
    """

    def __init__(self, layout: Layout, enlarge: float = 1, multiple: int = 1) -> None:
        super().__init__()
        self.indices, self.tile = list(layout.indices), layout.tile
        self.enlarge = Fraction(enlarge).limit_denominator(100).as_integer_ratio()
        self.multiple = multiple
        # A plain transformer's last norm suits each of its blocks; a pyramid's suits one stage.
        self.norm = is_flat(layout.name)
        self.network = _create(layout.name, self.indices, **dict(layout.options))
        if hasattr(self.network, "prune_intermediate_layers"):
            self.network.prune_intermediate_layers(self.indices, prune_norm=not self.norm)
        _separate_activations(self.network)
        for name, parameter in self.named_parameters():
            if name in layout.unused:
                parameter.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """The maps, from the earliest to the deepest."""
        if self.enlarge != (1, 1):
            size = [self._enlarged(side) for side in images.shape[-2:]]
            images = F.interpolate(images, size, mode="bilinear")
        return self._maps(images) if self.tile is None else self._tiled_maps(images, self.tile)

    def _enlarged(self, side: int) -> int:
        # In whole numbers, so that an export computes the same size.
        numerator, denominator = self.enlarge
        unit = denominator * self.multiple
        return larger((side * numerator + unit // 2) // unit, 1) * self.multiple

    def _maps(self, images: Tensor) -> list[Tensor]:
        if not hasattr(self.network, "forward_intermediates"):
            return list(self.network(images))
        return self.network.forward_intermediates(
            images, indices=self.indices, norm=self.norm, stop_early=True, intermediates_only=True
        )

    def _tiled_maps(self, images: Tensor, tile: int) -> list[Tensor]:
        batch, _, height, width = images.shape
        rows, columns = height // tile, width // tile
        tiles = images.reshape(batch, 3, rows, tile, columns, tile).permute(0, 2, 4, 1, 3, 5)
        joined = []
        for parts in self._maps(tiles.flatten(0, 2)):
            grid = parts.unflatten(0, (batch, rows, columns)).permute(0, 3, 1, 4, 2, 5)
            joined.append(grid.flatten(4, 5).flatten(2, 3))
        return joined


def _create(name: str, indices: list[int] | None = None, **options: bool) -> Any:
    """The network without its classifier, and without a download."""
    import timm

    settings: dict[str, Any] = dict(options)
    network = timm.create_model(name, num_classes=0, **settings)
    if hasattr(network, "forward_intermediates"):
        return network
    # Older families give their maps only through a wrapper.
    return timm.create_model(name, features_only=True, out_indices=indices, **settings)


def _separate_activations(network: nn.Module) -> None:
    """timm hides some activations inside BatchNorm, and torch's SyncBatchNorm would drop them."""
    from timm.layers import BatchNormAct2d

    for name, fused in list(network.named_modules()):
        if isinstance(fused, BatchNormAct2d):
            norm = nn.BatchNorm2d(fused.num_features, fused.eps, fused.momentum, fused.affine)
            norm.load_state_dict(fused.state_dict(), strict=False)
            layers = OrderedDict(plain=norm, drop=fused.drop, act=fused.act)
            network.set_submodule(name, nn.Sequential(layers))


def renamed(weights: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """Those of a timm network's `weights` that the encoder has, under its names for them."""
    # timm's wrapper of older families turns some dots into underscores.
    given = {f"network.{name}".replace(".", "_"): value for name, value in weights.items()}
    keys = {name: name.replace(".plain.", ".").replace(".", "_") for name in layout.tensors}
    return {name: given[key] for name, key in keys.items() if key in given}


@cache
def map_strides(name: str) -> tuple[int, ...]:
    """The stride of every map that timm's network `name` can return."""
    try:
        with torch.random.fork_rng(devices=[]):
            maps = _create(name).feature_info
    except (RuntimeError, AttributeError, AssertionError) as error:
        raise CissegError(f"model.encoder: timm gives no feature maps of {name}.") from error
    return tuple(entry["reduction"] for entry in getattr(maps, "info", maps))


def is_flat(name: str) -> bool:
    """Whether all the network's maps have one size, like a plain vision transformer's."""
    return len(set(map_strides(name))) == 1


@cache
def find_layout(name: str, indices: tuple[int, ...]) -> Layout:
    """Tries the network on a small image, as timm does not say which sizes each one can take."""
    import timm

    published = timm.get_pretrained_cfg(name)
    candidates = [Layout(name, indices)]
    if published and published.fixed_input_size:
        lifted = [Layout(name, indices, options=(option,)) for option in _ANY_SIZE]
        candidates = [*lifted, *candidates, Layout(name, indices, tile=published.input_size[-1])]
    for layout in candidates:
        try:
            # Only the first call gets here, so it must not move the run's random numbers.
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                return _measured(layout)
        except (RuntimeError, TypeError, ValueError, AssertionError, IndexError) as error:
            failure = error
    raise CissegError(f"model.encoder: {name} cannot give maps {list(indices)}: {failure}")


def _measured(layout: Layout) -> Layout:
    encoder = TimmEncoder(layout).eval()
    side = layout.tile or 4 * layout.strides[-1]
    maps = encoder(torch.zeros(1, 3, side, layout.tile or side + layout.strides[-1]))
    torch.stack([feature.sum() for feature in maps]).sum().backward()
    return replace(
        layout,
        channels=tuple(feature.shape[1] for feature in maps),
        unused=frozenset(name for name, value in encoder.named_parameters() if value.grad is None),
        tensors=tuple(encoder.state_dict()),
    )
