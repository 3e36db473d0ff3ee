"""Decodes a split once into the cache, and notices when its source changes."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cisseg.classes import VOID
from cisseg.data.dataset import Dataset, Frame
from cisseg.data.decode import Decoded, content_of, decode, read_image, sketch_of
from cisseg.data.index import SAME_SIZE, describe_left_out, in_parallel, refuse_many, unpaired
from cisseg.data.masks import refuse_doubtful
from cisseg.data.pictures import image_size
from cisseg.data.sizing import CenterSquare, Pixels, Sizing, ToHeight
from cisseg.data.split import LabelMap, Row, Split
from cisseg.data.store import Index, Sink, Store
from cisseg.errors import CissegError
from cisseg.progress import progress

log = logging.getLogger(__name__)


class DecodedSplit(Split):
    """One split of one dataset. Without room for the cache, it decodes on every read.

    Frames are resized to `height`, or to a centre square of side `square`. Without `keep_pixels`,
    files are only checked. `labels` places the classes in a scenario's list (default: the
    dataset's own), and `frames` replaces those that the dataset lists.
    """

    def __init__(
        self,
        dataset: Dataset,
        root: Path,
        split: str,
        height: int | None,
        keep_pixels: bool = True,
        *,
        labels: LabelMap | None = None,
        square: int | None = None,
        frames: Sequence[Frame] | None = None,
    ) -> None:
        count = len(dataset.class_names())
        labels = labels or LabelMap(tuple(range(count)), count)
        self._sizing = ToHeight(height) if square is None else CenterSquare(square)
        self._values, self._keep_pixels = _mask_values(dataset, labels), keep_pixels
        decoding = decoding_of(dataset, labels, self._sizing)
        super().__init__(dataset, f"{dataset.domain} {split}", labels, decoding, [])

        frames = dataset.frames(root, split) if frames is None else frames
        self._frames = sorted(frames, key=lambda frame: frame.id)
        self._files: dict[str, Any] = {id: files for id, *files in self._frames}
        if len(self._files) < len(frames):
            raise CissegError(f"{self.name} lists a frame id twice.")
        index = self._open(root)
        self.left_out = index["left_out"]
        self._set_rows([Row(id, tuple(size), *rest) for id, size, *rest in index["rows"]])
        if not self.counts.any():
            raise CissegError(f"{self.name} has no labels: every pixel of its masks is void.")
        if self.left_out:
            log.warning("%s: left out %s", self.name, describe_left_out(self.left_out, 20))

    def read(self, row: int) -> Pixels:
        frame = self.rows[row]
        assert frame.position is not None
        stored = self._store.read(frame.position)
        return self._decode(frame.id).pixels if stored is None else stored.reshape(*frame.size, 4)

    def content(self, row: int) -> str:
        frame = self.rows[row]
        if frame.content == sketch_of(frame.content):  # The image was only skimmed.
            self.rows[row] = frame._replace(
                content=content_of(read_image(self._files[frame.id][0]))
            )
        return self.rows[row].content

    def _open(self, root: Path) -> Index:
        slot = [self.decoding, self.dataset.palette, str(root.resolve()), self.name]
        stamp = [[id, _stamp(image), _stamp(mask)] for id, image, mask in self._frames]
        example = next((frame.image for frame in self._frames if frame.image), root)
        title = f"{self.name} ({len(self._frames)} frames, such as {example})"
        self._store = Store(title, [*slot, self.dataset.plugin_name()], stamp)
        if not self._keep_pixels:
            return self._store.open(self._scan, needed=None)
        # An unreadable image must stop a run now, even without room for the cache.
        return self._store.open(self._scan, self._bytes, usable=lambda index: index["decoded"])

    def _decode(self, id: str, want_pixels: bool = True) -> Decoded:
        image, mask = self._files[id]
        return decode(image, mask, self._values, self.dataset.palette, self._sizing, want_pixels)

    def _unpaired(self) -> dict[str, str]:
        return unpaired(self._frames, self.name, self.dataset.pairing_advice)

    def _bytes(self) -> int:
        left_out = self._unpaired()
        images = [image for id, (image, _) in self._files.items() if id not in left_out]
        sizes = [self._sizing.result(image_size(image)) for image in images]
        return 4 * sum(height * width for height, width in sizes)

    def _scan(self, sink: Sink | None) -> Index:
        left_out = self._unpaired()
        ids = [id for id in self._files if id not in left_out]
        rows: list[Row] = []
        readings, totals = {}, np.zeros(256, dtype=np.int64)
        frames = in_parallel(lambda id: self._decode(id, self._keep_pixels), ids)
        shown = progress(frames, self.name, len(ids), unit="frame", leave=False)
        for id, frame in zip(ids, shown, strict=True):
            if frame.misfit:
                left_out[id] = frame.misfit
                refuse_many(left_out, len(self._frames), self.name, SAME_SIZE)
                continue
            if sink:
                sink(frame.pixels)
            size, area = self._sizing.result(frame.size), frame.size[0] * frame.size[1]
            counts = np.trim_zeros(frame.counts[:VOID], "b").tolist()
            rows.append(Row(id, size, area, counts, frame.checksum, frame.content, len(rows)))
            readings[self._files[id][1]] = frame.reading
            totals += frame.counts
        refuse_doubtful(self.name, readings, totals, len(self._values))
        return {"rows": rows, "left_out": left_out, "decoded": self._keep_pixels}


def decoding_of(dataset: Dataset, labels: LabelMap, sizing: Sizing) -> object:
    """What turns a split's files into its pixels, as plain data."""
    return [sizing.key(), sorted(_mask_values(dataset, labels).items())]


def _mask_values(dataset: Dataset, labels: LabelMap) -> dict[Any, int]:
    """Each value or colour that a mask may hold, and the scenario's index of its class."""
    indices = dict(enumerate(labels.indices)) | {VOID: VOID}
    values = dataset.mask_values()
    if unknown := sorted(set(values.values()) - set(indices)):
        raise CissegError(
            f"{dataset.domain}'s mask_values() names the class {unknown[0]}, but it has only "
            f"{len(labels.indices)} classes."
        )
    return {value: indices[index] for value, index in values.items()}


def _stamp(path: Path | None) -> list[object]:
    if path is None:
        return []
    try:
        status = path.stat()
    except OSError as error:
        raise CissegError(f"Cannot read {path}: {error.strerror}.") from error
    # The change time catches a replacement that keeps both size and modification time. Files
    # of one archive can share all three, so the folder is part of the stamp too.
    return [os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
