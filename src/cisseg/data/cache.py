"""Decodes a split once into a memory-mapped file, and notices when its source changes."""

import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from cisseg.data.dataset import Dataset, Frame
from cisseg.data.decode import Decoded, Pixels, decode, scaled_size
from cisseg.data.index import Pair, describe_left_out, in_parallel, usable_pairs
from cisseg.errors import CissegError
from cisseg.files import atomic_write, cache_folder, digest, write_json

log = logging.getLogger(__name__)

_CACHE_VERSION = 1
_SPARE_BYTES = 1 << 30  # Checkpoints often share the disk.


class DecodedSplit:
    """One split of one dataset. Without room for the cache, it decodes on every read."""

    def __init__(
        self, dataset: Dataset, root: Path, split: str, height: int | None, keep_pixels: bool = True
    ) -> None:
        self.dataset, self.height, self._keep_pixels = dataset, height, keep_pixels
        self.name = f"{dataset.domain} {split}"
        self._values = dataset.mask_values()
        frames = sorted(dataset.frames(root, split), key=lambda frame: frame.id)
        self._files: dict[str, Any] = {frame.id: (frame.image, frame.mask) for frame in frames}
        if len(self._files) < len(frames):
            raise CissegError(f"{self.name} lists a frame id twice.")
        decoding = [_CACHE_VERSION, height, sorted(self._values.items())]
        slot = digest([decoding, str(root.resolve()), dataset.plugin_name(), self.name])
        self._pixels: Pixels | None = None
        index = self._open(frames, cache_folder() / "images" / slot)

        self.ids: list[str] = index["ids"]
        self.left_out: dict[str, str] = index["left_out"]
        self.sizes = np.array(index["sizes"], dtype=np.int64)
        self.counts = np.array(index["counts"], dtype=np.int64)
        self.areas = np.array(index["areas"], dtype=np.int64)
        self.fingerprint = digest([decoding[1:], self.ids, index["checksums"]])
        self._starts = np.concatenate([[0], self.sizes.prod(1).cumsum()])
        if not self.counts.any():
            raise CissegError(f"{self.name} has no labels: every pixel of its masks is void.")
        if self.left_out:
            log.warning("%s: left out %s", self.name, describe_left_out(self.left_out, 20))

    def read(self, row: int) -> Pixels:
        """Height × width × (red, green, blue, label). Read-only."""
        if self._pixels is None:
            return self._decode(self.ids[row]).pixels
        return self._pixels[self._starts[row] : self._starts[row + 1]].reshape(*self.sizes[row], 4)

    def _decode(self, id: str, want_pixels: bool = True) -> Decoded:
        image, mask = self._files[id]
        return decode(image, mask, self._values, self.height, want_pixels)

    def _open(self, frames: Sequence[Frame], folder: Path) -> dict[str, Any]:
        stamp = digest([[frame.id, _stamp(frame.image), _stamp(frame.mask)] for frame in frames])
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                return self._open_locked(frames, folder, stamp)
        except OSError as error:
            log.warning("Cannot write the cache (%s). %s", error, _UNCACHED)
            return self._scan(*self._pairs(frames), sink=None)

    def _open_locked(self, frames: Sequence[Frame], folder: Path, stamp: str) -> dict[str, Any]:
        index_file, pixel_file = folder / f"{stamp}.json", folder / f"{stamp}.rgbl"
        for stale in set(folder.iterdir()) - {index_file, pixel_file, folder / "lock"}:
            stale.unlink()
        index = _read_index(index_file)
        if self._keep_pixels and index.get("images_not_decoded"):
            index = {}  # An unreadable image must stop a run now, even without room for the cache.
        if index and pixel_file.exists() and pixel_file.stat().st_size == _bytes(index["sizes"]):
            self._pixels = _map(pixel_file)
        elif not index or self._keep_pixels:
            pairs, left_out = self._pairs(frames)
            if self._keep_pixels and self._has_room(pairs, folder):
                with atomic_write(pixel_file) as sink:
                    index = self._scan(pairs, left_out, sink)
                self._pixels = _map(pixel_file)
            index = index or self._scan(pairs, left_out, sink=None)
            write_json(index_file, index)
        return index

    def _pairs(self, frames: Sequence[Frame]) -> tuple[list[Pair], dict[str, str]]:
        return usable_pairs(frames, self.name, self.dataset.pairing_advice)

    def _has_room(self, pairs: list[Pair], folder: Path) -> bool:
        needed = _bytes([scaled_size(pair.size, self.height) for pair in pairs])
        free = shutil.disk_usage(folder).free
        size = tqdm.format_sizeof(needed, "B")
        if needed + _SPARE_BYTES > free:
            log.warning(
                "%s needs a cache of %s; %s lacks room. %s", self.name, size, folder, _UNCACHED
            )
            return False
        log.info(
            "Decoding %s (%d frames, such as %s) into a cache of %s in %s",
            self.name,
            len(pairs),
            pairs[0].image,
            size,
            folder,
        )
        return True

    def _scan(
        self, pairs: list[Pair], left_out: dict[str, str], sink: IO[bytes] | None
    ) -> dict[str, Any]:
        ids = [pair.id for pair in pairs]
        counts, checksums = [], []
        classes = len(self.dataset.class_names())
        frames = in_parallel(lambda id: self._decode(id, self._keep_pixels), ids)
        for frame in tqdm(frames, self.name, len(ids), unit="frame", leave=False, disable=None):
            if sink:
                sink.write(frame.pixels.data)
            counts.append(frame.counts[:classes].tolist())
            checksums.append(frame.checksum)
        return {
            "ids": ids,
            "left_out": left_out,
            "sizes": [scaled_size(pair.size, self.height) for pair in pairs],
            "counts": counts,
            "areas": [pair.size[0] * pair.size[1] for pair in pairs],
            "checksums": checksums,
            "images_not_decoded": not self._keep_pixels,
        }


_UNCACHED = "Images will be decoded at every step, which is slower; CISSEG_CACHE moves the cache."


def _stamp(path: Path | None) -> list[object]:
    if path is None:
        return []
    try:
        status = path.stat()
    except OSError as error:
        raise CissegError(f"Cannot read {path}: {error.strerror}.") from error
    # The change time catches a replacement that keeps both size and modification time.
    return [path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _read_index(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _bytes(sizes: Sequence[Sequence[int]]) -> int:
    return 4 * sum(height * width for height, width in sizes)


def _map(path: Path) -> Pixels:
    return np.asarray(np.memmap(path, dtype=np.uint8, mode="r")).reshape(-1, 4)
