"""Lists of frames, as datasets and papers publish them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from cisseg.data.dataset import Frame
from cisseg.data.locate import IMAGE_EXTENSIONS
from cisseg.errors import CissegError

_SEPARATORS = ' \t\xa0,;"'
_EXTENSION = "|".join(re.escape(extension) for extension in sorted(IMAGE_EXTENSIONS))
_END_OF_FILE_NAME = re.compile(f"({_EXTENSION})(?:[{_SEPARATORS}]+|$)", re.IGNORECASE)


def _read_lines(path: Path) -> list[str]:
    """A text file's lines, or a JSON list's strings or objects' `id`. Blank ones are dropped."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
        if not isinstance(entries, list):
            raise TypeError("it must hold a JSON list")
        lines = [(entry["id"] if isinstance(entry, dict) else entry).strip() for entry in entries]
    except UnicodeError:
        raise CissegError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise CissegError(f"Cannot read {path} as a list of image ids: {error}") from error
    lines = [line for line in dict.fromkeys(lines) if line.strip(_SEPARATORS)]
    if not lines:
        raise CissegError(f"{path} lists no images.")
    return lines


def read_ids(path: Path, known: Collection[str]) -> list[str]:
    """The id of each line of a list. A line that names none of `known` is returned as it is."""
    names = [_names_in(line, known)[0] for line in _read_lines(path)]
    # The paper's own lists keep the suffix of Cityscapes' file names.
    return [_find_id(name, known, suffix="_leftImg8bit") or name for name in names]


def listed_frames(
    path: Path,
    images: Mapping[str, Path],
    masks: Mapping[str, Path],
    image_affixes: tuple[str, str] = ("", ""),
    mask_affixes: tuple[str, str] = ("", ""),
) -> list[Frame]:
    """The frames that a list names among `images` and `masks`, which are files by id.

    The affixes are what precedes and follows an id in a file's name.
    """
    frames: dict[str, Frame] = {}
    for line in _read_lines(path):
        image, *rest = _names_in(line, images)
        id = _find_id(image, images, *image_affixes) or _find_id(image, masks, *image_affixes)
        id = id or image
        # A line's own mask counts, whatever its name.
        mask_id = _find_id(rest[0], masks, *mask_affixes) if rest else id
        frame = Frame(id, images.get(id), masks.get(mask_id or ""))
        if frames.setdefault(id, frame) != frame:
            raise CissegError(f"{path} lists '{id}' twice, with different masks.")
    return list(frames.values())


def _names_in(line: str, known: Collection[str]) -> list[str]:
    """A line's id or image, then its mask if it has one. Names may hold spaces."""
    if line in known:
        return [line]
    *files, _remark = _END_OF_FILE_NAME.sub("\\1\n", line.strip(_SEPARATORS)).split("\n")
    if files:
        return files
    names = [name for name in re.split(f"[{_SEPARATORS}]+", line) if name]
    # Any other line with several words is left whole, and so reported as unknown.
    is_one_frame = len({PurePosixPath(name).name for name in names}) == 1
    return names[:1] if is_one_frame else [line.strip(_SEPARATORS)]


def _find_id(name: str, known: Collection[str], prefix: str = "", suffix: str = "") -> str | None:
    """The id in `known` that `name` is, or is the file of: `<prefix><id><suffix>.<extension>`."""
    return next((id for id in _candidates(name, prefix, suffix) if id in known), None)


def _candidates(name: str, prefix: str, suffix: str) -> Iterator[str]:
    """Longest first, because an id may include subfolders."""
    yield name
    path = PurePosixPath(name.replace("\\", "/"))
    stem = path.stem if _has_extension(name) else path.name
    folders = path.parent.parts
    for start in range(len(folders) + 1):
        yield "/".join([*folders[start:], stem.removeprefix(prefix).removesuffix(suffix)])


def _has_extension(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_EXTENSIONS
