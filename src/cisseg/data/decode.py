"""Turns an image and its mask into checked pixels: red, green, blue and label, a byte each."""

import hashlib
import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cisseg.data.dataset import PaletteRule
from cisseg.data.masks import Reading, read_mask
from cisseg.data.pictures import MAX_PIXELS, as_shown, open_picture, sample_maximum, turn_of
from cisseg.data.sizing import Pixels, Size, Sizing, ToHeight
from cisseg.errors import CissegError

__all__ = ["Decoded", "Pixels", "as_shown", "content_of", "decode", "read_image", "resize"]

_SKETCH_LENGTH = 8
# The chunks and keywords under which a PNG can hold an orientation.
_ORIENTATION_MARKS = (b"eXIf", b"exif\0", b"XML:com.adobe.xmp")


class Decoded(NamedTuple):
    """A frame, as it is shown."""

    pixels: Pixels
    """Empty if they were not wanted, or the frame is a misfit."""
    size: Size
    """Before any resizing."""
    counts: NDArray[np.int64]
    """Pixels of each label value, before any resizing."""
    checksum: int
    content: str
    """The image's `content_of`, or just its sketch if the pixels were not wanted."""
    reading: Reading
    misfit: str
    """The two sizes, if they differ."""


def read_image(path: Path, content: bytes | None = None) -> Image.Image:
    """The file at `path`, or its `content`, in RGB and as it is shown."""
    return _read_image(path, content)[0]


def resize(picture: Image.Image, height: int | None, method: Image.Resampling) -> Image.Image:
    """`picture` at `height`, if there is one, with its shape kept."""
    size = ToHeight(height).scaled((picture.height, picture.width))[::-1]
    return picture if size == picture.size else picture.resize(size, method)


def content_of(image: Image.Image) -> str:
    """A digest of an RGB image's pixels. It starts with a sketch: that of its size and top row."""
    top_row = image.crop((0, 0, image.width, 1))
    return _sketch(image.size, top_row) + hashlib.sha256(image.tobytes()).hexdigest()[:16]


def sketch_of(content: str) -> str:
    """The start of a `content_of`. Images whose sketches differ are not the same."""
    return content[:_SKETCH_LENGTH]


def decode(
    image: Path,
    mask: Path,
    values: Mapping[Any, int],
    palette: PaletteRule,
    sizing: Sizing,
    want_pixels: bool,
) -> Decoded:
    """Read a frame's files. `values` and `palette` are its dataset's."""
    image_bytes, mask_bytes = _read_bytes(image), _read_bytes(mask)
    labels, mask_turned, reading, plain = read_mask(mask, mask_bytes, values, palette)
    pixels: Pixels = np.empty(0, np.uint8)
    if not want_pixels and (skimmed := _skim_png(image, image_bytes)):
        (size, content), turned = skimmed, False
    else:
        colors, turned = _read_image(image, image_bytes)
        size, content = colors.size, content_of(colors)
        if math.prod(sizing.scaled((colors.height, colors.width))) > MAX_PIXELS:
            raise CissegError(f"Resized, {image} would exceed the limit of {MAX_PIXELS:,} pixels.")
        if want_pixels and size == labels.size:
            pixels = sizing.pack(colors, labels)

    checksum = zlib.crc32(mask_bytes, zlib.crc32(image_bytes))
    if turned or mask_turned or not plain:
        # A run that took these bytes as stored had other data, and must not resume on them.
        checksum = zlib.crc32(labels.tobytes(), checksum)
    misfit = "" if size == labels.size else "image {}×{}, mask {}×{}".format(*size, *labels.size)
    counts = np.array(labels.histogram(), dtype=np.int64)
    return Decoded(pixels, (size[1], size[0]), counts, checksum, content, reading, misfit)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CissegError(f"Cannot read {path}: {error.strerror}.") from error


def _read_image(path: Path, content: bytes | None) -> tuple[Image.Image, bool]:
    """The image, and whether it had to be turned."""
    with open_picture(path, content) as picture:
        return as_shown(picture, path), turn_of(picture) is not None


def _sketch(size: tuple[int, int], top_row: Image.Image) -> str:
    return hashlib.sha256(repr(size).encode() + top_row.tobytes()).hexdigest()[:_SKETCH_LENGTH]


def _skim_png(path: Path, content: bytes) -> tuple[tuple[int, int], str] | None:
    """Width, height and sketch of an intact and ordinary PNG, far sooner than decoding it."""
    if any(mark in content for mark in _ORIENTATION_MARKS):
        return None
    with suppress(CissegError), open_picture(path, content) as picture:
        kind = (picture.format, picture.mode, sample_maximum(picture), "interlace" in picture.info)
        if kind == ("PNG", "RGB", 255, False):
            start = picture.tile[0][2]
            first_chunk = content[start : start + int.from_bytes(content[start - 8 : start - 4])]
            top_row = Image.frombytes("RGB", (picture.width, 1), first_chunk, "zip", "RGB")
            picture.verify()  # Its own checksums reveal a cut or altered file.
            return picture.size, _sketch(picture.size, top_row)
    return None
