"""Writes a run's folder; docs/runs.md describes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from cisseg.data.decode import Pixels
from cisseg.differences import describe_differences
from cisseg.errors import CissegError
from cisseg.files import atomic_write, write_json
from cisseg.models import Segmenter
from cisseg.results import FORMAT_VERSION, RunFiles, read_json
from cisseg.results.layout import read_record
from cisseg.runs.tensors import load_tensors, save_tensors
from cisseg.runtime import distributed


class RunFolder:
    """Only the first process writes. Without a path, nothing is stored."""

    def __init__(self, path: Path | None) -> None:
        self.files = RunFiles(path or Path())
        self.exists = path is not None
        self.writes = self.exists and distributed.rank() == 0

    @contextmanager
    def claimed(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Lock the folder for a new run or for the same one, and yield its record."""
        if not self.exists:
            yield record
            return
        lock = FileLock(self.files.lock)
        try:
            yield distributed.on_first(lambda: self._claim(lock, record))
        finally:
            lock.release()

    def _claim(self, lock: FileLock, record: dict[str, Any]) -> dict[str, Any]:
        folder = self.files.folder
        refuse_foreign_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise CissegError(
                f"Another process is training in {folder}. Wait, or use another --out."
            ) from None
        if self.files.record.exists():
            stored = read_record(self.files.record)
            refuse_other_settings(folder, stored, record)
            if self.files.results.exists() and read_json(self.files.results)["finished"]:
                return stored
            known = stored["environments"]
            record = record | {
                "environments": known + [e for e in record["environments"] if e not in known]
            }
        write_json(self.files.record, record, indent=1)
        return record

    def load_checkpoint(self) -> dict[str, Any] | None:
        """The checkpoint; for a finished run, which has none, its equivalent."""
        if not self.exists:
            return None
        if self.files.checkpoint.exists():
            return load_tensors(self.files.checkpoint)
        if not self.files.results.exists():
            return None
        results = read_json(self.files.results)
        if not results["finished"]:
            raise CissegError(
                f"{self.files.checkpoint} is missing. Restore it, or use another --out."
            )
        return {"stages": results["stages"], "states": None, "training": None}

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.writes:
            save_tensors(self.files.checkpoint, checkpoint)

    def save_weights(self, index: int, model: Segmenter) -> None:
        if self.writes:
            weights = {name: value.cpu() for name, value in model.state_dict().items()}
            offsets = None if model.offsets is None else model.offsets.cpu()
            content = {"heads": model.heads, "groups": model.groups, "weights": weights}
            save_tensors(self.files.weights(index), content | {"offsets": offsets})

    def save_samples(self, index: int, domain: int, samples: list[Pixels]) -> None:
        for number, sample in enumerate(samples):
            with atomic_write(self.files.sample(index, domain, number)) as file:
                Image.fromarray(sample).save(file, "PNG")

    def save_results(self, stages: list[dict[str, Any]], finished: bool) -> None:
        if self.writes:
            content = {"format": FORMAT_VERSION, "finished": finished, "stages": stages}
            write_json(self.files.results, content)
            if finished:
                self.files.checkpoint.unlink(missing_ok=True)


def load_weights(model: Segmenter, path: Path) -> None:
    """Give a network without decoders those of a finished task, and that task's weights."""
    stored = load_tensors(path)
    model.heads = stored["heads"]
    for group in stored["groups"]:
        model.add_classes(group)
    model.offsets = stored.get("offsets")
    try:
        model.load_state_dict(stored["weights"])
    except RuntimeError as error:
        raise CissegError(f"{path} does not fit the model's present code: {error}") from error


def refuse_foreign_folder(folder: Path) -> None:
    if folder.is_file():
        raise CissegError(f"{folder} is a file. --out must be a folder.")
    if not RunFiles(folder).record.exists() and any(folder.glob("[!.]*")):
        raise CissegError(f"{folder} holds other files and is not a run. Use a new or empty --out.")


def refuse_other_settings(folder: Path, stored: dict[str, Any], new: dict[str, Any]) -> None:
    before, now = ({"seed": record["seed"], **record["settings"]} for record in (stored, new))
    if differences := describe_differences(before, now):
        raise CissegError(
            f"{folder} holds a run with other settings (stored → now):\n{differences}\n"
            "Restore them to resume that run, or use another --out."
        )
