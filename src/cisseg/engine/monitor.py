"""TensorBoard logging. Without a folder it does nothing."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Monitor:
    """Steps count on from task to task."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writer: Any = None
        self.earlier_steps = 0

    def open(self, step: int) -> None:
        if self._folder and self._writer is None:
            from torch.utils.tensorboard import SummaryWriter  # Slow to import.

            # A resume hides what was logged after its checkpoint.
            self._writer = SummaryWriter(
                str(self._folder), purge_step=self.earlier_steps + step + 1
            )

    def scalars(self, values: dict[str, float], step: int) -> None:
        for name, value in values.items() if self._writer else ():
            self._writer.add_scalar(name, value, self.earlier_steps + step)

    def picture(self, name: str, pixels: NDArray[np.uint8], step: int) -> None:
        if self._writer:
            self._writer.add_image(name, pixels, self.earlier_steps + step, dataformats="HWC")

    def close(self) -> None:
        if self._writer:
            self._writer.close()
