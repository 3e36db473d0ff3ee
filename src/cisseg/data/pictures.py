"""Opens picture files, exactly and as they are shown, or says why it cannot."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cisseg.data.sizing import Size
from cisseg.errors import CissegError

MAX_PIXELS = 64_000_000

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def open_picture(path: Path, content: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    """Opens `path`, or its `content`, so that any failure to read it, then or later, names it."""
    too_large = f"{path} is larger than the limit of {MAX_PIXELS:,} pixels. Tile or shrink it."
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and garbles it if it is also turned.
        file = path.open("rb") if content is None else io.BytesIO(content)
        with file, Image.open(file) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise CissegError(too_large)
            _refuse_sequence(picture, path)
            yield picture
    except Image.DecompressionBombError:
        raise CissegError(too_large) from None
    except UnidentifiedImageError:
        raise CissegError(
            f"Cannot read {path}: it is damaged, or of a type or depth that Pillow cannot read. "
            "Download it again, or convert it to an 8-bit PNG."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise CissegError(f"Cannot read {path}: {error}. Unpack or download it again.") from error


def image_size(path: Path) -> Size:
    """Height and width before any turn, from the header, which must be that of an 8-bit image."""
    with open_picture(path) as picture:
        _refuse_deep_image(picture, path)
        return picture.height, picture.width


def as_shown(picture: Image.Image, name: object = "The picture") -> Image.Image:
    """An 8-bit picture in RGB, turned as its EXIF orientation says. `name` is for errors."""
    _refuse_deep_image(picture, name)
    picture = upright(picture)
    if picture.mode == "P":
        picture = picture.convert("RGBA")  # Pillow's way for palettes that may be transparent.
    if picture.mode != "RGB" or "transparency" in picture.info:
        picture = picture.convert("RGB")
        picture.info.pop("transparency", None)  # Or overlays would be saved with holes.
    return picture


def turn_of(picture: Image.Image) -> Image.Transpose | None:
    """What has yet to be done to a picture's pixels to show it upright."""
    picture.load()  # Pillow turns a TIFF itself as it loads, and a PNG's tag may follow its pixels.
    return _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))


def upright(picture: Image.Image) -> Image.Image:
    """`picture` as it is shown, in its own mode."""
    # ImageOps.exif_transpose also rewrites the other tags, and fails on cameras' faulty ones.
    if (turn := turn_of(picture)) is None:
        return picture
    turned = picture.transpose(turn)
    turned.info = {key: value for key, value in picture.info.items() if key == "transparency"}
    return turned


def sample_maximum(picture: Image.Image) -> int:
    """The largest value that a channel can hold in the file. Ask before loading the pixels.

    Pillow scales most samples to 0-255, and then only its plan for decoding tells their range.
    """
    for codec, _, _, arguments in getattr(picture, "tile", [])[:1]:
        layout = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
        if codec in ("ppm", "ppm_plain") and picture.mode != "1":
            return int(arguments[-1])
        if codec == "SGI16" or re.search(";16[BLN]", str(layout)):
            return 65535
        if bits := re.match("L;([24])", str(layout)):
            return 2 ** int(bits[1]) - 1
    if picture.mode == "1":
        return 1
    bits_per_sample = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [8])
    return max(255, 2 ** max(bits_per_sample) - 1)


def is_wide(picture: Image.Image) -> bool:
    """Whether Pillow holds more than 8 bits for a pixel's one channel."""
    return picture.mode.startswith(("I", "F"))


def _refuse_deep_image(picture: Image.Image, name: object) -> None:
    if is_wide(picture) or sample_maximum(picture) > 255:
        raise CissegError(
            f"{name} has more than 8 bits a channel, as 16-bit files do. Convert it to 8-bit RGB."
        )


def _refuse_sequence(picture: ImageFile.ImageFile, path: Path) -> None:
    # A camera's further frames are previews and depth maps; Photoshop's are the first one's layers.
    if picture.format in ("MPO", "PSD") or not getattr(picture, "is_animated", False):
        return
    if picture.format == "TIFF":
        kinds = []
        for page in reversed(range(picture.n_frames)):  # type: ignore[attr-defined]
            picture.seek(page)
            kinds.append(picture.getexif().get(ExifTags.Base.NewSubfileType, 0))
        if all(kind & 1 for kind in kinds[:-1]):  # The others are the first at lower resolutions.
            return
    raise CissegError(f"{path} holds several frames or pages. Save each as a file of its own.")
