"""Architectures, and the network that grows as tasks bring classes."""

from cisseg.models.deeplab import DeepLabV3
from cisseg.models.erfnet import ERFNet
from cisseg.models.model import Heads, Model
from cisseg.models.segmenter import BACKGROUND, Segmenter, normalize
from cisseg.models.timm_model import Timm

DEFAULT_MODEL = ERFNet
"""What a config gets that names none."""

__all__ = [
    "BACKGROUND",
    "DEFAULT_MODEL",
    "DeepLabV3",
    "ERFNet",
    "Heads",
    "Model",
    "Segmenter",
    "Timm",
    "normalize",
]
