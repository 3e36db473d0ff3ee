"""Finds a dataset's folders and files however its archives were unpacked."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cisseg.errors import CissegError, some

IMAGE_EXTENSIONS = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".avif", ".webp"}
IMAGE_EXTENSIONS |= {".bmp", ".gif", ".tif", ".tiff", ".tga", ".ppm", ".pgm", ".pbm", ".pnm"}
# Pillow reads these only with plug-ins. They count, so that they are refused and not overlooked.
IMAGE_EXTENSIONS |= {".heic", ".heif", ".jxl"}


def find_layout(root: Path, name: str, layouts: Sequence[Sequence[str]]) -> list[Path] | None:
    """The folders of the first layout that is complete under `root`, or None.

    A layout is a list of relative folders. Each may sit a level or two deeper, as it does
    when every zip is unpacked into a folder of its own.
    """
    children = _subfolders(root)
    if named := [folder for folder in children if folder.name.lower() == name]:
        # Its neighbours may be other datasets in the same layout, so they are not searched.
        return _search(_only(named), layouts) or _search(root, layouts, depth=0)
    named = [f for child in children for f in _subfolders(child) if f.name.lower() == name]
    found = (named and _search(_only(named), layouts)) or _search(root, layouts)
    return found or (None if root.absolute().name.lower() == name else _from_inside(root, layouts))


def _search(base: Path, layouts: Sequence[Sequence[str]], depth: int = 2) -> list[Path] | None:
    levels = [[base]]
    while True:
        for layout in layouts:
            found = [_nearest(levels, folder) for folder in layout]
            if all(found):
                return [_only(matches) for matches in found]
        if len(levels) > depth:
            return None
        levels.append([child for parent in levels[-1] for child in _subfolders(parent)])


def _from_inside(root: Path, layouts: Sequence[Sequence[str]]) -> list[Path] | None:
    """Handles a root that is one level too low. Never strays into a neighbouring copy."""
    root = root.absolute()
    levels = [[root.parent], _subfolders(root.parent)]
    for layout in layouts:
        found = [_nearest(levels, folder) for folder in layout]
        if all(found) and any(path.is_relative_to(root) for paths in found for path in paths):
            return [_only(matches) for matches in found]
    return None


def _nearest(levels: list[list[Path]], relative: str) -> list[Path]:
    for level in levels:
        # os.path.isdir, unlike Path.is_dir, answers False for other people's private folders.
        if matches := [base / relative for base in level if os.path.isdir(base / relative)]:  # noqa: PTH112
            return matches
    return []


def _only(matches: list[Path]) -> Path:
    if len({match.resolve() for match in matches}) > 1:
        raise CissegError(
            f"Found more than one copy of a dataset: {some(matches)}.\n"
            "Point --data, or the dataset's `root`, at the one to use."
        )
    return matches[0]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What `folder` holds, less the litter that macOS and Jupyter leave."""
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.name[0] != "." and entry.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def _subfolders(folder: Path) -> list[Path]:
    try:
        return [Path(entry) for entry in _entries(folder) if entry.is_dir()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def all_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under `folder` that is not hidden, following links but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from all_files(Path(entry), ancestors | {real})
        else:
            yield Path(entry)


def named_files(
    folder: Path, suffix: str = "", prefix: str = "", nested_ids: bool = False
) -> Iterator[tuple[str, Path]]:
    """Each picture named `<prefix><id><suffix>.<any extension>` under `folder`, after its id.

    With `nested_ids`, a file's subfolders are part of its id.
    """
    for path in all_files(folder):
        stem = path.stem
        is_named = stem.startswith(prefix) and stem.endswith(suffix)
        if is_named and path.suffix.lower() in IMAGE_EXTENSIONS:
            id = stem.removeprefix(prefix).removesuffix(suffix)
            yield (path.parent.relative_to(folder) / id).as_posix() if nested_ids else id, path


def by_id(files: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """The same `files`, if no two have one id."""
    found: dict[str, Path] = {}
    for id, path in files:
        if found.setdefault(id, path) != path:
            raise CissegError(f"Two files have the id '{id}': {found[id]} and {path}. Remove one.")
    return found


def files_by_id(folder: Path, suffix: str = "") -> dict[str, Path]:
    """The pictures named `<id><suffix>.<any extension>` under `folder`."""
    return by_id(named_files(folder, suffix))
