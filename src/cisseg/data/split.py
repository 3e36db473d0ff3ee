"""A split's frames as rows of a table, and resized copies of them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cisseg.data.dataset import Dataset
from cisseg.data.index import in_parallel
from cisseg.data.sizing import Pixels, Size, Sizing
from cisseg.data.store import Index, Sink, Store
from cisseg.files import digest
from cisseg.progress import progress


class LabelMap(NamedTuple):
    """Where a dataset's classes stand among a scenario's."""

    indices: tuple[int, ...]
    """The scenario's index for each class of the dataset."""
    total: int
    """The number of the scenario's classes."""
    background: int | None = None


class Row(NamedTuple):
    """What is known of a frame without reading it."""

    id: str
    size: Size
    """After resizing."""
    area: int
    """Pixels in the files."""
    counts: Sequence[int]
    """Of those, how many each class has, up to the last class that the frame shows."""
    checksum: int
    """Of the files."""
    content: str
    """Of the image's pixels; see `decode.content_of`."""
    position: int | None
    """Where the split finds its pixels. None if its files are gone."""


class Split:
    """The `rows` of `dataset`'s split `name`. `decoding` is all else that shapes their pixels."""

    def __init__(
        self, dataset: Dataset, name: str, labels: LabelMap, decoding: object, rows: Sequence[Row]
    ) -> None:
        self.dataset, self.name, self.labels, self.decoding = dataset, name, labels, decoding
        self.left_out: dict[str, str] = {}
        self._resized: dict[tuple[Sizing, tuple[int, ...] | None], Split] = {}
        self._set_rows(rows)

    def read(self, row: int) -> Pixels:
        """Height × width × (red, green, blue, label). Read-only."""
        raise NotImplementedError

    def content(self, row: int) -> str:
        """Equal for two images if their pixels are, however they are stored."""
        return self.rows[row].content

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        """Go on as if the frames with these ids were not there."""
        self.left_out = self.left_out | dict(reasons)
        self._set_rows([row for row in self.rows if row.id not in reasons])

    def resized(self, sizing: Sizing, rows: tuple[int, ...] | None = None) -> "Split":
        """The same rows at another size. Those in `rows` (default: all that change) are cached."""
        if (sizing, rows) not in self._resized:
            self._resized[sizing, rows] = _ResizedSplit(self, sizing, rows)
        return self._resized[sizing, rows]

    def _set_rows(self, rows: Sequence[Row]) -> None:
        self.rows = list(rows)
        self.ids = [row.id for row in rows]
        self.sizes = np.array([row.size for row in rows], dtype=np.int64).reshape(-1, 2)
        self.fingerprint = digest([self.decoding, self.ids, [row.checksum for row in rows]])
        self.__dict__.pop("counts", None)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """Rows × the scenario's classes: pixels at the files' own resolution."""
        counts = np.zeros((len(self.rows), self.labels.total), dtype=np.int64)
        for frame, row in zip(counts, self.rows, strict=True):
            frame[: len(row.counts)] = row.counts[: len(frame)]
        return counts


class _ResizedSplit(Split):
    def __init__(self, source: Split, sizing: Sizing, cached: Sequence[int] | None) -> None:
        rows = [
            row if row.position is None else row._replace(size=sizing.result(row.size))
            for row in source.rows
        ]
        decoding = [source.decoding, sizing.key()]
        super().__init__(source.dataset, source.name, source.labels, decoding, rows)
        self._source, self._sizing = source, sizing
        slot = [self.name, source.dataset.to_dict(), decoding, cached]
        if cached is None:
            cached = np.flatnonzero((self.sizes != source.sizes).any(1)).tolist()
        self._positions = {row: position for position, row in enumerate(cached)}
        self._store = Store(f"{self.name}, resized,", slot, [self.fingerprint, cached])
        self._store.open(self._scan, lambda: 4 * int(self.sizes[list(cached)].prod(1).sum()))

    def read(self, row: int) -> Pixels:
        stored = self._store.read(self._positions[row]) if row in self._positions else None
        return self._resize(row) if stored is None else stored.reshape(*self.sizes[row], 4)

    def _scan(self, sink: Sink | None) -> Index:
        if sink:
            frames, count = in_parallel(self._resize, self._positions), len(self._positions)
            for pixels in progress(frames, self.name, count, unit="frame", leave=False):
                sink(pixels)
        return {"frames": len(self._positions)}

    def _resize(self, row: int) -> Pixels:
        packed = Image.fromarray(self._source.read(row))
        return self._sizing.pack(packed.convert("RGB"), packed.getchannel("A"))
