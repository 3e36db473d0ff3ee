"""torchvision's DeepLabV3 on ResNet-50, without the auxiliary head."""

from typing import ClassVar

from torch import nn

from cisseg.models.model import Model


class DeepLabV3(Model):
    min_batch_size: ClassVar[int] = 2  # One BatchNorm sees a single value for each image.
    imagenet_url: ClassVar[str] = "https://download.pytorch.org/models/resnet50-0676ba61.pth"

    def encoder(self) -> nn.Module:
        # torchvision takes a second to import, which ERFNet's users need not wait for.
        from torchvision.models import resnet50

        resnet = resnet50(replace_stride_with_dilation=[False, True, True])
        encoder = nn.Sequential()
        for name, layer in list(resnet.named_children())[:-2]:  # Less pooling and classifier.
            encoder.add_module(name, layer)
        return encoder

    def decoder(self, classes: int) -> nn.Module:
        from torchvision.models.segmentation.deeplabv3 import DeepLabHead

        return DeepLabHead(2048, classes)
