"""Goes through a split's frames, and decides how many may be left out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cisseg.data.dataset import Frame
from cisseg.errors import CissegError, some

Item = TypeVar("Item")
Result = TypeVar("Result")

# More bad frames than this point to the wrong download rather than to a few stray files.
_TOLERATED_FRAMES = 3
_TOLERATED_SHARE = 0.02

SAME_SIZE = (
    "An image and its mask must have the same size as they are shown, that is, after any turn "
    "that their EXIF orientation asks for."
)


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


def unpaired(frames: Sequence[Frame], name: str, advice: str) -> dict[str, str]:
    """The frames that lack a file, with the reason. Many of them are an error."""
    if not frames:
        raise CissegError(f"{name} holds no images with the expected names. {advice}")
    left_out = {
        frame.id: "no mask" if frame.image else "no image"
        for frame in frames
        if not (frame.image and frame.mask)
    }
    refuse_many(left_out, len(frames), name, advice)
    return left_out


def describe_left_out(left_out: dict[str, str], limit: int) -> str:
    """The first `limit` frames, each with its reason."""
    return some([f"{id} ({reason})" for id, reason in left_out.items()], limit)


def is_many(bad: int, total: int) -> bool:
    """Whether `bad` frames of `total` are too many to leave out."""
    return bad > min(max(_TOLERATED_FRAMES, _TOLERATED_SHARE * total), total / 2)


def refuse_many(left_out: dict[str, str], total: int, name: str, advice: str) -> None:
    """Stop with `advice` if the split `name` has lost too many of its `total` frames."""
    if is_many(len(left_out), total):
        raise CissegError(
            f"{name}: at least {len(left_out)} of {total} frames are unusable: "
            f"{describe_left_out(left_out, 5)}.\n{advice}"
        )
