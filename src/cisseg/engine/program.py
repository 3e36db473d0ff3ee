"""What one task's training consists of, once the strategies have been heard."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from cisseg.data import Images, Task
from cisseg.engine.objective import Objective
from cisseg.models import Segmenter
from cisseg.recipe import Recipe
from cisseg.runtime.hardware import Hardware


def derive_seed(*parts: int) -> int:
    """Independent seeds from the run's seed, the task, the step and so on."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


class ParameterGroup(NamedTuple):
    """Parameters that share a learning rate."""

    parameters: list[nn.Parameter]
    lr_scale: float


class Replayed(NamedTuple):
    """Exemplars of earlier tasks, and their part in each batch."""

    images: Images = Images()
    per_batch: int = 0
    extra_steps: bool = False


@dataclass(frozen=True)
class TaskProgram:
    """Made by `make_program`, and only read by everything after it."""

    index: int
    task: Task
    class_names: tuple[str, ...]
    seed: int
    recipe: Recipe
    """With this task's own keys."""
    takes_steps: bool
    lr_scale: float
    """The strategies' factor on the recipe's learning rate."""
    objective: Objective
    parameter_groups: list[ParameterGroup]
    new_adapters: list[str]
    replayed: Replayed
    told_last: Callable[[], list[str]]
    """The strategies that have learned, so far, that no task follows."""
    end_task: Callable[[], None]
    """Lets the strategies end the task."""

    @property
    def network(self) -> Segmenter:
        return self.objective.network

    @property
    def hardware(self) -> Hardware:
        return self.objective.hardware

    @property
    def steps_per_epoch(self) -> float:
        uncounted = self.replayed.per_batch if self.replayed.extra_steps else 0
        return len(self.task.train.epoch) / (self.recipe.batch_size - uncounted)

    @property
    def steps(self) -> int:
        if not self.takes_steps:
            return 0
        return max(1, math.floor(self.recipe.epochs * self.steps_per_epoch + 1e-9))

    def weights(self) -> dict[str, Tensor]:
        """The network's state dict, followed by those of the strategies' modules."""
        modules = self.objective.strategy_modules.state_dict(prefix="strategy_modules.")
        return self.network.state_dict() | modules

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Take what `weights()` gave."""
        self.objective.load_state_dict(
            {
                name if name.startswith("strategy_modules.") else f"network.{name}": value
                for name, value in weights.items()
            }
        )
