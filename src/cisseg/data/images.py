"""A selection of decoded frames, with the labels that a task may see."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cisseg.classes import VOID
from cisseg.data.sizing import Pixels, ToZoom
from cisseg.data.split import Split
from cisseg.files import digest


class Entry(NamedTuple):
    """A row of a split, and the classes that are labelled in it."""

    split: Split
    row: int
    labelled: tuple[int, ...]


@dataclass(frozen=True)
class Images:
    """A sequence of (image, labels) arrays, which also serves as a torch dataset.

    Labels are class indices, or VOID. Classes that a frame's task withholds are the scenario's
    background if it has one, and else VOID.
    """

    entries: tuple[Entry, ...] = ()

    @classmethod
    def of(cls, split: Split, rows: Iterable[int], labelled: tuple[int, ...]) -> "Images":
        """The frames of `split` at the positions `rows`, showing the classes `labelled`."""
        return cls(tuple(Entry(split, int(row), labelled) for row in rows))

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<{len(self)} images>"

    def __getitem__(self, index: int) -> tuple[Pixels, Pixels]:
        split, row, _ = self.entries[index]
        pixels = split.read(row)
        return pixels[..., :3].copy(), self.label_table(index)[pixels[..., 3]]

    def __add__(self, other: "Images") -> "Images":
        return Images(self.entries + other.entries)

    def take(self, indices: Iterable[int]) -> "Images":
        """The images at `indices`, with the same labels."""
        return Images(tuple(self.entries[index] for index in indices))

    def label_table(self, index: int) -> Pixels:
        """For each of the 256 stored labels, the class that this image's task shows, or VOID."""
        split, _, labelled = self.entries[index]
        background = split.labels.background
        table = np.full(256, VOID if background is None else background, dtype=np.uint8)
        table[[*labelled, VOID]] = [*labelled, VOID]
        return table

    def shrunk(self, crop: tuple[int, int], zoom: float) -> "Images":
        """The same images, none so large that training would shrink it even at its largest `zoom`.

        Those that are larger get antialiased down to `zoom` times `crop`, and cached.
        """
        sizing = ToZoom((crop[0], crop[1]), float(zoom))

        def shrink(entry: Entry) -> Entry:
            size = entry.split.rows[entry.row].size
            if sizing.result(size) == size:
                return entry
            return entry._replace(split=entry.split.resized(sizing))

        entries = tuple(map(shrink, self.entries))
        return self if entries == self.entries else Images(entries)

    def packed(self, index: int) -> NDArray[np.int32]:
        """Height × width words of red, green, blue and the label, *withheld ones included*."""
        split, row, _ = self.entries[index]
        return split.read(row).view(np.int32)[..., 0]

    @property
    def ids(self) -> list[str]:
        """Each frame's name in its dataset."""
        return [split.ids[row] for split, row, _ in self.entries]

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """Frames × 2: each one's height and width."""
        return np.array([e.split.sizes[e.row] for e in self.entries], np.int64).reshape(-1, 2)

    @property
    def nbytes(self) -> int:
        """The memory that they take when decoded, at 4 bytes a pixel."""
        return 4 * int(self.sizes.prod(1).sum())

    @cached_property
    def pixel_counts(self) -> NDArray[np.int64]:
        """Frames × classes: pixels of each label that is shown, at the files' own resolution."""
        classes = self.entries[0].split.labels.total if self.entries else 0
        counts = np.zeros((len(self), classes), dtype=np.int64)
        for shown, (split, row, labelled) in zip(counts, self.entries, strict=True):
            shown[list(labelled)] = split.counts[row, list(labelled)]
            if split.labels.background is not None:
                shown[split.labels.background] += split.counts[row].sum() - shown.sum()
        return counts

    @cached_property
    def class_shares(self) -> NDArray[np.float64]:
        """The share of all pixels that is labelled with each class."""
        area = sum(split.rows[row].area for split, row, _ in self.entries)
        return self.pixel_counts.sum(0) / area

    @cached_property
    def epoch(self) -> NDArray[np.int64]:
        """The indices that one epoch shows."""
        return np.repeat(np.arange(len(self)), [e.split.dataset.repeat for e in self.entries])

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two selections if they hold the same pixels and labels."""
        described = []
        for split, row, labelled in self.entries:
            background = [] if split.labels.background is None else [split.labels.background]
            described.append([split.fingerprint, split.dataset.repeat, row, labelled, *background])
        return digest(described)
