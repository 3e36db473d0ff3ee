"""One entry of the cache on disk: an index, and a memory-mapped file of frames' pixels."""

import json
import logging
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from tqdm.auto import tqdm

from cisseg.data.sizing import Pixels
from cisseg.files import atomic_write, cache_folder, digest, write_json

log = logging.getLogger(__name__)

Index = dict[str, Any]
Sink = Callable[[Pixels], None]

_VERSION = 2
_SPARE_BYTES = 1 << 30  # Checkpoints often share the disk.
_UNCACHED = "Images will be decoded at every step, which is slower; CISSEG_CACHE moves the cache."


class Store:
    """Frames that are costly to make. Where they cannot be kept, `read` returns None.

    `name` is for messages. `slot` is plain data that says what the frames are, and `stamp` says
    which version of their source they come from: a slot keeps only its latest stamp.
    """

    def __init__(self, name: str, slot: Any, stamp: Any) -> None:
        self.name = name
        self._folder = cache_folder() / "images" / digest([_VERSION, PIL.__version__, slot])
        self._index_file = self._folder / f"{digest(stamp)}.json"
        self._pixel_file = self._index_file.with_suffix(".rgbl")
        self._bytes: Pixels | None = None
        self._intact: dict[int, bool] = {}

    def open(
        self,
        scan: Callable[[Sink | None], Index],
        needed: Callable[[], int] | None,
        usable: Callable[[Index], bool] = bool,
    ) -> Index:
        """The index, from disk or else from `scan`, which also hands each frame to its argument.

        `needed` estimates the frames' bytes; without it, no frames are written. A stored index
        that is not `usable` is made again.
        """
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / "lock"):
                return self._open_locked(scan, needed, usable)
        except OSError as error:
            log.warning("Cannot write the cache (%s). %s", error, _UNCACHED)
            return scan(None)

    def read(self, position: int) -> Pixels | None:
        """The bytes of a frame, which are checked the first time that they are read."""
        if self._bytes is None:
            return None
        frame = self._bytes[self._starts[position] : self._starts[position + 1]]
        if position not in self._intact:
            self._intact[position] = zlib.crc32(frame.data) == self._checksums[position]
            if not self._intact[position]:
                self._discard()
        return frame if self._intact[position] else None

    def _open_locked(
        self,
        scan: Callable[[Sink | None], Index],
        needed: Callable[[], int] | None,
        usable: Callable[[Index], bool],
    ) -> Index:
        current = {self._index_file, self._pixel_file, self._folder / "lock"}
        for stale in set(self._folder.iterdir()) - current:
            stale.unlink()
        entry = self._load()
        if entry and not usable(entry["index"]):
            entry = {}
        if entry and self._map(entry["frames"]):
            return entry["index"]
        self._pixel_file.unlink(missing_ok=True)
        if needed and self._has_room(needed()):
            entry = self._write_frames(scan)
        elif entry:
            return entry["index"]
        else:
            entry = {"index": scan(None), "frames": []}
        write_json(self._index_file, entry | {"digest": digest(entry)})
        self._map(entry["frames"])
        return entry["index"]

    def _load(self) -> dict[str, Any]:
        """Empty if the index is missing or damaged."""
        try:
            entry = json.loads(self._index_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return entry if isinstance(entry, dict) and entry.pop("digest", "") == digest(entry) else {}

    def _write_frames(self, scan: Callable[[Sink | None], Index]) -> dict[str, Any]:
        frames = []
        with atomic_write(self._pixel_file) as file:

            def sink(pixels: Pixels) -> None:
                file.write(pixels.data)
                frames.append([pixels.nbytes, zlib.crc32(pixels.data)])

            return {"index": scan(sink), "frames": frames}

    def _map(self, frames: list[list[int]]) -> bool:
        """Map the file, if it is as long as `frames`, each a length and a checksum, say."""
        self._starts = np.cumsum([0, *(length for length, _ in frames)])
        self._checksums = [checksum for _, checksum in frames]
        file = self._pixel_file
        if frames and file.exists() and file.stat().st_size == self._starts[-1]:
            self._bytes = np.asarray(np.memmap(file, dtype=np.uint8, mode="r"))
        return self._bytes is not None

    def _has_room(self, needed: int) -> bool:
        size = tqdm.format_sizeof(needed, "B")
        if needed + _SPARE_BYTES > shutil.disk_usage(self._folder).free:
            message = "%s needs a cache of %s; %s lacks room. %s"
            log.warning(message, self.name, size, self._folder, _UNCACHED)
            return False
        log.info("Decoding %s into a cache of %s in %s", self.name, size, self._folder)
        return True

    def _discard(self) -> None:
        with suppress(OSError):  # Another frame, or another process, may have been first.
            self._index_file.unlink()
            log.warning(
                "%s is damaged. Its bad frames are decoded again, and the next run rebuilds it.",
                self._pixel_file,
            )
