"""Whole images through a frozen network, into masks and counts."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cisseg.data import Images
from cisseg.data.decode import MAX_PIXELS
from cisseg.errors import CissegError
from cisseg.models import BACKGROUND, Segmenter
from cisseg.pipeline.upload import batches_by_size, whole_images
from cisseg.runtime import distributed
from cisseg.runtime.hardware import Hardware


def inference_copy(network: Segmenter, hardware: Hardware) -> Segmenter:
    """A frozen copy on the device, to be run under the hardware's autocast."""
    frozen = network.frozen_copy().to(hardware.device)
    if hardware.bf16:
        for layer in [*frozen.encoder.modules(), *frozen.decoders.modules()]:
            is_cast = isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
            if is_cast and not list(layer.children()):
                layer.bfloat16()  # Once, rather than by autocast in every pass.
    return frozen


class Predictor:
    """Evaluation and `cisseg predict` share this, so that they agree to the pixel."""

    def __init__(self, network: Segmenter, hardware: Hardware) -> None:
        self.network, self.hardware = inference_copy(network, hardware), hardware
        self.learned = sorted(set(network.classes) - {BACKGROUND})

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        """For images × height × width × RGB on the device."""
        height, width = pixels.shape[1:3]
        if np.prod(self.network.size_for(height, width)) > MAX_PIXELS:
            raise CissegError(
                f"At the scale of training, an image of {width}×{height} would have more than "
                f"{MAX_PIXELS:,} pixels. Cut it into pieces that are nearer to train.crop's shape."
            )
        with self.hardware.autocast(), self.hardware.convolutions():
            return self.network.segment(pixels)

    def choose(self, logits: Tensor, groups: Sequence[Sequence[int]]) -> list[Tensor]:
        """For each group of classes, each pixel's likeliest one. The lower class wins a tie."""
        outputs = self.network.classes
        if logits.is_cuda:
            return [_argmax(logits, outputs, group) for group in groups]
        planes = logits.transpose(0, 1)
        planes = planes if planes.stride(-1) == 1 else planes.contiguous()
        return [_argmax_by_plane(planes, outputs, group) for group in groups]

    def predict(self, pixels: Tensor) -> Tensor:
        """Each pixel's class, among all that were learned."""
        return self.choose(self.logits(pixels), [self.learned])[0]

    def count(self, images: Images, groups: Sequence[Sequence[int]]) -> NDArray[np.int64]:
        """Groups × true class × prediction. Each image counts once, over all processes."""
        device, width = self.hardware.device, self.learned[-1] + 1
        counts = torch.zeros(len(groups), 256 * width, dtype=torch.int64, device=device)
        # Sharing out whole batches keeps each image's arithmetic the same for any process count.
        batches = distributed.own_share(batches_by_size(images, device, self.network.size_for))
        for pixels in whole_images(images, batches, device):
            truth = pixels[..., 3].int() * width
            for cells, chosen in zip(counts, self.choose(self.logits(pixels), groups), strict=True):
                cells += torch.bincount((truth + chosen).flatten(), minlength=len(cells))
        return distributed.all_reduce(counts).view(len(groups), 256, width).cpu().numpy()


def _argmax(logits: Tensor, outputs: list[int], group: Sequence[int]) -> Tensor:
    if list(group) != outputs:
        logits = logits[:, [outputs.index(index) for index in group]]
    return torch.tensor(group, dtype=torch.uint8, device=logits.device)[logits.argmax(1)]


def _argmax_by_plane(planes: Tensor, outputs: list[int], group: Sequence[int]) -> Tensor:
    # torch's argmax over a short axis is not vectorised on the CPU.
    best = planes[outputs.index(group[0])].clone()
    # Comparisons are vectorised only into their inputs' type. bf16 holds every byte exactly.
    chosen, better = torch.full_like(best, group[0]), torch.empty_like(best)
    for index in group[1:]:
        plane = planes[outputs.index(index)]
        # Classes ascend, so the maximum keeps the last one that was strictly better.
        torch.maximum(chosen, torch.gt(plane, best, out=better).mul_(index), out=chosen)
        torch.maximum(best, plane, out=best)
    return chosen.to(torch.uint8)
