"""Architectures, and the network that grows as tasks bring classes."""

from cisseg.models.deeplab import DeepLabV3
from cisseg.models.erfnet import ERFNet
from cisseg.models.model import Heads, Model
from cisseg.models.segmenter import BACKGROUND, Segmenter, normalize

__all__ = ["BACKGROUND", "DeepLabV3", "ERFNet", "Heads", "Model", "Segmenter", "normalize"]
