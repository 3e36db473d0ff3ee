"""A few images with their predictions, for TensorBoard and for reports."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from cisseg.classes import palette
from cisseg.data import Images
from cisseg.data.decode import Pixels, resize
from cisseg.evaluation.predictor import Predictor

_SAMPLES = 3
_HEIGHT = 144


def sample_pictures(predictor: Predictor, images: Images, classes: Sequence[str]) -> list[Pixels]:
    """For the images with most classes: image, labels and prediction, one above another."""
    colors = np.array(palette(classes), dtype=np.uint8)
    pictures = []
    for index in np.argsort(-(images.pixel_counts > 0).sum(1), kind="stable")[:_SAMPLES]:
        image, labels = images[index]
        predicted = predictor.predict(torch.from_numpy(image)[None].to(predictor.hardware.device))
        masks = [colors[_shrink(mask)] for mask in (labels, predicted[0].cpu().numpy())]
        pictures.append(np.vstack([_shrink(image, Image.Resampling.BILINEAR), *masks]))
    return pictures


def _shrink(pixels: Pixels, method: Image.Resampling = Image.Resampling.NEAREST) -> Pixels:
    return np.asarray(resize(Image.fromarray(pixels), _HEIGHT, method))
