"""Runs the three-tap kernels in a process of their own, as Triton's mode is set at its import.

TRITON_INTERPRET=1 python three_tap_cases.py compare WIDTH
python three_tap_cases.py launch WIDTH ...
"""

import itertools
import sys

import torch
import torch.nn.functional as F
from torch import nn

from cisseg.models.three_tap_triton import fused_three_tap

DILATIONS = (1, 2, 4, 8, 16)
# Rectify, bias, residual: the four that a block and its folded copy use.
FORMS = [(False, True, False), (True, False, False), (True, True, False), (True, True, True)]
# Odd, with batch 1; several images; shorter than most dilations.
SHAPES = [(1, 19, 21), (3, 17, 6), (2, 1, 3)]
PRECISIONS = {torch.float32: 1e-5, torch.float16: 2e-3}  # NumPy, which interprets, has no bf16.


def literal(x, weight, bias, residual, axis, dilation, rectify):
    """Three shifted products, without torch's convolution."""
    x = x.relu() if rectify else x
    padding = (0, 0, dilation, dilation) if axis == 2 else (dilation, dilation)
    shifted = [F.pad(x, padding).narrow(axis, tap * dilation, x.shape[axis]) for tap in range(3)]
    y = torch.einsum("oit,tbihw->bohw", weight.flatten(2), torch.stack(shifted))
    y = y if bias is None else y + bias[:, None, None]
    return y if residual is None else (y + residual).relu()


def errors(width, axis, dilation, form, shape, dtype, device="cpu"):
    """Of the result and of each gradient, relative to the largest true value."""
    rectify, has_bias, has_residual = form
    size, spread = ((3, 1), (dilation, 1)) if axis == 2 else ((1, 3), (1, dilation))
    conv = nn.Conv2d(width, width, size, padding="same", dilation=spread, bias=has_bias)
    conv.to(dtype).float().to(device, memory_format=torch.channels_last)
    x, residual, d_y = torch.randn(3, shape[0], width, *shape[1:]).to(device, dtype).unbind()
    given = [x, conv.weight, conv.bias, residual if has_residual else None]
    given = [t if t is None else t.requires_grad_() for t in given]
    exact = [t if t is None else t.detach().double().requires_grad_() for t in given]

    def results(y, inputs):
        return [y, *torch.autograd.grad(y, [t for t in inputs if t is not None], d_y.to(y.dtype))]

    found = results(fused_three_tap(conv, x, rectify, given[3]), given)
    expected = results(literal(*exact, axis, dilation, rectify), exact)
    return [
        ((a - b).abs().max() / b.abs().max()).item() for a, b in zip(found, expected, strict=True)
    ]


def cases():
    """Every axis, dilation and form, while shapes and precisions take turns."""
    shapes = itertools.cycle(SHAPES)
    precisions = itertools.cycle([*PRECISIONS, *PRECISIONS, torch.float32])
    for axis, dilation, form in itertools.product((2, 3), DILATIONS, FORMS):
        yield axis, dilation, form, next(shapes), next(precisions)


def compare(width):
    for case in cases():
        found = errors(width, *case)
        print("ok" if all(e < PRECISIONS[case[-1]] for e in found) else f"WRONG {case} {found}")


def launch(width):
    """Forward and backward on a CUDA device, which makes Triton compile them."""
    conv = nn.Conv2d(width, width, (3, 1), padding="same").cuda()
    x = torch.empty(2, width, 16, 16, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    fused_three_tap(conv, x, rectify=True, residual=x).backward(x)


if __name__ == "__main__":
    torch.manual_seed(0)
    for width in sys.argv[2:]:
        {"compare": compare, "launch": launch}[sys.argv[1]](int(width))
