"""A convolution whose weight gradient a CPU sums over strips of the image.

On an image that outgrows a core's cache, oneDNN's gradient can take more than twice as long as the
convolution itself. On strips it takes about a third longer.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_STRIP_BYTES = 1 << 18
# Strips that overlap must be copied, which pays only for larger images.
_SMALLEST_IMAGE_BYTES, _SMALLEST_IMAGE_BYTES_WITH_OVERLAP = 1 << 20, 5 << 19

Pair = tuple[int, int]


class StripConv(nn.Conv2d):
    """Keeps the image's size and its number of channels."""

    def __init__(
        self, width: int, kernel: Pair, dilation: Pair = (1, 1), bias: bool = True
    ) -> None:
        padding = (kernel[0] // 2 * dilation[0], kernel[1] // 2 * dilation[1])
        super().__init__(width, width, kernel, 1, padding, dilation, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        eager = input.is_cpu and not torch.compiler.is_compiling()
        overlap = int(self.padding[0])
        rows = _strip_rows(input, overlap) if eager and self.weight.requires_grad else None
        if rows is None:
            return super().forward(input)
        if overlap:
            settings = (self.padding, self.dilation, rows)
            return _Overlapping.apply(input, self.weight, self.bias, *settings)
        return _with_rows(super().forward(_with_rows(input, rows)), input.shape[2])


def _strip_rows(x: Tensor, overlap: int) -> int | None:
    """The tallest equal strips that fit the cache, or None where strips gain nothing."""
    height, size = x.shape[2], math.prod(x.shape[1:]) * x.element_size()
    if size < (_SMALLEST_IMAGE_BYTES_WITH_OVERLAP if overlap else _SMALLEST_IMAGE_BYTES):
        return None
    shortest = max(1, 2 * overlap)
    tallest = max(4 * overlap, 1, _STRIP_BYTES * height // size)
    return next((rows for rows in range(tallest, shortest - 1, -1) if height % rows == 0), None)


def _with_rows(x: Tensor, rows: int) -> Tensor:
    """The same rows of pixels as a batch of another height. Channels-last, that is a view."""
    return x.permute(0, 2, 3, 1).reshape(-1, rows, x.shape[3], x.shape[1]).permute(0, 3, 1, 2)


def _overlapping_strips(x: Tensor, rows: int, overlap: int) -> Tensor:
    """Each strip with `overlap` more rows above and below, which are zeros beyond the image."""
    images, channels, height, width = x.shape
    lines = x.permute(0, 2, 3, 1).reshape(images * height, -1)
    wanted = torch.arange(0, len(lines), rows)[:, None] + torch.arange(-overlap, rows + overlap)
    copied = lines.index_select(0, wanted.flatten() % len(lines)).view(images, -1, width, channels)
    copied[:, :overlap] = copied[:, -overlap:] = 0
    return _with_rows(copied.permute(0, 3, 1, 2), rows + 2 * overlap)


class _Overlapping(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair, dilation: Pair, rows: int
    ) -> Tensor:
        return F.conv2d(x, weight, bias, 1, padding, dilation)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, _, ctx.padding, ctx.dilation, ctx.rows = inputs
        ctx.save_for_backward(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # The casts repeat autocast's, which the gradient's type reveals.
        x, weight = (saved.to(grad.dtype) for saved in ctx.saved_tensors)

        def gradients(grad: Tensor, x: Tensor, padding: Pair, *wanted: bool) -> tuple[Tensor, ...]:
            layer = (weight, [len(weight)], (1, 1), padding, ctx.dilation, False, (0, 0), 1)
            return torch.ops.aten.convolution_backward.default(grad, x, *layer, wanted)

        of_x, of_weight, of_bias = ctx.needs_input_grad[:3]
        whole = gradients(grad, x, ctx.padding, of_x, False, False)
        strips = _with_rows(grad, ctx.rows), _overlapping_strips(x, ctx.rows, ctx.padding[0])
        summed = gradients(*strips, (0, ctx.padding[1]), False, of_weight, of_bias)
        return whole[0], summed[1], summed[2] if of_bias else None, None, None, None
