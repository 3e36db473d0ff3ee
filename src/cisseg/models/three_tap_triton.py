"""`three_tap` as two Triton kernels, each of which passes over its tensors once.

Channels-last images are a matrix of pixels × channels, so the convolution is the sum of three
matrix products, each with the rows shifted. Importing this module needs Triton.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_CHANNELS_IN_A_TILE = 64
"""Of the result. With more, the three taps' weights and their gradients overflow the registers."""
_VALUES_IN_A_TILE = 4096


def fused_three_tap(
    conv: nn.Conv2d, x: Tensor, rectify: bool = False, residual: Tensor | None = None
) -> Tensor:
    """`three_tap` for a number of channels that is a power of two from 16 on."""
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    is_vertical = conv.kernel_size == (3, 1)
    taps = conv.weight.flatten(2).transpose(1, 2).contiguous()
    residual = None if residual is None else _channels_last(residual)
    options = is_vertical, max(conv.dilation), rectify
    return _convolve(_channels_last(x), taps, conv.bias, residual, *options)


def _channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


@torch.library.custom_op("cisseg::three_tap", mutates_args=())
def _convolve(
    x: Tensor,
    taps: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    is_vertical: bool,
    dilation: int,
    rectify: bool,
) -> Tensor:
    """`taps` is outputs × 3 × inputs."""
    y = torch.empty_like(x)
    _launch(_forward, (x, taps, bias, residual, y), is_vertical, dilation, rectify)
    return y


@torch.library.custom_op("cisseg::three_tap_backward", mutates_args=("d_taps", "d_bias"))
def _differentiate(
    x: Tensor,
    taps: Tensor,
    d_y: Tensor,
    d_taps: Tensor,
    d_bias: Tensor | None,
    is_vertical: bool,
    dilation: int,
    rectify: bool,
) -> Tensor:
    """Returns the gradient of `x`, and adds the other two to `d_taps` and `d_bias`."""
    d_x = torch.empty_like(x)
    _launch(_backward, (x, taps, d_y, d_taps, d_bias, d_x), is_vertical, dilation, rectify)
    return d_x


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, taps, bias, residual, *ctx.options = inputs
    ctx.save_for_backward(x, taps, bias, None if residual is None else output)


