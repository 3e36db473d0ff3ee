"""A few images with their predictions, for TensorBoard and for reports."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from cisseg.classes import palette
from cisseg.data import Images
from cisseg.data.decode import Pixels, resize
from cisseg.engine.evaluate import Predictor

_SAMPLES = 3
_HEIGHT = 144


def sample_strip(predictor: Predictor, images: Images, classes: Sequence[str]) -> Pixels:
    """Three rows (image, labels, prediction) of the images that hold the most classes."""
    colors = np.array(palette(classes), dtype=np.uint8)
    columns = []
    for index in np.argsort(-(images.pixel_counts > 0).sum(1), kind="stable")[:_SAMPLES]:
        image, labels = images[index]
        predicted = predictor.predict(torch.from_numpy(image)[None].to(predictor.hardware.device))
        masks = (
            _shrink(labels, Image.Resampling.NEAREST),
            _shrink(predicted[0].cpu().numpy(), Image.Resampling.NEAREST),
        )
        columns.append(
            np.vstack([_shrink(image, Image.Resampling.BILINEAR), *(colors[m] for m in masks)])
        )
    return np.hstack(columns)


def _shrink(pixels: Pixels, method: Image.Resampling) -> Pixels:
    return np.asarray(resize(Image.fromarray(pixels), _HEIGHT, method))
