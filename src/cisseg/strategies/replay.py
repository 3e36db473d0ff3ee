"""Naive replay."""

from typing import ClassVar

from pydantic import PositiveInt

from cisseg.models import Heads
from cisseg.strategies.buffer import Selection, update_buffer
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Strategy


class Replay(Strategy):
    """Half of each batch is exemplars of earlier tasks, with those tasks' labels.

    This is the naive replay of Kalb et al. 2021.
    """

    # Under one shared softmax, old classes occur only in the few stored images, and the network
    # learns to recognise those images instead of the classes.
    heads: ClassVar[Heads | None] = "per_task"
    acts_on_first_task: ClassVar[bool] = False
    min_batch_size: ClassVar[int] = 2

    size: PositiveInt = 32
    """Stored images, shared evenly among past tasks. A task with fewer keeps all of its own."""
    selection: Selection = "random"
    """`random`, as in the paper, or `balanced` over classes."""
    extra_steps: bool = True
    """An epoch still shows each new image, so it takes twice the steps. `false` keeps the steps."""

    @property
    def title(self) -> str:
        return f"{type(self).__name__} {self.size}"

    def begin_task(self, task: TaskContext) -> None:
        task.replay(self.state["buffer"], extra_steps=self.extra_steps)

    def end_task(self, task: TaskContext) -> None:
        buffer = self.state.get("buffer")
        self.state["buffer"] = update_buffer(buffer, task, self.size, self.selection)
