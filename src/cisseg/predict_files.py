"""What `cisseg predict` does: finds image files, and writes a mask for each."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from cisseg.data.decode import Pixels, read_image
from cisseg.data.index import in_parallel
from cisseg.data.locate import IMAGE_EXTENSIONS, all_files
from cisseg.data.pictures import image_size
from cisseg.errors import CissegError, some
from cisseg.files import atomic_write
from cisseg.predict import TrainedModel
from cisseg.progress import progress
from cisseg.runtime.failures import remedies

log = logging.getLogger(__name__)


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
        return len(list(progress(written, "predict", len(targets), unit="image")))


def _targets(inputs: Sequence[Path], out: Path, kind: str) -> dict[Path, Path]:
    targets: dict[Path, Path] = {}
    for given in inputs:
        if not given.exists():
            raise CissegError(f"{given} does not exist.")
        if given.is_dir() and out.resolve().is_relative_to(given.resolve()):
            raise CissegError(
                f"--out lies in {given}, where masks would pass for images. Use another."
            )
        for source in _images_in(given) if given.is_dir() else [given]:
            subfolder = source.parent.relative_to(given) if given.is_dir() else Path()
            target = out / subfolder / f"{source.stem}_{kind}.png"
            if (first := targets.setdefault(target, source)).resolve() != source.resolve():
                raise CissegError(f"{first} and {source} would both be written to {target}.")
            image_size(source)
    if not targets:
        raise CissegError(f"There are no images in {some(inputs)}.")
    if clashes := sorted({t.resolve() for t in targets} & {s.resolve() for s in targets.values()}):
        raise CissegError(f"{clashes[0]} is an input and would be overwritten. Use another --out.")
    return targets


def _images_in(folder: Path) -> list[Path]:
    """The files that are pictures by their name or their content. The others are named."""
    images: list[Path] = []
    others: list[Path] = []
    for path in all_files(folder):
        is_image = path.suffix.lower() in IMAGE_EXTENSIONS or _looks_like_picture(path)
        (images if is_image else others).append(path)
    if others:
        log.warning("Skipping %d files that are not images: %s", len(others), some(others, 20))
    return images


def _looks_like_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    # Pillow recognises some files, such as HDF5 and video, that it cannot decode.
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as picture:
        picture.load()
        return True
    return False