def _gradients(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    x, taps, bias, rectified_sum = ctx.saved_tensors
    d_residual = None
    if rectified_sum is not None:
        d_y = d_residual = d_y * (rectified_sum > 0)
    d_taps = torch.zeros_like(taps, dtype=torch.float32)
    d_bias = None if bias is None else torch.zeros_like(bias, dtype=torch.float32)
    d_x = _differentiate(x, taps, _channels_last(d_y), d_taps, d_bias, *ctx.options)
    return d_x, d_taps, d_bias, d_residual, None, None, None


_convolve.register_autograd(_gradients, setup_context=_remember)
for _operation in (_convolve, _differentiate):
    _operation.register_fake(lambda x, *_: torch.empty_like(x))


def _launch(
    kernel: Any, tensors: tuple[Any, ...], is_vertical: bool, dilation: int, rectify: bool
) -> None:
    """Each program owns some channels, and takes turns with the others over the pixels."""
    x = tensors[0]
    for tensor in (each for each in tensors if each is not None):
        assert (tensor.movedim(1, -1) if tensor.ndim == 4 else tensor).is_contiguous()
    images, channels, height, width = x.shape
    pixels = images * height * width
    rows, columns = _VALUES_IN_A_TILE // channels, min(channels, _CHANNELS_IN_A_TILE)
    # Few programs, because each loads its weights once, and adds up their gradients once.
    cores = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 2
    parts = channels // columns
    turns = min(triton.cdiv(pixels, rows), 2 * cores // parts)
    axis = (height, width) if is_vertical else (width, 1)
    kernel[parts, turns](
        *tensors, pixels, *axis, dilation, rectify, channels, rows, columns,
        num_warps=4 if channels < _CHANNELS_IN_A_TILE else 8, num_stages=2,
    )  # fmt: skip


@triton.jit(do_not_specialize=["dilation"])
def _forward(
    x, taps, bias, residual, y, pixels, length, stride, dilation,
    RECTIFY: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The convolved axis has `length` positions, which lie `stride` pixels apart."""
    inputs = tl.arange(0, CHANNELS)
    outputs = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first_tap = taps + outputs[None, :] * 3 * CHANNELS + inputs[:, None]
    w_before, w_here, w_after = _load_taps(first_tap, x, CHANNELS)

    for start in range(tl.program_id(1) * ROWS, pixels, tl.num_programs(1) * ROWS):
        rows = start + tl.arange(0, ROWS)
        before, here, after = _load_shifted(x, rows, pixels, length, stride, dilation, CHANNELS)
        total = _add_product(_rectified(before, RECTIFY), w_before, None)
        total = _add_product(_rectified(here, RECTIFY), w_here, total)
        total = _add_product(_rectified(after, RECTIFY), w_after, total)
        tile, inside = _tile(rows, outputs, CHANNELS), (rows < pixels)[:, None]
        if bias is not None:
            total += tl.load(bias + outputs)[None, :]
        if residual is not None:
            total = _rectified(total + tl.load(residual + tile, inside), True)
        tl.store(y + tile, total, inside)


@triton.jit(do_not_specialize=["dilation"])
def _backward(
    x, taps, d_y, d_taps, d_bias, d_x, pixels, length, stride, dilation,
    RECTIFY: tl.constexpr, CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The tap before a pixel carried its value to the result after it, and the reverse."""
    outputs = tl.arange(0, CHANNELS)
    inputs = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first_tap = outputs[:, None] * 3 * CHANNELS + inputs[None, :]
    w_before, w_here, w_after = _load_taps(taps + first_tap, x, CHANNELS)
    d_w_before = tl.zeros((CHANNELS, COLUMNS), tl.float32)
    d_w_here = tl.zeros((CHANNELS, COLUMNS), tl.float32)
    d_w_after = tl.zeros((CHANNELS, COLUMNS), tl.float32)
    d_b = tl.zeros((CHANNELS,), tl.float32)

    for start in range(tl.program_id(1) * ROWS, pixels, tl.num_programs(1) * ROWS):
        rows = start + tl.arange(0, ROWS)
        before, here, after = _load_shifted(d_y, rows, pixels, length, stride, dilation, CHANNELS)
        tile, inside = _tile(rows, inputs, CHANNELS), (rows < pixels)[:, None]
        seen = _rectified(tl.load(x + tile, inside, 0), RECTIFY)
        total = _add_product(after, w_before, None)
        total = _add_product(here, w_here, total)
        total = _add_product(before, w_after, total)
        if RECTIFY:
            total = tl.where(seen > 0, total, 0)
        tl.store(d_x + tile, total, inside)
        d_w_before = _add_product(after.T, seen, d_w_before)
        d_w_here = _add_product(here.T, seen, d_w_here)
        d_w_after = _add_product(before.T, seen, d_w_after)
        if d_bias is not None:
            d_b += tl.sum(here.to(tl.float32), 0)

    tl.atomic_add(d_taps + first_tap, d_w_before, sem="relaxed")
    tl.atomic_add(d_taps + first_tap + CHANNELS, d_w_here, sem="relaxed")
    tl.atomic_add(d_taps + first_tap + 2 * CHANNELS, d_w_after, sem="relaxed")
    if d_bias is not None:
        tl.atomic_add(d_bias + outputs, d_b, tl.program_id(0) == 0, sem="relaxed")


@triton.jit
def _load_taps(first_tap, x, CHANNELS: tl.constexpr):
    """In the precision of `x`, which saves autocast's copy."""
    return (
        tl.load(first_tap).to(x.dtype.element_ty),
        tl.load(first_tap + CHANNELS).to(x.dtype.element_ty),
        tl.load(first_tap + 2 * CHANNELS).to(x.dtype.element_ty),
    )


@triton.jit
def _load_shifted(images, rows, pixels, length, stride, dilation, CHANNELS: tl.constexpr):
    """The pixels before `rows`, at them, and after them; zero beyond the image's edge."""
    position, inside = rows // stride % length, rows < pixels
    channels, shift = tl.arange(0, CHANNELS), dilation * stride
    has_before, has_after = inside & (position >= dilation), inside & (position + dilation < length)
    return (
        tl.load(images + _tile(rows - shift, channels, CHANNELS), has_before[:, None], 0),
        tl.load(images + _tile(rows, channels, CHANNELS), inside[:, None], 0),
        tl.load(images + _tile(rows + shift, channels, CHANNELS), has_after[:, None], 0),
    )


@triton.jit
def _tile(rows, columns, CHANNELS: tl.constexpr):
    return rows.to(tl.int64)[:, None] * CHANNELS + columns[None, :]


@triton.jit
def _rectified(values, RECTIFY: tl.constexpr):
    # Unlike `tl.maximum`, this keeps a NaN, by which the trainer notices divergence.
    return tl.where(values < 0, tl.zeros_like(values), values) if RECTIFY else values


@triton.jit
def _add_product(left, right, total):
    return tl.dot(left, right, total, input_precision="ieee")
