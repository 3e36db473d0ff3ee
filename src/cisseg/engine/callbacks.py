"""Listeners to a run, such as loggers. They change no result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cisseg.settings import Plugin

HOOKS = (
    "begin_run",
    "begin_task",
    "end_step",
    "log_metrics",
    "log_picture",
    "end_task",
    "end_run",
)


class Callback(Plugin):
    """Hears of a run, in its first process. Annotated fields are its settings.

    Every hook is optional. A `step` counts on from task to task, except in `end_step`.
    """

    abstract: ClassVar[bool] = True

    def begin_run(self, record: dict[str, Any], folder: Path | None) -> None:
        """Training begins or resumes. `record` is the content of `run.json`."""

    def begin_task(self, name: str, step: int) -> None:
        """A task begins, or resumes after `step`."""

    def end_step(self, task: int, step: int) -> None:
        """The task at that position has taken `step` steps. A GPU may still be working on them."""

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """`loss/<term>`, `lr`, `holdout_miou/<task>`, and after each task `val_miou/<column>`."""

    def log_picture(self, name: str, pixels: NDArray[np.uint8], step: int) -> None:
        """Height × width × RGB: some hold-out images above their labels and predictions."""

    def end_task(self, stage: dict[str, Any]) -> None:
        """The task is scored and stored. `stage` is its entry in `results.json`."""

    def end_run(self) -> None:
        """Training has finished, failed or been interrupted."""


class TensorBoard(Callback):
    """Writes metrics and pictures to `tensorboard/` in the run's folder, if it has one."""

    def begin_run(self, record: dict[str, Any], folder: Path | None) -> None:
        self._folder = folder
        self._writer: Any = None

    def begin_task(self, name: str, step: int) -> None:
        if self._folder and self._writer is None:
            from torch.utils.tensorboard import SummaryWriter  # Slow to import.

            # A resume hides what was logged after its checkpoint.
            self._writer = SummaryWriter(str(self._folder / "tensorboard"), purge_step=step + 1)

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        if self._writer:
            for name, value in metrics.items():
                self._writer.add_scalar(name, value, step)

    def log_picture(self, name: str, pixels: NDArray[np.uint8], step: int) -> None:
        if self._writer:
            self._writer.add_image(name, pixels, step, dataformats="HWC")

    def end_run(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


class Listeners:
    """Tells several callbacks at once."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks

    def tell(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)
