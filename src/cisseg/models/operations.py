"""Operations with a plain form, and a quicker one for the CPU that computes the same."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv_relu(
    x: Tensor, conv: nn.Conv2d, *between: nn.Module, skip: Tensor | None = None
) -> Tensor:
    """ReLU(between(conv(x)) + skip). In a frozen bf16 network on a CPU, that is one pass."""
    if _can_fuse(x, conv) and all(isinstance(layer, nn.Identity) for layer in between):
        # oneDNN's post-operations, which torch exposes for its own compiler.
        fused = torch.ops.mkldnn._convolution_pointwise
        layer = (conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, conv.groups)
        if skip is None:
            return fused(x, *layer, "relu", [], "")
        return fused.binary(x, skip, *layer, "add", 1.0, "relu", [], "")
    y = conv(x)
    for module in between:
        y = module(y)
    return (y if skip is None else y.add_(skip)).relu_()


def _can_fuse(x: Tensor, conv: nn.Conv2d) -> bool:
    return (
        x.is_cpu
        and x.dtype == conv.weight.dtype == torch.bfloat16
        and not (x.requires_grad or conv.weight.requires_grad or torch.compiler.is_compiling())
        and _onednn_has_bf16()
    )


@cache
def _onednn_has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def halve(x: Tensor) -> Tensor:
    """2×2 max-pooling of even sides."""
    if x.requires_grad or not x.is_cpu:
        return F.max_pool2d(x, 2)
    # The CPU's kernel records indices for a gradient, and is not vectorised over three channels.
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])


def double(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 2×2 transposed convolution of stride 2, whose gradients are quicker as a matrix product."""
    rows, _, height, width = x.shape
    tiles = F.linear(
        x.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0).flatten(0, 2), bias.repeat(4)
    )
    pixels = tiles.view(rows, height, width, 2, -1).transpose(2, 3)
    return pixels.reshape(rows, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
