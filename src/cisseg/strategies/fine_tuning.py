"""The paper's two naive baselines."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import PositiveFloat

from cisseg.models import Heads
from cisseg.recipe import Recipe
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Strategy


class FT(Strategy):
    """Fine-tuning: go on training, slowly, with nothing against forgetting (Kalb et al. 2021)."""

    heads: ClassVar[Heads | None] = "per_task"
    acts_on_first_task: ClassVar[bool] = False

    lr_scale: PositiveFloat | None = None
    """Multiplies the learning rate after the first task. Default: 1/40; but 1 if `train.later.lr`
    is set, and for a penalty beside another method."""
    freeze_norm: bool | None = None
    """Freeze the BatchNorm layers that earlier tasks trained. Default: where the rate's is 1/40."""

    def implied_settings(self, recipe: Recipe, others: Sequence[Strategy]) -> dict[str, Any]:
        as_in_the_paper = self._sets_the_recipe(others) and "lr" not in recipe.later
        implied = {"lr_scale": 1 / 40 if as_in_the_paper else 1.0, "freeze_norm": as_in_the_paper}
        return {key: value for key, value in implied.items() if getattr(self, key) is None}

    def _sets_the_recipe(self, others: Sequence[Strategy]) -> bool:
        return True

    def begin_task(self, task: TaskContext) -> None:
        task.scale_learning_rate(self.lr_scale or 1)
        if self.freeze_norm:
            freeze_old_norms(task)


def freeze_old_norms(task: TaskContext) -> None:
    """Freeze the BatchNorm layers that earlier tasks trained. A new decoder's stay free."""
    for name, module in task.model.named_modules():
        if f"{name}.running_mean" in task.old_shapes:
            task.freeze(module)


class FE(Strategy):
    """Feature extraction: freeze the encoder and train a decoder (Kalb et al. 2021)."""

    heads: ClassVar[Heads | None] = "per_task"
    acts_on_first_task: ClassVar[bool] = False

    def begin_task(self, task: TaskContext) -> None:
        task.freeze(task.model.encoder)
