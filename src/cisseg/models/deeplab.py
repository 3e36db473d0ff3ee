"""torchvision's DeepLabV3 (Chen et al. 2017), without the auxiliary head."""

from typing import Annotated, Any, ClassVar, Literal

import torch.nn.functional as F
from pydantic import BeforeValidator
from torch import Tensor, nn

from cisseg.models.model import Model
from cisseg.models.weights import timm_weights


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


def _number(value: Any) -> Any:
    """YAML gives numbers as text, which a `Literal` would refuse."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class DeepLabV3(Model):
    """Atrous spatial pyramid pooling (ASPP) on a dilated ResNet (Chen et al. 2017)."""

    min_batch_size: ClassVar[int] = 2  # One BatchNorm sees a single value for each image.

    depth: Annotated[Literal[50, 101], BeforeValidator(_number)] = 50
    """The ResNet's layers: 50 or 101."""
    output_stride: Annotated[Literal[8, 16], BeforeValidator(_number)] = 8
    """8, with ASPP rates of 12, 24 and 36; or 16, with 6, 12 and 18."""

    def encoder(self) -> nn.Module:
        # torchvision takes a second to import, which ERFNet's users need not wait for.
        from torchvision.models import get_model

        dilated = [False, self.output_stride == 8, True]
        return Encoder(get_model(f"resnet{self.depth}", replace_stride_with_dilation=dilated))

    def decoder(self, classes: int) -> nn.Module:
        from torchvision.models.segmentation.deeplabv3 import DeepLabHead

        rates = (12, 24, 36) if self.output_stride == 8 else (6, 12, 18)
        return Decoder(DeepLabHead(2048, classes, rates))

    def imagenet_weights(self) -> dict[str, Tensor]:
        # timm's copy of torchvision's first weights, IMAGENET1K_V1, under the same names.
        return timm_weights(f"resnet{self.depth}.tv_in1k")
