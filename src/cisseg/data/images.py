"""A selection of decoded frames, with the labels that a task may see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cisseg.classes import VOID
from cisseg.data.cache import DecodedSplit
from cisseg.data.decode import Pixels
from cisseg.files import digest


class Entry(NamedTuple):
    split: DecodedSplit
    row: int
    labelled: tuple[int, ...]


@dataclass(frozen=True)
class Images:
    """A sequence of (image, labels) arrays, which also serves as a torch dataset.

    Labels are class indices; void pixels and classes that the frame's task withholds are VOID.
    """

    entries: tuple[Entry, ...] = ()

    @classmethod
    def of(cls, split: DecodedSplit, rows: Iterable[int], labelled: tuple[int, ...]) -> "Images":
        return cls(tuple(Entry(split, int(row), labelled) for row in rows))

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<{len(self)} images>"

    def __getitem__(self, index: int) -> tuple[Pixels, Pixels]:
        split, row, labelled = self.entries[index]
        pixels = split.read(row)
        visible = np.full(256, VOID, dtype=np.uint8)
        visible[list(labelled)] = labelled
        return pixels[..., :3].copy(), visible[pixels[..., 3]]

    def __add__(self, other: "Images") -> "Images":
        return Images(self.entries + other.entries)

    def take(self, indices: Iterable[int]) -> "Images":
        return Images(tuple(self.entries[index] for index in indices))

    def packed(self, index: int) -> NDArray[np.int32]:
        """Height × width words of red, green, blue and the label, *withheld ones included*."""
        split, row, _ = self.entries[index]
        return split.read(row).view(np.int32)[..., 0]

    @property
    def ids(self) -> list[str]:
        return [split.ids[row] for split, row, _ in self.entries]

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.array([split.sizes[row] for split, row, _ in self.entries]).reshape(-1, 2)

    @property
    def nbytes(self) -> int:
        return 4 * int(self.sizes.prod(1).sum())

    @cached_property
    def pixel_counts(self) -> NDArray[np.int64]:
        """Frames × classes: labelled pixels at the files' own resolution."""
        counts = np.zeros((len(self), self.entries[0].split.counts.shape[1]), dtype=np.int64)
        for index, (split, row, labelled) in enumerate(self.entries):
            counts[index, list(labelled)] = split.counts[row, list(labelled)]
        return counts

    @cached_property
    def class_shares(self) -> NDArray[np.float64]:
        """The share of all pixels that is labelled with each class."""
        return self.pixel_counts.sum(0) / sum(split.areas[row] for split, row, _ in self.entries)

    @cached_property
    def epoch(self) -> NDArray[np.int64]:
        """The indices that one epoch shows."""
        return np.repeat(np.arange(len(self)), [e.split.dataset.repeat for e in self.entries])

    @cached_property
    def fingerprint(self) -> str:
        described: Sequence[Any] = [
            (split.fingerprint, split.dataset.repeat, row, labelled)
            for split, row, labelled in self.entries
        ]
        return digest(described)
