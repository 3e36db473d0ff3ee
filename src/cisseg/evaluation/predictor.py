"""Whole images through a frozen network, into confusion matrices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cisseg.data import Images, Scenario, Task
from cisseg.data.index import in_parallel
from cisseg.metrics import class_iou, mean_score, miou
from cisseg.models import BACKGROUND, Segmenter, normalize
from cisseg.pipeline.augment import unpack
from cisseg.runtime import distributed
from cisseg.runtime.hardware import Hardware

# Pixels in a batch: enough to fill a GPU, few enough to stay in a CPU's cache.
_BATCH_PIXELS = {"cuda": 1 << 22, "cpu": 1 << 18}


def inference_copy(model: Segmenter, hardware: Hardware) -> Segmenter:
    frozen = model.frozen_copy().to(hardware.device)
    if hardware.bf16:
        for module in frozen.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and not list(module.children()):
                module.bfloat16()  # Once, rather than by autocast in every pass.
    return frozen


def uploaded(
    images: Images, batches: Sequence[Sequence[int]], hardware: Hardware
) -> Iterator[Tensor]:
    """Each batch as rows × height × width × (red, green, blue, stored label) on the device."""
    for words in in_parallel(lambda batch: np.stack([images.packed(i) for i in batch]), batches):
        yield unpack(torch.from_numpy(words).to(hardware.device))


class Predictor:
    """Evaluation and `cisseg predict` share this, so that they agree to the pixel."""

    def __init__(self, model: Segmenter, hardware: Hardware) -> None:
        self.model, self.hardware = inference_copy(model, hardware), hardware
        self.learned = sorted(set(model.classes) - {BACKGROUND})

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.model(normalize(pixels))[0]

    def choose(self, logits: Tensor, groups: Sequence[Sequence[int]]) -> list[Tensor]:
        """For each group of classes, each pixel's likeliest one. The lower class wins a tie."""
        planes = logits.transpose(0, 1)
        planes = planes if planes.stride(-1) == 1 else planes.contiguous()
        return [_argmax(planes, self.model.classes, group) for group in groups]

    def predict(self, pixels: Tensor) -> Tensor:
        return self.choose(self.logits(pixels), [self.learned])[0]

    def count(self, images: Images, groups: Sequence[Sequence[int]]) -> NDArray[np.int64]:
        """Groups × stored label × prediction. Each image counts once, over all processes."""
        width = self.learned[-1] + 1
        counts = torch.zeros(
            len(groups), 256 * width, dtype=torch.int64, device=self.hardware.device
        )
        # Sharing out whole batches keeps each image's arithmetic the same for any process count.
        batches = self._batches(images)[distributed.rank() :: distributed.count()]
        for pixels in uploaded(images, batches, self.hardware):
            truth = pixels[..., 3].int() * width
            for cells, chosen in zip(counts, self.choose(self.logits(pixels), groups), strict=True):
                cells += torch.bincount((truth + chosen).flatten(), minlength=len(cells))
        return distributed.all_reduce(counts).view(len(groups), 256, width).cpu().numpy()

    def _batches(self, images: Images) -> list[list[int]]:
        by_size = defaultdict(list)
        for index, (height, width) in enumerate(images.sizes.tolist()):
            by_size[height, width].append(index)
        batches = []
        for (height, width), indices in by_size.items():
            rows = max(1, _BATCH_PIXELS[self.hardware.device.type] // (height * width))
            batches += [indices[start : start + rows] for start in range(0, len(indices), rows)]
        return batches


def _argmax(planes: Tensor, outputs: list[int], group: Sequence[int]) -> Tensor:
    # Plane by plane, because torch's argmax over a short axis is not vectorised on the CPU.
    best = planes[outputs.index(group[0])].clone()
    # Comparisons are vectorised only into their inputs' type. bf16 holds every byte exactly.
    chosen, better = torch.full_like(best, group[0]), torch.empty_like(best)
    for index in group[1:]:
        plane = planes[outputs.index(index)]
        # Classes ascend, so the maximum keeps the last one that was strictly better.
        torch.maximum(chosen, torch.gt(plane, best, out=better).mul_(index), out=chosen)
        torch.maximum(best, plane, out=best)
    return chosen.to(torch.uint8)


def score(predictor: Predictor, scenario: Scenario, domains: dict[str, Images]) -> dict[str, Any]:
    """By domain: the matrix over all learned classes, and one for each learned subset."""
    subsets = {
        name: classes
        for name, classes in scenario.subsets.items()
        if len(classes) > 1 and set(classes) <= set(predictor.learned)
    }
    groups = [predictor.learned, *subsets.values()]
    matrices = {}
    for domain, images in domains.items():
        whole, *parts = (
            counts[np.ix_(group, group)].tolist()
            for counts, group in zip(predictor.count(images, groups), groups, strict=True)
        )
        matrices[domain] = {"all": whole, "subsets": dict(zip(subsets, parts, strict=True))}
    return matrices


def stopping_score(predictor: Predictor, task: Task) -> float:
    """mIoU on the task's hold-out, from the task's own labels."""
    own = list(task.classes)
    if len(own) > 1:
        return miou(predictor.count(task.holdout, [own])[0][np.ix_(own, own)]) or 0
    # Alone, a class is always chosen. It must win against the old ones, and lose elsewhere.
    counts = predictor.count(task.holdout, [predictor.learned])[0]
    hits, labelled, claimed = counts[own[0], own[0]], counts[own[0]].sum(), counts[:, own[0]].sum()
    return mean_score(class_iou([[hits, labelled - hits], [claimed - hits, 0]])[:1]) or 0
