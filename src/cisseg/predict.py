"""Masks for new images, from a stored run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from cisseg.classes import LABEL_IDS, palette
from cisseg.data.decode import Pixels, picture_size, read_image, resize
from cisseg.data.index import in_parallel
from cisseg.data.locate import image_files
from cisseg.errors import CissegError, some
from cisseg.evaluation.predictor import Predictor
from cisseg.files import atomic_write
from cisseg.results import Results
from cisseg.runtime.failures import remedies
from cisseg.runtime.hardware import Hardware
from cisseg.stored import stored_network


class TrainedModel:
    """Call it on a file, a Pillow image or an RGB array, for each pixel's index in `classes`."""

    def __init__(self, run: Results, after: str | int, device: str) -> None:
        self.classes = run.classes
        self.network = stored_network(run, after).eval()
        """The torch module. `network.classes` gives each output's index in `classes`."""
        self._height: int | None = run.scenario["height"]
        hardware = Hardware.choose(device, run.settings["train"]["precision"])
        self._predictor = Predictor(self.network, hardware)

    def __call__(self, image: str | Path | Image.Image | Pixels) -> Pixels:
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image)
        picture = (
            image.convert("RGB") if isinstance(image, Image.Image) else read_image(Path(image))
        )
        # The network sees the size that it was trained on; the mask has the image's own.
        pixels = torch.from_numpy(
            np.array(resize(picture, self._height, Image.Resampling.BILINEAR))
        )
        mask = self._predictor.predict(pixels[None].to(self._predictor.hardware.device))[0]
        return np.array(
            Image.fromarray(mask.cpu().numpy()).resize(picture.size, Image.Resampling.NEAREST)
        )

    def render(self, picture: Image.Image, mask: Pixels, kind: str = "overlay") -> Image.Image:
        """`overlay`, `color`, `trainids` or `labelids`."""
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
        if unknown := [name for name in self.classes if name not in LABEL_IDS]:
            raise CissegError(
                f"Cityscapes has no labelId for {some(unknown)}. Use --format trainids."
            )
        return [LABEL_IDS[name] for name in self.classes]


def load_model(
    run: str | Path | Results, after: str | int = -1, device: str = "auto"
) -> TrainedModel:
    """A run's network after the given task (default: the last one that finished)."""
    return TrainedModel(run if isinstance(run, Results) else Results.load(run), after, device)


def write_predictions(model: TrainedModel, inputs: Sequence[Path], out: Path, kind: str) -> int:
    """One PNG for each image, in the same subfolders. Returns how many."""
    if kind == "labelids":
        model.label_ids()
    targets = _targets(inputs, out, kind)

    def predicted() -> Iterator[tuple[Path, Image.Image, Pixels]]:
        for target, picture in zip(targets, in_parallel(read_image, targets.values()), strict=True):
            yield target, picture, model(picture)

    def save(job: tuple[Path, Image.Image, Pixels]) -> None:
        target, picture, mask = job
        with atomic_write(target) as file:
            model.render(picture, mask, kind).save(file, "PNG", compress_level=1)

    with remedies():
        written = in_parallel(save, predicted())
        return len(list(tqdm(written, "predict", len(targets), unit="image", disable=None)))


def _targets(inputs: Sequence[Path], out: Path, kind: str) -> dict[Path, Path]:
    targets: dict[Path, Path] = {}
    for given in inputs:
        if not given.exists():
            raise CissegError(f"{given} does not exist.")
        if given.is_dir() and out.resolve().is_relative_to(given.resolve()):
            raise CissegError(
                f"--out lies in {given}, where masks would pass for images. Use another."
            )
        for source in image_files(given) if given.is_dir() else [given]:
            subfolder = source.parent.relative_to(given) if given.is_dir() else Path()
            target = out / subfolder / f"{source.stem}_{kind}.png"
            if (first := targets.setdefault(target, source)).resolve() != source.resolve():
                raise CissegError(f"{first} and {source} would both be written to {target}.")
            picture_size(source)
    if not targets:
        raise CissegError(f"There are no images in {some(inputs)}.")
    if clashes := sorted({t.resolve() for t in targets} & {s.resolve() for s in targets.values()}):
        raise CissegError(f"{clashes[0]} is an input and would be overwritten. Use another --out.")
    return targets
