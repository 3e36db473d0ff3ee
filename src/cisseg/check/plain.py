"""The baseline: the textbook ERFNet and CIL, as one would first write them in PyTorch.

It shares no code with the rest of cisseg, so the tests also use its network as an oracle.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CLASSES, OLD_CLASSES, VOID = 19, 12, 255  # As in the paper's last task.


class Down(nn.Module):
    """Halves the resolution, from `inputs` to `outputs` channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs - inputs, 3, 2, 1)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(torch.cat([self.conv(x), F.max_pool2d(x, 2)], 1)))


class Block(nn.Module):
    """The factorised residual block, with `c` channels, dropout `p` and dilation `d`."""

    def __init__(self, c: int, p: float, d: int) -> None:
        super().__init__()
        self.conv3x1_1 = nn.Conv2d(c, c, (3, 1), padding=(1, 0))
        self.conv1x3_1 = nn.Conv2d(c, c, (1, 3), padding=(0, 1))
        self.bn1 = nn.BatchNorm2d(c, eps=1e-3)
        self.conv3x1_2 = nn.Conv2d(c, c, (3, 1), padding=(d, 0), dilation=(d, 1))
        self.conv1x3_2 = nn.Conv2d(c, c, (1, 3), padding=(0, d), dilation=(1, d))
        self.bn2 = nn.BatchNorm2d(c, eps=1e-3)
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1x3_1(F.relu(self.conv3x1_1(x)))))
        y = self.bn2(self.conv1x3_2(F.relu(self.conv3x1_2(y))))
        return F.relu(x + F.dropout2d(y, self.p, self.training))


class Up(nn.Module):
    """Doubles the resolution, from `inputs` to `outputs` channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(self.conv(x)))


class ERFNet(nn.Module):
    """ERFNet (Romera et al. 2018) with `classes` outputs."""

    def __init__(self, classes: int) -> None:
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

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.layers(self.encoder(x)))


class CIL:
    """A student, its teacher and Adam.

    Args:
        device: Where they train.
        network: Makes a network from its number of classes.
        capturable: Use the form of Adam that a CUDA graph can hold.
    """

    def __init__(
        self,
        device: torch.device,
        network: Callable[[int], nn.Module] = ERFNet,
        capturable: bool = False,
    ) -> None:
        self.student = network(CLASSES).to(device)
        self.teacher = network(OLD_CLASSES).to(device).eval()
        self.optimizer = torch.optim.Adam(
            self.student.parameters(),
            lr=4e-4,
            weight_decay=3e-4,
            fused=capturable or None,
            capturable=capturable,
        )

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy on labelled pixels, and distillation on the others."""
        with torch.no_grad():
            log_q = self.teacher(images).float().log_softmax(1)
            q = log_q.exp()
            weight = (1 - (q * log_q).sum(1) / math.log(2)) * (labels == VOID)
        log_p = self.student(images).float().log_softmax(1)
        kd = -(weight * (q * log_p[:, :OLD_CLASSES]).sum(1)).sum() / (labels == VOID).sum()
        return F.nll_loss(log_p, labels, ignore_index=VOID) + kd

    def step(self, images: Tensor, labels: Tensor) -> None:
        """One update on a batch that is on the device."""
        self.optimizer.zero_grad()
        self.loss(images, labels).backward()
        self.optimizer.step()


def random_batch(size: int, crop: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Noise as images, padded to ERFNet's stride, and labels of which a quarter are not void."""
    height, width = (math.ceil(side / 8) * 8 for side in crop)
    images = torch.randn(size, 3, height, width, device=device)
    labels = torch.randint(OLD_CLASSES, 40, (size, height, width), device=device)
    return images, labels.masked_fill(labels >= CLASSES, VOID)
