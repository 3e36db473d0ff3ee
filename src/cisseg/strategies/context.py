"""What a strategy may see of a task, and what it may ask of the trainer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from cisseg.data import Images
from cisseg.errors import CissegError
from cisseg.models import Segmenter
from cisseg.strategies.strategy import Step


@dataclass
class Requests:
    """What the strategies asked for, for the trainer to read."""

    teacher: bool = False
    lr_scale: float = 1
    frozen: list[nn.Module] = field(default_factory=list)
    stored: Tensor | None = None
    stored_share: float = 0
    extra_steps: bool = True
    offsets: Tensor | None = None


@dataclass
class TaskContext:
    """Holds nothing of earlier tasks' data, of later tasks, of hold-outs or of validation."""

    index: int
    is_last: bool
    classes: tuple[int, ...]
    """The classes that are labelled in this task."""
    images: Images
    """Its training images, with its labels."""
    model: Segmenter
    """The student, which already has outputs for the new classes."""
    old_shapes: dict[str, torch.Size]
    """The shape of each parameter and buffer before this task. New ones are missing."""
    old_outputs: int
    device: torch.device
    rng: np.random.Generator
    """Seeded by the run and the task."""
    each_image: Callable[[Images], Iterator[Step]]
    """Passes this process's share of some of `images`, one at a time and whole, in eval mode."""
    logits_of: Callable[[Images], Iterator[Tensor]]
    """The same pass, for the logits of all outputs alone, without gradients."""
    class_weights: Tensor | None
    """For each output, if the recipe sets `class_weights`."""
    sum_over_processes: Callable[[Tensor], Tensor]
    requests: Requests

    @property
    def new_outputs(self) -> int:
        return len(self.model.classes) - self.old_outputs

    def use_teacher(self) -> None:
        """Run the previous task's model beside the student. The first task has none."""
        self.requests.teacher = self.index > 0

    def scale_learning_rate(self, factor: float) -> None:
        self.requests.lr_scale *= factor

    def freeze(self, module: nn.Module) -> None:
        """For this task, keep its weights and statistics as they are, and run it in eval mode."""
        self.requests.frozen.append(module)

    def shift_logits(self, offsets: Tensor) -> None:
        """In `end_task`: add one number to each output's logit, until the next task begins."""
        self.requests.offsets = offsets

    def store(self, indices: list[int]) -> Tensor:
        """Handles for some of `images`, one a row, to keep in `state` and `replay` later."""
        return torch.tensor([[self.index, index] for index in indices], dtype=torch.int64).view(
            -1, 2
        )

    def replay(self, handles: Tensor, share: float = 0.5, extra_steps: bool = True) -> None:
        """Fill `share` of each batch with stored images, which keep their own task's labels.

        With `extra_steps`, an epoch is still one pass over this task's images. Without, it has
        as many steps as it would without replay.
        """
        if self.requests.stored is not None:
            raise CissegError("Two of the strategies replay images. Keep one of them.")
        if len(handles):
            self.requests.stored = handles
            self.requests.stored_share, self.requests.extra_steps = share, extra_steps
