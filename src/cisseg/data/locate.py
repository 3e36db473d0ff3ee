"""Finds a dataset's folders and files however its archives were unpacked."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cisseg.errors import CissegError, some

IMAGE_EXTENSIONS = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm"}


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


def image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every picture under `folder`, following links but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from image_files(Path(entry), ancestors | {real})
        elif (path := Path(entry)).suffix.lower() in IMAGE_EXTENSIONS:
            yield path


def files_by_id(
    folder: Path, suffix: str = "", prefix: str = "", nested_ids: bool = False
) -> dict[str, Path]:
    """Pictures named `<prefix><id><suffix>.<any extension>` under `folder`.

    With `nested_ids`, a file's subfolders are part of its id.
    """
    found: dict[str, Path] = {}
    for path in image_files(folder):
        stem = path.stem
        if not (stem.startswith(prefix) and stem.endswith(suffix)):
            continue
        id = stem.removeprefix(prefix).removesuffix(suffix)
        if nested_ids:
            id = (path.parent.relative_to(folder) / id).as_posix()
        if found.setdefault(id, path) != path:
            raise CissegError(f"Two files have the id '{id}': {found[id]} and {path}. Remove one.")
    return found
