"""The interface of a method, and what it sees of a training step."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor

from cisseg.classes import VOID
from cisseg.differences import shown
from cisseg.losses import Mean, pixel_cross_entropy
from cisseg.models import Heads, Segmenter
from cisseg.settings import Plugin

if TYPE_CHECKING:
    from cisseg.strategies.context import TaskContext


class Batch(NamedTuple):
    """Augmented rows on the device: the current task's first, then `stored` replayed ones."""

    images: Tensor
    """Rows × 3 × height × width, normalised."""
    labels: Tensor
    """Rows × height × width: output indices, and VOID where the row's own task has no label."""
    noise: Tensor
    """Rows × 8 uniform numbers in [0, 1), drawn from the seed and the step."""
    stored: int


@dataclass
class Step:
    """One pass of the student, and of the teacher if a strategy asked for one. Logits are fp32."""

    model: Segmenter
    images: Tensor
    labels: Tensor
    replayed: Tensor
    """Rows × 1 × 1: whether the row is a stored image."""
    logits: Tensor
    log_probs: Tensor
    """Over all of `logits`: old outputs first, then new ones."""
    features: list[Tensor]
    teacher_logits: Tensor
    """Over the old outputs. Has no outputs without a teacher."""
    teacher_log_probs: Tensor
    teacher_features: list[Tensor]
    mean: Mean
    """`mean(values, mask)`: the average over the selected pixels of all processes."""
    class_weights: Tensor | None
    """For each output, if the recipe sets `class_weights`."""

    def label_weights(self, labels: Tensor) -> Tensor:
        """Each pixel's class weight, and 0 where it is VOID."""
        labelled = labels != VOID
        if self.class_weights is None:
            return labelled
        return self.class_weights[torch.where(labelled, labels, 0)] * labelled

    def cross_entropy(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        return self.mean(pixel_cross_entropy(log_probs, labels), self.label_weights(labels))


class Strategy(Plugin):
    """A method. Annotated fields are its settings; every hook is optional."""

    abstract: ClassVar[bool] = True
    heads: ClassVar[Heads | None] = None
    """The kind of head that it prefers. In a combination, `shared` wins."""
    background: ClassVar[bool] = False
    """Whether output 0 is a background, which learns unlabelled pixels and is never predicted."""
    acts_on_first_task: ClassVar[bool] = True
    """If not, only `end_task` is called for that task, whose weights can then be reused."""
    min_batch_size: ClassVar[int] = 1

    @property
    def title(self) -> str:
        """The method's name in tables."""
        return type(self).__name__

    def changed_settings(self) -> list[str]:
        """Those that differ from their defaults, and that the title does not show."""
        fields = self.__pydantic_fields__  # type: ignore[attr-defined]
        return [
            f"{key}={shown(value)}"
            for key, value in ((key, getattr(self, key)) for key in self.setting_names())
            if value != fields[key].get_default(call_default_factory=True)
            and not self.title.endswith(f" {value}")
        ]

    @cached_property
    def state(self) -> dict[str, Tensor]:
        """Whatever must last from one task to the next. It survives a restart."""
        return {}

    def begin_task(self, task: "TaskContext") -> None:
        """Ask for a teacher, freeze layers, supply stored images. Called again on a resume."""

    def edit_batch(self, batch: Batch) -> Batch:
        """Change the batch on the device. Pure tensor code that keeps the shapes."""
        return batch

    def losses(self, step: Step) -> dict[str, Tensor]:
        """Pure tensor code. A term named `ce` replaces the cross-entropy; others add to it."""
        return {}

    def end_task(self, task: "TaskContext") -> None:
        """Put into `state` what later tasks need."""
