"""Masks for new images, from a stored run."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cisseg.classes import LABEL_IDS, palette
from cisseg.data.decode import Pixels, as_shown, read_image, resize
from cisseg.errors import CissegError, some
from cisseg.evaluation.predictor import Predictor
from cisseg.results import Results
from cisseg.runs.load import stored_network
from cisseg.runtime.hardware import Hardware


class TrainedModel:
    """Call it on a file, a Pillow image or an RGB array, for each pixel's index in `classes`.

    `load_model` makes one.

    Args:
        run: The stored run.
        after: The name or position of the task whose weights it takes.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """

    def __init__(self, run: Results, after: str | int, device: str) -> None:
        self.classes = run.classes
        self.network = stored_network(run, after).eval()
        """The torch module. `network.classes` gives each output's index in `classes`."""
        self.height: int | None = run.scenario["height"]
        """The height to which images are first resized, if the scenario has one."""
        hardware = Hardware.choose(device, run.settings["train"]["precision"])
        self._predictor = Predictor(self.network, hardware)

    def __call__(self, image: str | Path | Image.Image | Pixels) -> Pixels:
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image)
        picture = as_shown(image) if isinstance(image, Image.Image) else read_image(Path(image))
        # The network sees the size that it was trained on; the mask has the image's own.
        pixels = torch.from_numpy(np.array(resize(picture, self.height, Image.Resampling.BILINEAR)))
        mask = self._predictor.predict(pixels[None].to(self._predictor.hardware.device))[0]
        enlarged = Image.fromarray(mask.cpu().numpy()).resize(
            picture.size, Image.Resampling.NEAREST
        )
        return np.array(enlarged)

    def render(self, picture: Image.Image, mask: Pixels, kind: str = "overlay") -> Image.Image:
        """The `mask` of `picture` as an image of a `kind`: overlay, color, trainids or labelids."""
        ids = Image.fromarray(mask)
        if kind == "trainids":
            return ids
        if kind == "labelids":
            return ids.point([*self.label_ids(), *[0] * (256 - len(self.classes))])
        ids.putpalette([channel for color in palette(self.classes) for channel in color])
        return (
            ids.convert("RGB") if kind == "color" else Image.blend(picture, ids.convert("RGB"), 0.5)
        )

    def label_ids(self) -> list[int]:
        """Cityscapes' labelId of each of `classes`."""
        if unknown := [name for name in self.classes if name not in LABEL_IDS]:
            raise CissegError(
                f"Cityscapes has no labelId for {some(unknown)}. Use --format trainids."
            )
        return [LABEL_IDS[name] for name in self.classes]


def load_model(
    run: str | Path | Results, after: str | int = -1, device: str = "auto"
) -> TrainedModel:
    """A stored run's network, ready to turn images into masks.

    Args:
        run: Its folder, or its results.
        after: A task's name or position. Default: the last one that finished.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    return TrainedModel(run if isinstance(run, Results) else Results.load(run), after, device)
