"""Where a run keeps what; docs/runs.md describes the contents."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cisseg.errors import CissegError

FORMAT_VERSION = 3


class RunFiles:
    """The paths within a run's `folder`. Tasks, domains and samples count from 0."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = folder / "run.json"
        self.results = folder / "results.json"
        self.checkpoint = folder / "checkpoint.pt"
        self.tensorboard = folder / "tensorboard"
        self.lock = folder / ".lock"

    def weights(self, task: int) -> Path:
        """The network after that `task`."""
        return self.folder / "weights" / f"task{task + 1}.pt"

    def sample(self, task: int, domain: int, number: int) -> Path:
        """The picture of a `domain`'s validation image with that `number`, after a `task`."""
        return self.folder / "samples" / f"task{task + 1}-domain{domain + 1}-{number + 1}.png"


def check_format(content: Any, path: Path) -> dict[str, Any]:
    """`content`, as read from `path`, if it is in a format that this version can read."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise CissegError(f"{path} was not written by cisseg.")
    if content["format"] > FORMAT_VERSION:
        raise CissegError(
            f"{path} has format {content['format']}, and this cisseg reads up to {FORMAT_VERSION}. "
            "Upgrade cisseg."
        )
    return content


def read_json(path: Path) -> dict[str, Any]:
    """The content of the run's JSON file at `path`, in a format that this version can read."""
    try:
        return check_format(json.loads(path.read_bytes()), path)
    except (OSError, ValueError, RecursionError) as error:
        raise CissegError(f"Cannot read {path}: {error}") from error


def read_record(path: Path) -> dict[str, Any]:
    """A `run.json` of any format, with what older formats lack filled in."""
    record = read_json(path)
    for strategy in record.get("settings", {}).get("strategies", ()):
        if strategy["name"] == "replay":  # Format 1 lacks this setting, and ran as its default.
            strategy.setdefault("extra_steps", True)
        if strategy["name"] == "plop" and record["format"] < 3:  # They did not run as its default.
            strategy.setdefault("distil_decoder", False)
    record.setdefault("defaults", {})
    if "method" in record:
        # Before format 3, calibration was the only strategy that did not train.
        record.setdefault("family", record["method"].removesuffix("+Cal"))
    return record


def completed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a run's `settings` in which each setting that it lacks has its default.

    A run that is older than a setting ran as the default does, so compare runs in this form.
    `defaults` maps "train", and the name of a model or strategy, to its settings' defaults.
    """

    def plugin(own: Mapping[str, Any]) -> dict[str, Any]:
        return {"name": own["name"], **defaults.get(own["name"], {}), **own}

    return {
        **settings,
        "train": {**defaults.get("train", {}), **settings["train"]},
        "model": plugin(settings["model"]),
        "strategies": [plugin(strategy) for strategy in settings["strategies"]],
    }


def find_runs(paths: Iterable[str | Path]) -> list[Path]:
    """The run folders at or below `paths`, each once."""
    runs: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        found, visited = [], set()
        for folder, subfolders, _ in os.walk(path, followlinks=True):
            real = Path(folder).resolve()
            if _is_run(RunFiles(real)):
                found.append(Path(folder))
                subfolders.clear()
            elif real in visited:
                subfolders.clear()
            visited.add(real)
            subfolders.sort()
        if not found:
            raise CissegError(f"There is no run in {path}. Give the --out of `train` or `sweep`.")
        for run in found:
            runs.setdefault(run.resolve(), run)
    return list(runs.values())


def _is_run(files: RunFiles) -> bool:
    """Also one that lost its record, which must be named and not passed over."""
    return files.record.exists() or (files.results.exists() and files.weights(0).exists())
