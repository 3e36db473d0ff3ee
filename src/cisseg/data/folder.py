"""A dataset of the user's own, described in YAML."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeInt

from cisseg.classes import VOID, Color
from cisseg.data.dataset import Dataset, Frame, pair_by_name
from cisseg.data.id_lists import listed_frames
from cisseg.data.locate import IMAGE_EXTENSIONS, by_id, find_layout, named_files
from cisseg.errors import CissegError, suggest
from cisseg.settings import Settings

_Channel = Annotated[int, Field(ge=0, le=255)]
_Color = tuple[_Channel, _Channel, _Channel]
_IGNORED = "void"
_JPEG = (".jpg", ".jpeg")


class FolderSplit(Settings):
    """Where one split of a `Folder` is."""

    images: str
    """A folder, or a pattern whose `*` stands for the id, such as `img/train/*_rgb.jpg`."""
    masks: str
    """The same for the masks."""
    list: str | None = None
    """A file with a frame on each line: its id, its image's path, or that and its mask's."""


class Folder(Dataset):
    """Folders of images and masks, paired by name or by a list."""

    classes: Annotated[list[str], Field(min_length=2)]
    """Class names. Without `ids` or `colors`, a mask value is an index into this list."""
    splits: dict[str, FolderSplit]
    """Where `train` and `val` are."""
    ignore: NonNegativeInt | None = VOID
    """The mask value that is void."""
    ids: dict[NonNegativeInt, str] | None = None
    """Mask value → class name, or `void`."""
    colors: dict[str, _Color | list[_Color]] | None = None
    """Class name, or `void` → `[red, green, blue]` or a list of such, for colour masks."""

    def __post_init__(self) -> None:
        if self.ids and self.colors:
            raise ValueError("give `ids` or `colors`, not both")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a name appears twice in `classes`")
        for color, count in Counter(color for color, _ in set(self._named_colors())).items():
            if count > 1:
                raise ValueError(f"two classes have the same colour, {list(color)}")
        for name in [*(self.ids or {}).values(), *(self.colors or {})]:
            if name not in (*self.classes, _IGNORED):
                raise ValueError(f"unknown class '{name}'. {suggest(name, self.classes)}")
        if self.ids and self.ignore is not None and self.ids.get(self.ignore, _IGNORED) != _IGNORED:
            raise ValueError(f"{self.ignore} is ignored and also in `ids`; set `ignore: null`")
        if not (self.ids or self.colors) and self.ignore in range(len(self.classes)):
            raise ValueError(
                f"`ignore: {self.ignore}` is also the index of '{self.classes[self.ignore or 0]}'. "
                "Say which value means which class with `ids`"
            )

    def class_names(self) -> Sequence[str]:
        return self.classes

    def mask_values(self) -> dict[int, int] | dict[Color, int]:
        index = {_IGNORED: VOID} | {name: index for index, name in enumerate(self.classes)}
        if self.colors:
            return {color: index[name] for color, name in self._named_colors()}
        names = self.ids or dict(enumerate(self.classes))
        values = {value: index[name] for value, name in names.items()}
        return values if self.ignore is None else values | {self.ignore: VOID}

    def frames(self, root: Path, split: str) -> list[Frame]:
        if split not in self.splits:
            raise CissegError(f"{self.domain}: `splits` does not say where '{split}' is.")
        where = self.splits[split]
        patterns = [_parse(where.images), _parse(where.masks)]
        folders = [pattern.folder for pattern in patterns]
        if where.list:
            folders.append(str(PurePosixPath(where.list).parent))
        # Generic folder names could match another dataset, so only a stated root is searched.
        found: list[Path] | None = [root / folder for folder in folders]
        if not all(folder.is_dir() for folder in found or []):
            found = find_layout(root, self.domain.lower(), [folders]) if self.root else None
        if not found:
            raise CissegError(
                f"{self.domain} was not found: expected {' and '.join(folders)} in "
                f"{root.absolute()}. Check --data and the dataset's `root`."
            )
        images, masks = _files(found[0], patterns[0], found[1], patterns[1])
        if where.list:
            affixes = [(pattern.prefix, pattern.suffix) for pattern in patterns]
            listing = found[2] / PurePosixPath(where.list).name
            frames = listed_frames(listing, images, masks, *affixes)
        else:
            frames = pair_by_name(images, masks)
        if both := [frame.image for frame in frames if frame.image and frame.image == frame.mask]:
            raise CissegError(
                f"{both[0]} could be an image or a mask. Tell them apart with patterns, such as "
                f"`masks: {patterns[1].folder}/*_mask.png`."
            )
        return frames

    def _named_colors(self) -> list[tuple[Color, str]]:
        return [
            (color, name)
            for name, colors in (self.colors or {}).items()
            for color in (colors if isinstance(colors, list) else [colors])
        ]


class _Pattern(NamedTuple):
    folder: str
    prefix: str = ""
    suffix: str = ""
    extension: str = ""

    def files(self, folder: Path) -> list[tuple[str, Path]]:
        """Each file after its id. The extension only chooses among files with the same id."""
        files = list(named_files(folder, self.suffix, self.prefix, nested_ids=True))
        settled = {id for id, path in files if self.names(path)}
        return [(id, path) for id, path in files if self.names(path) or id not in settled]

    def names(self, path: Path) -> bool:
        return path.suffix.lower() == self.extension


def _parse(pattern: str) -> _Pattern:
    path = PurePosixPath(pattern.replace("\\", "/"))
    if "*" not in pattern:
        return _Pattern(str(path))
    if pattern.count("*") > 1 or "*" not in path.name:
        raise CissegError(f"The pattern '{pattern}' must have one *, in the file's name.")
    extension = path.suffix.lower() if path.suffix.lower() in IMAGE_EXTENSIONS else ""
    prefix, suffix = (path.stem if extension else path.name).split("*")
    return _Pattern(str(path.parent), prefix, suffix, extension)


def _files(
    image_folder: Path, image_pattern: _Pattern, mask_folder: Path, mask_pattern: _Pattern
) -> tuple[dict[str, Path], dict[str, Path]]:
    """Images and masks by id. A file that fits both patterns goes to the one that says more."""
    images, masks = image_pattern.files(image_folder), mask_pattern.files(mask_folder)

    def fit(path: Path, folder: Path, pattern: _Pattern) -> tuple[int, ...]:
        extension = 0 if not pattern.extension else 1 if pattern.names(path) else -1
        return len(folder.parts), len(pattern.prefix + pattern.suffix), extension

    photographed = {id for id, path in images if path.suffix.lower() in _JPEG}
    is_mask = {}
    for id, path in set(images) & set(masks):
        if id in photographed:  # A mask is never a JPEG.
            is_mask[path] = path.suffix.lower() not in _JPEG
    for path in {path for _, path in images} & {path for _, path in masks}:
        as_image = fit(path, image_folder, image_pattern)
        as_mask = fit(path, mask_folder, mask_pattern)
        if as_image != as_mask:
            is_mask[path] = as_mask > as_image
    return (
        by_id((id, path) for id, path in images if not is_mask.get(path, False)),
        by_id((id, path) for id, path in masks if is_mask.get(path, True)),
    )
