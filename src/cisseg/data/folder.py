"""A dataset of the user's own, described in YAML."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field, NonNegativeInt

from cisseg.classes import VOID, Color
from cisseg.data.dataset import Dataset, Frame, pair_by_name
from cisseg.data.id_lists import read_ids
from cisseg.data.locate import IMAGE_EXTENSIONS, files_by_id, find_layout
from cisseg.errors import CissegError, suggest
from cisseg.settings import Settings

_Channel = Annotated[int, Field(ge=0, le=255)]
_IGNORED = "void"


class FolderSplit(Settings):
    images: str
    """A folder, or a pattern whose `*` stands for the id, such as `img/train/*_rgb.jpg`."""
    masks: str
    """The same for the masks."""
    list: str | None = None
    """A file of ids, one a line, for splits that share their folders."""


class Folder(Dataset):
    classes: Annotated[list[str], Field(min_length=2)]
    """Class names. Without `ids` or `colors`, a mask value is an index into this list."""
    splits: dict[str, FolderSplit]
    """Where `train` and `val` are."""
    ignore: NonNegativeInt | None = VOID
    """The mask value that is void."""
    ids: dict[NonNegativeInt, str] | None = None
    """Mask value → class name, or `void`."""
    colors: dict[str, tuple[_Channel, _Channel, _Channel]] | None = None
    """Class name, or `void` → `[red, green, blue]`, for masks that are colour pictures."""

    def __post_init__(self) -> None:
        if self.ids and self.colors:
            raise ValueError("give `ids` or `colors`, not both")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a name appears twice in `classes`")
        if self.colors and len(set(self.colors.values())) < len(self.colors):
            raise ValueError("two classes have the same colour")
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
            return {color: index[name] for name, color in self.colors.items()}
        names = self.ids or dict(enumerate(self.classes))
        values = {value: index[name] for value, name in names.items()}
        return values if self.ignore is None else values | {self.ignore: VOID}

    def frames(self, root: Path, split: str) -> list[Frame]:
        if split not in self.splits:
            raise CissegError(f"{self.domain}: `splits` does not say where '{split}' is.")
        where = self.splits[split]
        patterns = [_parse(where.images), _parse(where.masks)]
        folders = [folder for folder, _, _ in patterns]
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
        images, masks = (
            files_by_id(folder, suffix, prefix, nested_ids=True)
            for folder, (_, prefix, suffix) in zip(found, patterns, strict=False)
        )
        if found[0] == found[1]:
            mask_files = set(masks.values())
            images = {id: path for id, path in images.items() if path not in mask_files}
        if not where.list:
            return pair_by_name(images, masks)
        listed = read_ids(found[2] / PurePosixPath(where.list).name)
        return [Frame(id, images.get(id), masks.get(id)) for id in sorted(listed)]


def _parse(pattern: str) -> tuple[str, str, str]:
    """A pattern's folder, and what precedes and follows the id in a file's name."""
    path = PurePosixPath(pattern.replace("\\", "/"))
    if "*" not in pattern:
        return str(path), "", ""
    if pattern.count("*") > 1 or "*" not in path.name:
        raise CissegError(f"The pattern '{pattern}' must have one *, in the file's name.")
    stem = path.stem if path.suffix.lower() in IMAGE_EXTENSIONS else path.name
    prefix, suffix = stem.split("*")
    return str(path.parent), prefix, suffix
