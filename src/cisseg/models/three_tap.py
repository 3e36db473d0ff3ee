"""ERFNet's 3×1 and 1×3 convolutions, with what a kernel can do in the same pass."""

from typing import Protocol

import torch.nn.functional as F
from torch import Tensor, nn


def three_tap(
    conv: nn.Conv2d, x: Tensor, rectify: bool = False, residual: Tensor | None = None
) -> Tensor:
    """The plain form. It is the reference for the kernel, and the path wherever that is not used.

    Args:
        conv: 3×1 or 1×3, with as many outputs as inputs, and padded to keep the size.
        x: Images × channels × height × width.
        rectify: Convolve ReLU(x), which may overwrite `x`. The ReLU belongs to the convolution
            after it, whose backward pass reads `x` anyway.
        residual: Add this to the result, and take the ReLU of the sum.
    """
    y = conv(F.relu(x, inplace=True) if rectify else x)
    return y if residual is None else F.relu(y + residual, inplace=True)


class ThreeTap(Protocol):
    """Any form of `three_tap`."""

    def __call__(
        self, conv: nn.Conv2d, x: Tensor, rectify: bool = False, residual: Tensor | None = None
    ) -> Tensor: ...
