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
    """A 2×2 transposed convolution of stride 2, as one matrix product for each row of `x`.

    Within a row of the result, each output's pixels lie together, as losses and argmax want them.
    """
    images, _, height, width = x.shape
    rows = x.transpose(1, 2).flatten(0, 1)
    matrix = weight.permute(2, 1, 3, 0).flatten(0, 2).expand(len(rows), -1, -1)
    products = torch.baddbmm(bias.repeat_interleave(2).repeat(2)[:, None], matrix, rows)
    even, odd = products.view(images, 2 * height, -1, 2, width).unbind(3)
    return torch.stack([even, odd], -1).flatten(3).transpose(1, 2)
