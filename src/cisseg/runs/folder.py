"""Reads and writes the files of a run that is being trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from cisseg.data.decode import Pixels
from cisseg.errors import CissegError
from cisseg.files import atomic_write, write_json
from cisseg.models import Segmenter
from cisseg.results import FORMAT_VERSION, RunFiles, read_json
from cisseg.results.layout import read_record
from cisseg.runs.checkpoint import Checkpoint
from cisseg.runs.tensors import load_tensors, save_tensors
from cisseg.runs.weights import network_content
from cisseg.runtime import distributed


class RunFolder:
    """Only the first process writes. Without a path, nothing is stored."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.files = RunFiles(path or Path())
        self.writes = path is not None and distributed.rank() == 0
        self._state_file = self.files.folder / "state.pt"
        self._frames_file = self.files.folder / "frames.json"

    @contextmanager
    def claimed(self) -> Iterator[dict[str, Any] | None]:
        """Lock the folder, and yield the record of the run that it holds, if any."""
        if self.path is None:
            yield None
            return
        lock = FileLock(self.files.lock)
        try:
            yield distributed.on_first(lambda: self._claim(lock))
        finally:
            lock.release()

    def _claim(self, lock: FileLock) -> dict[str, Any] | None:
        self.refuse_foreign()
        self.files.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise CissegError(
                f"Another process is training in {self.path}. Wait, or use another --out."
            ) from None
        return self.load_record()

    def refuse_foreign(self) -> None:
        """Refuse a path that holds something other than a run."""
        if self.path is None:
            return
        if self.path.is_file():
            raise CissegError(f"{self.path} is a file. --out must be a folder.")
        if not self.holds_run() and any(self.path.glob("[!.]*")):
            raise CissegError(
                f"{self.path} holds other files and is not a run. Use a new or empty --out."
            )

    def holds_run(self) -> bool:
        return self.path is not None and self.files.record.exists()

    def load_record(self) -> dict[str, Any] | None:
        return read_record(self.files.record) if self.holds_run() else None

    def load_results(self) -> dict[str, Any]:
        """`stages`, and whether the run is `finished`."""
        if self.holds_run() and self.files.results.exists():
            return read_json(self.files.results)
        return {"stages": [], "finished": False}

    def load_frames(self) -> dict[str, Any]:
        """By dataset, the facts about its training frames that outlast their files."""
        if self.holds_run() and self._frames_file.exists():
            return read_json(self._frames_file)["frames"]
        return {}

    def load_checkpoint(self) -> Checkpoint:
        """The latest one; for a finished run, its equivalent; for a new run, an empty one."""
        if self.holds_run() and self.files.checkpoint.exists():
            return Checkpoint.from_content(load_tensors(self.files.checkpoint))
        results = self.load_results()
        if results["stages"] and not results["finished"]:
            raise CissegError(
                f"{self.files.checkpoint} is missing. Restore it, or use another --out."
            )
        if not (results["stages"] and self._state_file.exists()):
            return Checkpoint(results["stages"])
        state = load_tensors(self._state_file)
        return Checkpoint(results["stages"], state["states"], None, state["told_last"])

    def save_record(self, record: dict[str, Any]) -> None:
        if self.writes:
            write_json(self.files.record, record, indent=1)

    def save_frames(self, frames: dict[str, Any]) -> None:
        if self.writes:
            content = {"format": FORMAT_VERSION, "frames": self.load_frames() | frames}
            write_json(self._frames_file, content)

    def save_weights(self, index: int, network: Segmenter) -> None:
        if self.writes:
            save_tensors(self.files.weights(index), network_content(network))

    def save_samples(self, index: int, domain: int, samples: list[Pixels]) -> None:
        for number, sample in enumerate(samples):
            with atomic_write(self.files.sample(index, domain, number)) as file:
                Image.fromarray(sample).save(file, "PNG")

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.writes:
            save_tensors(self.files.checkpoint, vars(checkpoint))

    def save_stages(self, checkpoint: Checkpoint) -> None:
        """The checkpoint and then its results, so that a crash between the two loses nothing."""
        self.save_checkpoint(checkpoint)
        self._save_results(checkpoint, finished=False)

    def finish(self, checkpoint: Checkpoint) -> None:
        """Keep of the checkpoint what an appended task would need."""
        if self.writes:
            state = {"states": checkpoint.states, "told_last": checkpoint.told_last}
            save_tensors(self._state_file, state)
            self._save_results(checkpoint, finished=True)
            self.files.checkpoint.unlink(missing_ok=True)

    def _save_results(self, checkpoint: Checkpoint, finished: bool) -> None:
        if self.writes:
            content = {"format": FORMAT_VERSION, "finished": finished, "stages": checkpoint.stages}
            write_json(self.files.results, content)
