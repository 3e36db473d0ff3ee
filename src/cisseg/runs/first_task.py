"""Shares the first task's weights among runs that would train it identically."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock

from cisseg.errors import CissegError
from cisseg.files import cache_folder, digest, file_digest
from cisseg.runs.tensors import load_tensors, save_tensors
from cisseg.runtime import distributed

log = logging.getLogger(__name__)


def _digest_code() -> str:
    """Of the code that trains a first task, which changes without a new version in a checkout."""
    package = Path(__file__).parent.parent
    sources = [package / name for name in ("metrics.py", "recipe.py", "strategies/step.py")]
    for part in ("data", "models", "losses", "engine", "pipeline", "runtime", "evaluation"):
        sources += sorted((package / part).rglob("*.py"))
    return digest([file_digest(path) for path in sources])


_CODE_DIGEST = _digest_code()  # On import: the files may be edited while this process lives.


def first_task_key(description: Any) -> str:
    """For a training that the plain data `description` defines, with the present code."""
    return digest([description, _CODE_DIGEST, np.__version__, PIL.__version__])


class FirstTaskCache:
    """The cache is an economy: a run goes on if it is damaged, full or read-only."""

    def __init__(self, key: str) -> None:
        self._path = cache_folder() / "first-tasks" / f"{key}.pt"

    @contextmanager
    def turn(self) -> Iterator[None]:
        """While one run trains this first task, the others wait for it."""
        with ExitStack() as stack:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                if distributed.rank() == 0:
                    self._lock(stack)
            except OSError as error:
                log.warning("Cannot share the first task: %s", error)
            yield

    def _lock(self, stack: ExitStack) -> None:
        lock = FileLock(self._path.with_suffix(".lock"))
        try:
            stack.enter_context(lock.acquire(blocking=False))
        except TimeoutError:
            # A process group would time out while its first process waits.
            if distributed.count() == 1:
                log.info("Waiting for another run that trains the same first task")
                stack.enter_context(lock)

    def load(self) -> dict[str, Any] | None:
        """What an identical training kept, if any did."""
        return distributed.on_first(self._load)

    def _load(self) -> dict[str, Any] | None:
        try:
            return load_tensors(self._path)
        except CissegError:
            return None

    def keep(self, content: dict[str, Any]) -> None:
        """Offer `content` to later runs."""
        if distributed.rank() == 0:
            try:
                save_tensors(self._path, content)
            except OSError as error:
                log.warning("Cannot share the first task: %s", error)
