"""Reads a mask's labels exactly, or says why it cannot."""

import struct
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from cisseg.classes import VOID
from cisseg.data.dataset import PaletteRule
from cisseg.data.pictures import is_wide, open_picture, sample_maximum, turn_of, upright
from cisseg.errors import CissegError, some

_LOSSLESS_FORMATS = {"PNG", "BMP", "DIB", "GIF", "PPM", "TGA", "PCX", "QOI", "SGI", "SUN"}
_LOSSLESS_TIFF = {"raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "tiff_deflate", "lzma"}
_LOSSLESS_TIFF |= {"zstd", "group3", "group4", "tiff_ccitt"}
_WHITE_IS_ZERO = 0
_CHOOSE = "Say which are the ids with the dataset's `palette: indices` or `palette: greys`."


class Reading(NamedTuple):
    """How a mask that holds both indices and what they look like was read."""

    greys: bool = False
    """By greys that differ from its indices."""
    bits: bool = False
    """By bits, with white as 1."""
    colors: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """By these indices, which have these colours."""


class Mask(NamedTuple):
    """Class indices, as shown."""

    labels: Image.Image
    turned: bool
    reading: Reading
    plain: bool = True
    """Whether its ids are the numbers that Pillow gives for the file."""


def read_mask(path: Path, content: bytes, values: Mapping[Any, int], rule: PaletteRule) -> Mask:
    """The file's `content` through `values`, which maps ids or colours to classes."""
    with open_picture(path, content) as stored:
        maximum = sample_maximum(stored)
        _refuse_inexact(path, stored, content, maximum)
        turned, picture = turn_of(stored) is not None, upright(stored)
        if isinstance(next(iter(values)), tuple):
            return Mask(_from_colors(path, picture, values), turned, Reading())
        ids = _one_channel(path, picture)
        if ids.dtype != np.uint8:
            return Mask(_look_up(path, ids, values), turned, Reading())
        # The usual case, which Pillow does several times faster than NumPy.
        numbers = Image.fromarray(ids)
        used = [number for number, count in enumerate(numbers.histogram()) if count]
        meant, reading = {number: number for number in used}, Reading()
        if picture.mode in ("P", "PA"):
            meant, reading = _palette_ids(path, picture, used, values, rule)
        elif maximum < 255:
            meant, reading = _narrow_ids(path, maximum, used, values, rule)
    _refuse_unknown(path, [id for id in meant.values() if id not in values])
    table = [values[meant[number]] if number in meant else 0 for number in range(256)]
    plain = all(id == number for number, id in meant.items())
    return Mask(numbers.point(table), turned, reading, plain)


def refuse_doubtful(
    name: str, readings: Mapping[Path, Reading], counts: NDArray[np.int64], values: int
) -> None:
    """Refuse a split whose masks together show that a choice of ids for each was wrong.

    `counts` has the pixels of each label in all of them, and `values` ids are allowed.
    """
    by_grey = [path for path, reading in readings.items() if reading.greys]
    by_bit = [path for path, reading in readings.items() if reading.bits]
    if by_grey and np.count_nonzero(counts[:VOID]) < 2 and counts[VOID]:
        raise CissegError(
            f"{name}: by the greys of their palettes, masks such as {by_grey[0]} hold only one "
            f"class and void. {_CHOOSE}"
        )
    if by_bit and (by_grey or counts[VOID]):
        raise CissegError(
            f"{by_bit[0]} has 1 bit a pixel, and beside the other masks of {name} its white could "
            f"be index 1 or grey 255. {_CHOOSE}"
        )
    colors_of = defaultdict(set)
    indices_of: dict[tuple[int, ...], dict[int, Path]] = defaultdict(dict)
    for path, reading in readings.items():
        for index, color in reading.colors:
            colors_of[index].add(color)
            indices_of[color].setdefault(index, path)
    # An optimiser keeps each class's colour and renumbers it. Random colours are more numerous.
    if len(indices_of) <= values and any(len(colors) > 1 for colors in colors_of.values()):
        for color, indices in indices_of.items():
            if len(indices) > 1:
                places = some([f"{index} in {path}" for index, path in indices.items()], 2)
                raise CissegError(
                    f"{name}: the masks' palettes differ, as after a PNG optimiser: the colour "
                    f"{color} has index {places}. Use the original masks, or give a `folder` "
                    "dataset its `colors`. If the indices are the ids, set `palette: indices`."
                )


def _refuse_inexact(path: Path, mask: Image.Image, content: bytes, maximum: int) -> None:
    if mask.format == "TIFF":
        lossless = mask.info["compression"] in _LOSSLESS_TIFF
        kind = f"TIFF with {mask.info['compression']} compression"
    elif mask.format == "WEBP":
        lossless, kind = _is_lossless_webp(content), "lossy WebP"
    else:
        lossless, kind = mask.format in _LOSSLESS_FORMATS, f"{mask.format} file"
    if not lossless:
        raise CissegError(
            f"{path} is a {kind}, and lossy compression alters labels. Export the masks as PNG "
            "from their source; converting this file would keep the damage."
        )
    if maximum > 255 and not is_wide(mask):
        raise CissegError(
            f"{path} has several 16-bit channels, of which Pillow reads only the high bytes. "
            "Save the ids as one channel of 8 or 16 bits."
        )
    if mask.format == "PPM" and maximum not in (255, 65535) and mask.mode != "1":
        raise CissegError(
            f"{path} states a maximum of {maximum}, so Pillow rescales its values. Save it as PNG."
        )
    if mask.format == "BMP" and int.from_bytes(content[28:30], "little") == 16:
        raise CissegError(f"{path} packs a pixel into 16 bits, which rounds it. Save it as PNG.")
    tags = getattr(mask, "tag_v2", {})
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO and not is_wide(mask):
        raise CissegError(
            f"{path} is a TIFF in which 0 is white, so Pillow inverts its values. Save it as PNG."
        )


def _is_lossless_webp(content: bytes) -> bool:
    """Pillow does not say, but the name of the chunk that holds the pixels does."""
    position = 12
    while position + 8 <= len(content):
        chunk, length = struct.unpack_from("<4sI", content, position)
        if chunk in (b"VP8 ", b"VP8L"):
            return chunk == b"VP8L"
        position += 8 + length + length % 2
    return False


def _one_channel(path: Path, mask: Image.Image) -> NDArray[Any]:
    stored = np.asarray(mask)
    if stored.ndim == 3:
        channels = stored[..., :3] if stored.shape[2] > 2 else stored[..., :1]
        if mask.mode not in ("LA", "PA", "RGB", "RGBA") or (channels != stored[..., :1]).any():
            raise CissegError(
                f"{path} is a colour picture, not a mask of class ids. Use the dataset's id "
                "masks, or give a `folder` dataset its `colors`."
            )
        if mask.mode.endswith("A"):
            _refuse_labels_in_alpha(path, stored[..., 0], stored[..., -1])
        return stored[..., 0]
    if stored.dtype.kind == "f" and (stored != stored.round()).any():
        raise CissegError(f"{path} holds fractions, as after resizing it with interpolation.")
    return stored.astype(np.uint8) if stored.dtype == bool else stored


def _refuse_labels_in_alpha(path: Path, ids: NDArray[Any], alpha: NDArray[Any]) -> None:
    if alpha.min() == alpha.max():
        return
    if len(np.unique(ids.astype(np.int64) << 8 | alpha)) > len(np.unique(ids)):
        raise CissegError(
            f"{path} has pixels that differ only in transparency, so some of its labels may be in "
            "its alpha channel. Save the ids as one grey channel."
        )


def _palette_ids(
    path: Path, mask: Image.Image, used: list[int], values: Mapping[int, int], rule: PaletteRule
) -> tuple[dict[int, int], Reading]:
    """The id that each index in `used` stands for."""
    indices = {index: index for index in used}
    palette = np.array(mask.getpalette() or [], dtype=np.int64).reshape(-1, 3)
    # Programs that mean only the indices write a palette that is too short, or all black.
    is_blank = used[-1] >= len(palette) or (len(palette) > 2 and not palette.any())
    if rule == "indices" or is_blank:
        return indices, Reading()
    if (palette != palette[:, :1]).any():
        if rule == "greys":
            raise CissegError(f"{path} has a palette of colours, but `palette` asks for greys.")
        colors = tuple((index, tuple(palette[index].tolist())) for index in used)
        return indices, Reading(colors=colors)
    greys = {index: int(palette[index, 0]) for index in used}
    if rule == "greys" or greys == indices:
        return greys, Reading()
    if unknown := [grey for grey in greys.values() if grey not in values]:
        raise CissegError(
            f"{path} has a palette of greys that are not its indices, and some belong to no "
            f"class: {some(unknown, 10)}. {_CHOOSE}"
        )
    if len(set(greys.values())) < len(greys):
        raise CissegError(f"{path} has a palette in which indices share a grey. {_CHOOSE}")
    return greys, Reading(greys=True)


def _narrow_ids(
    path: Path, maximum: int, used: list[int], values: Mapping[int, int], rule: PaletteRule
) -> tuple[dict[int, int], Reading]:
    """The same for greys of 1, 2 or 4 bits. Pillow scales all but the first to 0-255."""
    step = 255 // maximum
    indices = {number: number if maximum == 1 else number // step for number in used}
    greys = {number: index * step for number, index in indices.items()}
    if rule != "auto":
        return indices if rule == "indices" else greys, Reading()
    if maximum == 1 and 1 in values and (255 not in values or len({*values.values(), VOID}) <= 3):
        return indices, Reading(bits=1 in used and 255 in values)
    if any(grey not in values for grey in greys.values()):
        raise CissegError(
            f"{path} is a {maximum.bit_length()}-bit picture, whose indices "
            f"{some(list(indices.values()))} stand for the greys {some(list(greys.values()))}. "
            + _CHOOSE
        )
    return greys, Reading(greys=greys != indices)


def _from_colors(path: Path, mask: Image.Image, values: Mapping[Any, int]) -> Image.Image:
    if is_wide(mask):
        raise CissegError(f"{path} is a 16-bit or 32-bit mask of ids, but `colors` are given.")
    channels = np.asarray(mask.convert("RGBA"))
    packed = channels[..., :3].astype(np.int32) @ [1 << 16, 1 << 8, 1]
    _refuse_labels_in_alpha(path, packed, channels[..., 3])
    by_number = {r << 16 | g << 8 | b: label for (r, g, b), label in values.items()}
    return _look_up(path, packed, by_number, colors=True)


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
