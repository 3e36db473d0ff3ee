"""Tells whether a network's code still computes what it did."""

from typing import Any

import torch
from torch import Tensor

from cisseg.models import Segmenter
from cisseg.runtime.hardware import Hardware

_PROBED_LOGITS = 4096
_TOLERANCE = 0.01  # Of the largest logit: room for another device's rounding.


def probe_of(network: Segmenter) -> dict[str, Any]:
    """What the network makes of a fixed image, to tell later whether its code still does that."""
    assert network.scale is not None
    return {"size": list(network.scale.crop), "logits": _answer(network, network.scale.crop)}


def passes(network: Segmenter, probe: dict[str, Any]) -> bool:
    """Whether the network gives the probe's logits, up to rounding."""
    expected, found = probe["logits"], _answer(network, probe["size"])
    allowed = _TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=allowed, equal_nan=True)


@torch.no_grad()
def _answer(network: Segmenter, size: tuple[int, int]) -> Tensor:
    height, width = size
    # Smooth waves rather than random numbers, which may differ between versions of torch.
    phases = torch.arange(3 * height * width, dtype=torch.float64) * 0.37
    image = phases.sin().float().view(1, 3, height, width).to(next(network.parameters()).device)
    with Hardware(image.device, bf16=False).convolutions():
        logits = network.eval()(image)[0].flatten()
    # A prime step, so that it meets every class, row and column.
    positions = torch.arange(_PROBED_LOGITS) * 1_000_003 % len(logits)
    return logits[positions.to(logits.device)].float().cpu()
