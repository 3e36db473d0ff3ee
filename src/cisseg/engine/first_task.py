"""Shares the first task's weights among runs that would train it identically."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock

from cisseg.engine.loop import Progress
from cisseg.engine.task_setup import TaskSetup
from cisseg.errors import CissegError
from cisseg.files import cache_folder, digest, file_digest
from cisseg.runs.tensors import load_tensors, save_tensors
from cisseg.runtime import distributed

log = logging.getLogger(__name__)


def _digest_code() -> str:
    """Of the code that trains a first task, which changes without a new version in a checkout."""
    package = Path(__file__).parent.parent
    sources = [package / "metrics.py", package / "strategies" / "strategy.py"]
    for part in ("data", "models", "losses", "engine", "pipeline", "runtime", "evaluation"):
        sources += sorted((package / part).glob("*.py"))
    return digest([file_digest(path) for path in sources])


_CODE_DIGEST = _digest_code()  # On import: the files may be edited while this process lives.


def first_task_key(setup: TaskSetup) -> str | None:
    """Everything that the first task's weights depend on; None if that cannot be known."""
    model = setup.model.model
    if (
        setup.index
        or setup.strategies
        or not model.is_builtin()
        or not setup.recipe.reuse_first_task
    ):
        return None
    # The kind of head makes no difference until there is a second one.
    architecture = model.to_dict() | {"pretrained": model.pretrained_identity(), "heads": None}
    data = [setup.task.train.fingerprint, setup.task.holdout.fingerprint, setup.model.classes]
    tools = [setup.hardware.describe(), _CODE_DIGEST, np.__version__, PIL.__version__]
    return digest(
        [architecture, data, setup.recipe.identity(), setup.recipe.compile, setup.seed, tools]
    )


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
                lock = FileLock(self._path.with_suffix(".lock"))
                if distributed.rank() == 0:
                    try:
                        stack.enter_context(lock.acquire(blocking=False))
                    except TimeoutError:
                        # A process group would time out while its first process waits.
                        if distributed.count() == 1:
                            log.info("Waiting for another run that trains the same first task")
                            stack.enter_context(lock)
            except OSError as error:
                log.warning("Cannot share the first task: %s", error)
            yield

    def restore(self, setup: TaskSetup) -> Progress | None:
        stored = distributed.on_first(self._load)
        if stored is None:
            return None
        log.info("%s: reusing the weights of an identical first task", setup.task.name)
        setup.model.load_state_dict(stored["weights"])
        return Progress(**stored["progress"])

    def _load(self) -> dict[str, Any] | None:
        try:
            return load_tensors(self._path)
        except CissegError:
            return None

    def keep(self, setup: TaskSetup, progress: Progress) -> None:
        if distributed.rank() == 0:
            summary = vars(replace(progress, best_weights={}))
            try:
                save_tensors(self._path, {"weights": setup.model.state_dict(), "progress": summary})
            except OSError as error:
                log.warning("Cannot share the first task: %s", error)
