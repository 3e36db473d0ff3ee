"""Turns an image and its mask into checked pixels: red, green, blue and label, a byte each."""

import hashlib
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cisseg.data.sizing import Pixels, Size, Sizing, ToHeight
from cisseg.errors import CissegError, some

MAX_PIXELS = 64_000_000


class Decoded(NamedTuple):
    pixels: Pixels
    """May be empty if they were not wanted."""
    counts: NDArray[np.int64]
    """Pixels of each label value, before any resizing."""
    checksum: int
    content: str
    size: Size
    misfit: str = ""


@contextmanager
def open_picture(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Opens `path`, so that any failure to read it, then or later, names it."""
    too_large = f"{path} is larger than the limit of {MAX_PIXELS:,} pixels. Tile or shrink it."
    try:
        with Image.open(path if content is None else io.BytesIO(content)) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise CissegError(too_large)
            yield picture
    except Image.DecompressionBombError:
        raise CissegError(too_large) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise CissegError(f"Cannot read {path}: {error}. Unpack or download it again.") from error


def picture_size(path: Path) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with open_picture(path) as picture:
        return picture.height, picture.width


def resize(picture: Image.Image, height: int | None, method: Image.Resampling) -> Image.Image:
    size = ToHeight(height).scaled((picture.height, picture.width))[::-1]
    return picture if size == picture.size else picture.resize(size, method)


def read_image(path: Path, content: bytes | None = None) -> Image.Image:
    with open_picture(path, content) as picture:
        if picture.mode.startswith(("I", "F")):
            raise CissegError(f"{path} has more than 8 bits a channel. Convert it to 8-bit RGB.")
        picture.load()
        picture.info.pop("transparency", None)
        return picture if picture.mode == "RGB" else picture.convert("RGB")


def decode(
    image: Path, mask: Path, values: Mapping[Any, int], sizing: Sizing, want_pixels: bool
) -> Decoded:
    image_bytes, mask_bytes = image.read_bytes(), mask.read_bytes()
    labels = _read_labels(mask, mask_bytes, values)
    counts = np.array(labels.histogram(), dtype=np.int64)
    checksum = zlib.crc32(mask_bytes, zlib.crc32(image_bytes))
    colors = read_image(image, image_bytes)
    content = hashlib.sha256(colors.tobytes()).hexdigest()[:16]
    decoded = Decoded(np.empty(0, np.uint8), counts, checksum, content, colors.size[::-1])
    if colors.size != labels.size:
        return decoded._replace(misfit="image {}×{}, mask {}×{}".format(*colors.size, *labels.size))
    return decoded._replace(pixels=sizing.pack(colors, labels)) if want_pixels else decoded


def sketch_of(content: str) -> str:
    return content[:8]


def as_shown(picture: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(picture).convert("RGB")


def _read_labels(path: Path, content: bytes, values: Mapping[Any, int]) -> Image.Image:
    with open_picture(path, content) as mask:
        if mask.format == "JPEG":
            raise CissegError(f"{path} is a JPEG, whose compression alters labels. Use PNG masks.")
        if isinstance(next(iter(values)), tuple):
            packed = np.asarray(mask.convert("RGB")).astype(np.int32) @ [1 << 16, 1 << 8, 1]
            by_number = {r << 16 | g << 8 | b: label for (r, g, b), label in values.items()}
            return _look_up(path, packed, by_number, colors=True)
        stored = np.asarray(mask)
        if stored.ndim == 3:
            if stored.shape[2] > 2 and (stored[..., :3] != stored[..., :1]).any():
                raise CissegError(
                    f"{path} is a colour picture, not a mask of class ids. Use the dataset's id "
                    "masks, or give a `folder` dataset its `colors`."
                )
            stored = stored[..., 0]
    if stored.dtype != np.uint8:
        return _look_up(path, stored.astype(np.int64), values)
    # The usual case, which Pillow does several times faster than NumPy.
    ids = Image.fromarray(stored)
    _refuse_unknown(path, [v for v, n in enumerate(ids.histogram()) if n and v not in values])
    return ids.point([values.get(value, 0) for value in range(256)])


def _look_up(
    path: Path, stored: NDArray[Any], values: Mapping[int, int], colors: bool = False
) -> Image.Image:
    keys = np.array(sorted(values))
    position = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
    unknown = np.unique(stored[keys[position] != stored]).tolist()
    _refuse_unknown(path, [tuple(value.to_bytes(3)) for value in unknown] if colors else unknown)
    return Image.fromarray(np.array([values[key] for key in keys], dtype=np.uint8)[position])


def _refuse_unknown(path: Path, unknown: list[Any]) -> None:
    if unknown:
        raise CissegError(
            f"{path} holds values that belong to no class: {some(unknown, 10)}. Check the kind of "
            "mask (labelIds or trainIds), and the dataset's `classes`, `ignore`, `ids` or `colors`."
        )
