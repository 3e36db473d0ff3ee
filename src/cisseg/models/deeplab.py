"""torchvision's DeepLabV3 (Chen et al. 2017), without the auxiliary head."""

from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from cisseg.models.model import Model


class Encoder(nn.Module):
    """A torchvision `resnet` of bottleneck blocks, less its pooling and classifier."""

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        for name, layer in list(resnet.named_children())[:-2]:
            self.add_module(name, layer)

    def forward(self, images: Tensor) -> list[Tensor]:
        """The four stages before their last ReLU, which is where PLOP distils them."""
        conv, norm, relu, pool, *stages = self.children()
        x = pool(relu(norm(conv(images))))
        features: list[Tensor] = []
        for stage in stages:
            *blocks, last = stage.children()
            x = F.relu(features[-1]) if features else x
            for block in blocks:
                x = block(x)
            features.append(x + _residual(last, x))
        return features


def _residual(block: Any, x: Tensor) -> Tensor:
    x = block.relu(block.bn1(block.conv1(x)))
    x = block.relu(block.bn2(block.conv2(x)))
    return block.bn3(block.conv3(x))


class Decoder(nn.Module):
    """The layers of torchvision's `head`, under the same names."""

    def __init__(self, head: nn.Sequential) -> None:
        super().__init__()
        for name, layer in head.named_children():
            self.add_module(name, layer)
        # Taken out of the ASPP, or PLOP would distil the dropout's noise.
        aspp: Any = head[0]
        self.dropout = aspp.project.pop(-1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """The ASPP's output, the classifier's input, and the logits."""
        aspp, conv, norm, relu, classifier, dropout = self.children()
        pyramid = aspp(F.relu(features[-1]))
        hidden = relu(norm(conv(dropout(pyramid))))
        return [pyramid, hidden, classifier(hidden)]


class DeepLabV3(Model):
    """Atrous spatial pyramid pooling (ASPP) on a dilated ResNet."""

    min_batch_size: ClassVar[int] = 2  # One BatchNorm sees a single value for each image.
    imagenet_url: ClassVar[str] = "https://download.pytorch.org/models/resnet50-0676ba61.pth"

    def encoder(self) -> nn.Module:
        # torchvision takes a second to import, which ERFNet's users need not wait for.
        from torchvision.models import resnet50

        return Encoder(resnet50(replace_stride_with_dilation=[False, True, True]))

    def decoder(self, classes: int) -> nn.Module:
        from torchvision.models.segmentation.deeplabv3 import DeepLabHead

        return Decoder(DeepLabHead(2048, classes))
