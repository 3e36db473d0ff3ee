"""Checks every file of a split and records what the rest of cisseg needs to know about it."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from cisseg.data.dataset import Frame
from cisseg.data.decode import picture_size
from cisseg.errors import CissegError, some

Item = TypeVar("Item")
Result = TypeVar("Result")

# More bad frames than this point to the wrong download rather than to a few stray files.
_TOLERATED_FRAMES = 3
_TOLERATED_SHARE = 0.02


class Pair(NamedTuple):
    id: str
    image: Path
    mask: Path
    size: tuple[int, int]


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads, a bounded number of results ahead. Pillow decodes without the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, 32)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def usable_pairs(
    frames: Sequence[Frame], name: str, advice: str
) -> tuple[list[Pair], dict[str, str]]:
    """The frames whose image and mask fit together, and the reason why each other does not."""
    left_out = {
        frame.id: "no mask" if frame.image else "no image"
        for frame in frames
        if not (frame.image and frame.mask)
    }
    _refuse_many(left_out, len(frames), name, advice)
    pairs = []
    for id, image, mask in frames:
        if image and mask:
            size, mask_size = picture_size(image), picture_size(mask)
            if size == mask_size:
                pairs.append(Pair(id, image, mask, size))
            else:
                left_out[id] = f"image {size[1]}×{size[0]}, mask {mask_size[1]}×{mask_size[0]}"
    _refuse_many(left_out, len(frames), name, "An image and its mask must have the same size.")
    return pairs, left_out


def describe_left_out(left_out: dict[str, str], limit: int) -> str:
    return some([f"{id} ({reason})" for id, reason in left_out.items()], limit)


def _refuse_many(left_out: dict[str, str], total: int, name: str, advice: str) -> None:
    if not total:
        raise CissegError(f"{name} holds no images with the expected names. {advice}")
    if len(left_out) > min(max(_TOLERATED_FRAMES, _TOLERATED_SHARE * total), total / 2):
        raise CissegError(
            f"{name}: {len(left_out)} of {total} frames are unusable: "
            f"{describe_left_out(left_out, 5)}.\n{advice}"
        )
