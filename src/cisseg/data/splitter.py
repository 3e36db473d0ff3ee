"""Shares one dataset's frames among tasks, from their ids and pixel counts alone."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cisseg.data.id_lists import read_ids
from cisseg.errors import CissegError, some, suggest
from cisseg.settings import Settings

SplitRule = Literal["exclusive", "overlapped", "disjoint"]


class TaskPlan(Settings):
    """One task of a scenario: its classes, and which frames it asks for."""

    name: str | None = None
    """The task's name in tables. Default: its dataset's, or S1, S2, … if tasks share one."""
    classes: list[str] | None = None
    """The classes that are labelled in it. Default: all of its dataset's."""
    dataset: str | None = None
    """Its dataset's title. Default: the only dataset, or the one at the task's position."""
    containing: list[str] | None = None
    """Take the frames with at least one pixel of any of these classes."""
    prefixes: list[str] | None = None
    """Take the frames whose id starts with any of these, such as Cityscapes' cities."""
    images: Path | None = None
    """Take the frames that this file lists (text or JSON); a relative path starts at `--data`."""
    train: dict[str, Any] = Field(default_factory=dict)
    """Recipe keys for this task alone."""


def class_indices(names: Sequence[str] | None, classes: Sequence[str]) -> tuple[int, ...]:
    for name in names or ():
        if name not in classes:
            raise CissegError(f"Unknown class '{name}'. {suggest(name, classes)}")
    return tuple(sorted({classes.index(name) for name in (classes if names is None else names)}))


def shuffled(ids: Sequence[str], seed: str) -> list[int]:
    """Positions in an order that depends on the seed and the ids, not on library or directory."""
    keys = [hashlib.sha256(f"{seed}/{id}".encode()).digest() for id in ids]
    return sorted(range(len(ids)), key=keys.__getitem__)


def split_frames(
    ids: Sequence[str],
    counts: NDArray[np.int64],
    classes: Sequence[str],
    tasks: Sequence[TaskPlan],
    rule: SplitRule = "exclusive",
    seed: int = 0,
    root: Path = Path(),
    left_out: Collection[str] = (),
) -> list[list[int]]:
    """Deal a dataset's frames to tasks. Returns each task's frames, as positions in `ids`.

    Args:
        ids: The frames' names.
        counts: Frames × classes: how many pixels each class has.
        classes: The classes' names.
        tasks: What each task asks for.
        rule: `exclusive`, `overlapped` or `disjoint`, as in `scenario.split`.
        seed: Seeds the even shares of `exclusive`.
        root: The folder in which tasks' lists of ids are found.
        left_out: Frames that were left out, which such a list may still name.
    """

    def holds(names: Sequence[str] | None) -> NDArray[np.bool_]:
        return np.asarray(counts[:, list(class_indices(names, classes))].any(1))

    def asked_for(task: TaskPlan) -> NDArray[np.bool_] | None:
        filters = []
        if task.containing is not None:
            filters.append(holds(task.containing))
        if task.prefixes is not None:
            filters.append(_with_prefix(ids, task.prefixes))
        if task.images is not None:
            filters.append(_listed(ids, root / task.images.expanduser(), left_out))
        return np.logical_and.reduce(filters) if filters else None

    wishes = [asked_for(task) for task in tasks]
    if rule == "exclusive":
        chosen = _share_exclusively(ids, tasks, wishes, seed)
    else:
        chosen = []
        for position, (task, wish) in enumerate(zip(tasks, wishes, strict=True)):
            frames = holds(task.classes) & (True if wish is None else wish)
            for later in tasks[position + 1 :] if rule == "disjoint" else ():
                frames &= ~holds(later.classes)
            chosen.append(frames)
    return [np.flatnonzero(frames).tolist() for frames in chosen]


def hold_out(
    ids: Sequence[str], shares: Sequence[Sequence[int]], share: float, seed: int
) -> set[int]:
    """The positions in `ids` to hold out: a `share` of them, and one of each task's `shares`.

    They are drawn from the whole dataset, so that every protocol on it holds out the same frames.
    """
    if not share:
        return set()
    order = shuffled(ids, f"holdout {seed}")
    held = set(order[: round(share * len(ids))])
    for rows in map(set, shares):
        if len(rows) > 1 and not rows & held:
            held.add(next(row for row in order if row in rows))
    return held


def _share_exclusively(
    ids: Sequence[str], tasks: Sequence[TaskPlan], wishes: list[NDArray[np.bool_] | None], seed: int
) -> list[NDArray[np.bool_]]:
    """Tasks that ask for frames get them, earlier tasks first. The others share the rest evenly."""
    owner = np.full(len(ids), -1)
    for position, (task, wish) in enumerate(zip(tasks, wishes, strict=True)):
        if wish is None:
            continue
        taken = np.flatnonzero(wish & (owner >= 0))
        if len(taken) and (task.images or task.prefixes):
            raise CissegError(
                f"Task {task.name} names frames that task {tasks[owner[taken[0]]].name} already "
                f"has: {some([ids[row] for row in taken.tolist()])}."
            )
        owner[wish & (owner < 0)] = position
    rest = [row for row in shuffled(ids, f"split {seed}") if owner[row] < 0]
    sharing = [position for position, wish in enumerate(wishes) if wish is None]
    for share, position in enumerate(sharing):
        start, end = (len(rest) * edge // len(sharing) for edge in (share, share + 1))
        owner[rest[start:end]] = position
    return [owner == position for position in range(len(tasks))]


def _with_prefix(ids: Sequence[str], prefixes: Sequence[str]) -> NDArray[np.bool_]:
    for prefix in prefixes:
        if not any(id.startswith(prefix) for id in ids):
            raise CissegError(f"No frame's id starts with '{prefix}'. Ids look like '{ids[0]}'.")
    return np.array([id.startswith(tuple(prefixes)) for id in ids])


def _listed(ids: Sequence[str], path: Path, left_out: Collection[str]) -> NDArray[np.bool_]:
    known = {*ids, *left_out}
    listed = set(read_ids(path, known))
    if missing := sorted(listed - known):
        raise CissegError(f"{path} lists frames that the dataset lacks: {some(missing)}.")
    return np.array([id in listed for id in ids])
