"""The interface of a method."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from cisseg.differences import shown
from cisseg.models import Heads, Segmenter
from cisseg.recipe import Recipe
from cisseg.settings import Plugin
from cisseg.strategies.context import TaskContext
from cisseg.strategies.step import Batch, Step

HOOKS = ("begin_task", "edit_batch", "losses", "before_update", "after_update", "end_task")


class Strategy(Plugin):
    """A continual-learning method. Annotated fields are its settings; every hook is optional.

    Each task calls `begin_task`; then `edit_batch`, `losses`, `before_update` and `after_update`
    in every step; then `end_task`. On a GPU the four hooks of a step are replayed as a CUDA graph
    if they are pure tensor code. Otherwise they still work, but more slowly.

    Example:
        >>> class Confident(Strategy):
        ...     weight: float = 0.1
        ...
        ...     def losses(self, step):
        ...         return {"entropy": self.weight * entropy(step.log_probs).mean()}
    """

    abstract: ClassVar[bool] = True
    heads: ClassVar[Heads | None] = None
    """The kind of head that it prefers. In a combination, `shared` wins."""
    background: ClassVar[bool] = False
    """Whether output 0 must be a background. If the protocol has none, one is added that learns
    unlabelled pixels and is never predicted."""
    acts_on_first_task: ClassVar[bool] = True
    """If not, only `end_task` is called for that task, whose weights can then be reused."""
    trains: ClassVar[bool] = True
    """False for one that only adjusts a finished task's predictions. It ends each task last."""
    ends_first: ClassVar[bool] = False
    """True for one whose `end_task` changes the weights, which the others should then see."""
    min_batch_size: ClassVar[int] = 1

    @property
    def title(self) -> str:
        """The method's name in tables."""
        return type(self).__name__

    def changed_settings(self) -> list[str]:
        """Those that differ from their defaults, and that the title does not show."""
        settings, defaults = self.to_dict(), self.defaults()
        return [
            f"{key}={shown(settings[key])}"
            for key in self.setting_names()
            if (key not in defaults or settings[key] != defaults[key])
            and not self.title.endswith(f" {settings[key]}")
        ]

    def implied_settings(self, recipe: Recipe, others: Sequence["Strategy"]) -> dict[str, Any]:
        """Values for the settings that were left open, given the recipe and the other methods."""
        return {}

    @cached_property
    def state(self) -> dict[str, Tensor]:
        """Whatever must last from one task to the next. It survives a restart, and the run."""
        return {}

    def begin_task(self, task: TaskContext) -> None:
        """Ask for a teacher, freeze layers, add modules, replay. Called again on a resume."""

    def edit_batch(self, batch: Batch) -> Batch:
        """Change the batch on the device, keeping its shapes."""
        return batch

    def losses(self, step: Step) -> dict[str, Tensor]:
        """Named scalars. A term named `ce` replaces the cross-entropy; others add to it."""
        return {}

    def before_update(self, model: Segmenter) -> None:
        """Edit gradients in place. They are averaged over processes, and autograd is off."""

    def after_update(self, model: Segmenter) -> None:
        """The weights have moved: average or constrain them in place. Autograd is off."""

    def end_task(self, task: TaskContext) -> None:
        """Put into `state` what later tasks need. The network is scored after this."""
