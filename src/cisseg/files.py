"""Atomic writes, digests and the cache's location."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from platformdirs import user_cache_path


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one, even after a crash.

    The caller holds a lock on `path`. The scratch name is fixed, so that the next attempt
    replaces what a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=indent).encode() + b"\n")


def digest(value: Any) -> str:
    """A short fingerprint of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cache_folder() -> Path:
    return Path(os.environ.get("CISSEG_CACHE") or user_cache_path("cisseg")).expanduser()
