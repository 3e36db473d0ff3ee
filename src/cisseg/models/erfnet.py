"""ERFNet (Romera et al. 2018).

A convolution that feeds BatchNorm has no bias here: BatchNorm cancels it, and it costs a pass over
the activations. Layer names follow the published ImageNet encoder.
"""

from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cisseg.errors import CissegError
from cisseg.models.model import Model
from cisseg.models.three_tap import ThreeTap, three_tap

_EPS = 1e-3
_CONV_BEFORE = {"bn": "conv", "bn1": "conv1x3_1", "bn2": "conv1x3_2"}


class Down(nn.Module):
    """The downsampler: a strided convolution beside a max-pool, concatenated."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs - inputs, 3, stride=2, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(outputs, _EPS)

    def forward(self, x: Tensor) -> Tensor:
        convolved = self.conv(x)
        pooled = F.max_pool2d(x, 2).to(convolved.dtype)
        return F.relu(self.bn(torch.cat([convolved, pooled], 1)), inplace=True)


class Block(nn.Module):
    """The factorised residual block, 'non-bottleneck-1D'."""

    def __init__(self, width: int, dropout: float = 0, dilation: int = 1) -> None:
        super().__init__()
        self.conv3x1_1 = nn.Conv2d(width, width, (3, 1), padding=(1, 0))
        self.conv1x3_1 = nn.Conv2d(width, width, (1, 3), padding=(0, 1), bias=False)
        self.bn1: nn.Module = nn.BatchNorm2d(width, _EPS)
        self.conv3x1_2 = nn.Conv2d(
            width, width, (3, 1), padding=(dilation, 0), dilation=(dilation, 1)
        )
        self.conv1x3_2 = nn.Conv2d(
            width, width, (1, 3), padding=(0, dilation), dilation=(1, dilation), bias=False
        )
        self.bn2: nn.Module = nn.BatchNorm2d(width, _EPS)
        self.dropout: nn.Module = nn.Dropout2d(dropout, inplace=True)
        self.is_folded = False
        self.convolve: ThreeTap = three_tap
        """A compiled step may put a kernel here while it runs."""

    def forward(self, x: Tensor) -> Tensor:
        y = self.convolve(self.conv3x1_1, x)
        y = self.bn1(self.convolve(self.conv1x3_1, y, rectify=True))
        y = self.convolve(self.conv3x1_2, y, rectify=True)
        if self.is_folded:
            return self.convolve(self.conv1x3_2, y, rectify=True, residual=x)
        y = self.bn2(self.convolve(self.conv1x3_2, y, rectify=True))
        return F.relu(self.dropout(y) + x, inplace=True)

    def fold_norms(self) -> None:
        """Merges each BatchNorm into its convolution, for a copy that no longer trains."""
        self.is_folded = True
        self.conv1x3_1, self.bn1 = fuse_conv_bn_eval(self.conv1x3_1, self.bn1), nn.Identity()  # type: ignore[arg-type]
        self.conv1x3_2, self.bn2 = fuse_conv_bn_eval(self.conv1x3_2, self.bn2), nn.Identity()  # type: ignore[arg-type]


class Up(nn.Module):
    """The upsampler: a transposed convolution that doubles the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, output_padding=1, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, _EPS)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(self.conv(x)), inplace=True)

    def fold_norms(self) -> None:
        """Merges the BatchNorm into the convolution, for a copy that no longer trains."""
        self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn, transpose=True), nn.Identity()  # type: ignore[arg-type]


class Classifier(nn.ConvTranspose2d):
    """The last layer, which doubles the resolution once more."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__(inputs, classes, 2, stride=2)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        # With cuDNN, padding the classes and adding the bias would each be a pass over the logits.
        return self.as_product(input) if input.is_cuda else super().forward(input)

    def as_product(self, x: Tensor) -> Tensor:
        """The same logits from one matrix product: each pixel of `x` gives its own 2×2 of them."""
        assert self.bias is not None
        images, _, height, width = x.shape
        weight = self.weight.permute(2, 3, 1, 0).flatten(0, 2)
        squares = F.linear(x.permute(0, 2, 3, 1), weight, self.bias.repeat(4))
        rows = squares.unflatten(3, (2, -1)).transpose(2, 3)
        return rows.reshape(images, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """The 16 layers that reduce an image to an eighth of its size."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.initial_block = Down(3, 16)
        self.layers = nn.ModuleList(
            [
                Down(16, 64),
                *(Block(64, dropout / 10) for _ in range(5)),
                Down(64, 128),
                *(Block(128, dropout, dilation) for dilation in (2, 4, 8, 16) * 2),
            ]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """The last feature map at each of the three resolutions."""
        x = self.initial_block(images)
        features = []
        for layer in self.layers:
            if isinstance(layer, Down):
                features.append(x)
            x = layer(x)
        return [*features, x]


class Decoder(nn.Module):
    """The 7 layers that enlarge the encoder's last map to logits at the image's size."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Up(128, 64), Block(64), Block(64), Up(64, 16), Block(16), Block(16)
        )
        self.classifier = Classifier(16, classes)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """The classifier's input, and the logits."""
        hidden = self.layers(features[-1])
        return [hidden, self.classifier(hidden)]


class ERFNet(Model):
    """The small real-time network (Romera et al. 2018) of Kalb et al.'s experiments."""

    stride: ClassVar[int] = 8
    imagenet_url: ClassVar[str] = (
        "https://raw.githubusercontent.com/Eromera/erfnet_pytorch/"
        "d4a46faf9e465286c89ebd9c44bc929b2d213fb3/trained_models/erfnet_encoder_pretrained.pth.tar"
    )

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """Channel dropout in the 128-channel blocks; the encoder's 64-channel ones get a tenth."""
    zero_init: bool = False
    """Start each residual block as the identity. A short run from scratch then learns faster."""

    def encoder(self) -> nn.Module:
        return self._initialized(Encoder(self.dropout))

    def decoder(self, classes: int) -> nn.Module:
        return self._initialized(Decoder(classes))

    def _initialized(self, network: nn.Module) -> nn.Module:
        for name, weight in network.named_parameters():
            if self.zero_init and name.endswith("bn2.weight"):
                nn.init.zeros_(weight)
        return network

    def adapt_pretrained(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        weights = {name.rpartition("encoder.")[2]: value for name, value in weights.items()}
        for mean in [name for name in weights if name.endswith(".running_mean")]:
            layer, norm, _ = mean.rsplit(".", 2)
            if norm not in _CONV_BEFORE:
                continue
            name = f"{layer}.{_CONV_BEFORE[norm]}.bias"
            if name not in weights:
                raise CissegError(f"{self.pretrained} is not ERFNet's encoder: it lacks {name}.")
            # Moving a bias into the running mean leaves the function as it was.
            bias = weights.pop(name)
            weights[mean] = weights[mean] - F.pad(bias, (0, len(weights[mean]) - len(bias)))
        return weights
