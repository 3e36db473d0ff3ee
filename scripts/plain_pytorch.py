"""The benchmark's baselines: the textbook ERFNet and CIL, as one would first write them.

It shares no code with cisseg, so the tests also use its network as an oracle.
"""

import math
import os
import random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Down(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs - inputs, 3, 2, 1)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x):
        return F.relu(self.bn(torch.cat([self.conv(x), F.max_pool2d(x, 2)], 1)))


class Block(nn.Module):
    def __init__(self, c, p, d):
        super().__init__()
        for number, dilation in ((1, 1), (2, d)):
            tall = nn.Conv2d(c, c, (3, 1), 1, (dilation, 0), (dilation, 1))
            wide = nn.Conv2d(c, c, (1, 3), 1, (0, dilation), (1, dilation))
            self.add_module(f"conv3x1_{number}", tall)
            self.add_module(f"conv1x3_{number}", wide)
            self.add_module(f"bn{number}", nn.BatchNorm2d(c, eps=1e-3))
        self.p = p

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1x3_1(F.relu(self.conv3x1_1(x)))))
        y = self.bn2(self.conv1x3_2(F.relu(self.conv3x1_2(y))))
        return F.relu(x + F.dropout2d(y, self.p, self.training))


class Up(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x):
        return F.relu(self.bn(self.conv(x)))


class ERFNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        middle = [Block(64, 0.03, 1) for _ in range(5)]
        deep = [Block(128, 0.3, d) for d in (2, 4, 8, 16, 2, 4, 8, 16)]
        self.encoder = nn.Sequential()
        self.encoder.add_module("initial_block", Down(3, 16))
        self.encoder.add_module(
            "layers", nn.Sequential(Down(16, 64), *middle, Down(64, 128), *deep)
        )
        self.layers = nn.Sequential(
            Up(128, 64),
            Block(64, 0, 1),
            Block(64, 0, 1),
            Up(64, 16),
            Block(16, 0, 1),
            Block(16, 0, 1),
        )
        self.classifier = nn.ConvTranspose2d(16, classes, 2, 2)

    def forward(self, x):
        return self.classifier(self.layers(self.encoder(x)))


class Files(torch.utils.data.Dataset):
    """Decodes two PNGs for every row. With a crop, it also zooms, crops and flips."""

    def __init__(self, frames, table, crop=None):
        self.frames, self.table, self.crop = frames, table, crop

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, index):
        _, image, mask = self.frames[index]
        image, mask = Image.open(image).convert("RGB"), Image.open(mask)
        if self.crop:
            width, height = (side / zoom for zoom in [random.uniform(1, 2)] for side in image.size)
            x, y = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
            box, size = (x, y, x + width, y + height), self.crop[::-1]
            image = image.resize(size, Image.Resampling.BILINEAR, box)
            mask = mask.resize(size, Image.Resampling.NEAREST, box)
            if random.random() < 0.5:
                image, mask = (p.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for p in (image, mask))
        pixels = (np.asarray(image, np.float32) / 255 - MEAN) / STD
        return pixels.transpose(2, 0, 1).copy(), self.table[np.asarray(mask)]


def loader(files, batch_size, rows, device):
    """Up to 14 workers, and two cores left for training."""
    return torch.utils.data.DataLoader(
        files,
        batch_size,
        sampler=[index % len(files) for index in range(rows)],
        num_workers=min(14, max(1, os.cpu_count() - 2)),
        pin_memory=device.type == "cuda",
    )


class CIL:
    """A student of 19 classes and a teacher of 12, as in the paper's last task."""

    def __init__(self, device, capturable=False, network=ERFNet):
        self.student, self.teacher = network(19).to(device), network(12).to(device).eval()
        options = {"fused": True, "capturable": True} if capturable else {}
        self.optimizer = torch.optim.Adam(
            self.student.parameters(), 4e-4, weight_decay=3e-4, **options
        )

    def loss(self, images, labels):
        with torch.no_grad():
            log_q = self.teacher(images).float().log_softmax(1)
            q = log_q.exp()
            weight = (1 - (q * log_q).sum(1) / math.log(2)) * (labels == 255)
        log_p = self.student(images).float().log_softmax(1)
        kd = -(weight * (q * log_p[:, :12]).sum(1)).sum() / (labels == 255).sum()
        return F.nll_loss(log_p, labels, ignore_index=255) + kd

    def step(self, images, labels):
        self.optimizer.zero_grad()
        self.loss(images, labels).backward()
        self.optimizer.step()


def best_stock_step(batch_size, crop, device):
    """The same step under torch.compile, bf16, channels-last and a CUDA graph, without data."""
    method = CIL(device, capturable=True)
    for network in (method.student, method.teacher):
        network.to(memory_format=torch.channels_last)
    images = torch.randn(batch_size, *crop, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(12, 40, (batch_size, *crop), device=device)
    labels[labels > 18] = 255
    method.loss = torch.compile(
        torch.autocast("cuda", torch.bfloat16, cache_enabled=False)(method.loss)
    )
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            method.step(images, labels)
    with torch.cuda.graph(graph, stream=stream):
        method.step(images, labels)
    return lambda _, keep=(method, images, labels): graph.replay()


@torch.no_grad()
def evaluate(network, batches, device):
    confusion = np.zeros(19 * 19, np.int64)
    for images, labels in batches:
        predicted, truth = network(images.to(device)).argmax(1).cpu().numpy(), labels.numpy()
        known = truth != 255
        confusion += np.bincount(19 * truth[known] + predicted[known], minlength=19 * 19)
    return confusion
