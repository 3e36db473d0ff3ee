"""MiB's step on DeepLabV3 as the formulas give it, and data with ADE20K's number of classes."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.models import resnet101
from torchvision.models.segmentation.deeplabv3 import DeepLabHead

from cisseg.classes import VOID
from cisseg.data import ScenarioPlan

OLD, ALL = 141, 151
"""Outputs in the last step of 100-10, with the background."""


def many_classes(folder):
    """Two tasks on noise: 140 classes and a background, then 10 more."""
    rng, names = np.random.default_rng(0), [f"class {number}" for number in range(ALL)]
    splits = {split: {"images": split, "masks": f"{split}_masks"} for split in ("train", "val")}
    for split in splits.values():
        for kind, shape, limit in (("images", (64, 64, 3), 256), ("masks", (64, 64), ALL)):
            (folder / split[kind]).mkdir(parents=True)
            pixels = rng.integers(limit, size=shape, dtype=np.uint8)
            Image.fromarray(pixels).save(folder / split[kind] / "0.png")
    return ScenarioPlan(
        datasets=[{"name": "folder", "classes": names, "splits": splits}],
        tasks=[{"classes": names[1:OLD]}, {"classes": names[OLD:]}],
        background=names[0],
        split="overlapped",
        holdout=0,
    ).build(folder)


def deeplab(classes):
    """ResNet-101 at output stride 16."""
    resnet = resnet101(replace_stride_with_dilation=[False, False, True])
    return torch.nn.Sequential(*[*resnet.children()][:-2], DeepLabHead(2048, classes, (6, 12, 18)))


def compiled_mib_step(recipe, hardware):
    """Under torch.compile, autocast and channels-last, without data."""
    layout = {"device": hardware.device, "memory_format": torch.channels_last}
    student, teacher = deeplab(ALL).to(**layout), deeplab(OLD).to(**layout).eval()
    optimizer = torch.optim.SGD(student.parameters(), 1e-3, 0.9, weight_decay=1e-4, fused=True)
    images = torch.empty(recipe.batch_size, 3, *recipe.crop, **layout)
    labels = torch.zeros(recipe.batch_size, *recipe.crop, dtype=torch.int64, device=images.device)

    def logits(network):
        return F.interpolate(network(images), recipe.crop, mode="bilinear").float()

    @torch.compile
    @hardware.autocast()
    def loss():
        with torch.no_grad():
            q = logits(teacher).softmax(1)
        log_p = logits(student).log_softmax(1)
        any_old = log_p[:, :OLD].logsumexp(1, keepdim=True)
        for_labels = torch.cat([any_old, log_p[:, 1:]], 1)
        any_new = torch.cat([log_p[:, :1], log_p[:, OLD:]], 1).logsumexp(1, keepdim=True)
        for_teacher = torch.cat([any_new, log_p[:, 1:OLD]], 1)
        ce = F.nll_loss(for_labels, labels, ignore_index=VOID, reduction="none").mean()
        return ce - 10 * (q * for_teacher).mean()

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step
