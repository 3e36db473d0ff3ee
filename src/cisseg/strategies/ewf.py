"""Endpoints weight fusion (Xiao et al. 2023)."""

import math
from typing import ClassVar

import torch

from cisseg.models.growth import leading_corner
from cisseg.strategies.context import TaskContext
from cisseg.strategies.strategy import Strategy


class EWF(Strategy):
    """Ends each later task between the old weights and the new (Xiao et al. 2023).

    θ = (1 − α) θ_old + α θ_new, with α = √(the task's classes / all tasks' classes so far). It
    follows any method: `[MiB(), EWF()]`.
    """

    acts_on_first_task: ClassVar[bool] = False
    ends_first: ClassVar[bool] = True

    def end_task(self, task: TaskContext) -> None:
        weights = task.model.state_dict()
        if task.index == 0:
            classes_so_far = len(task.model.classes)  # With the background, if there is one.
        else:
            # A class counts again in each domain. Otherwise α would be 0 for a new one.
            classes_so_far = int(self.state["classes"]) + len(task.classes)
            alpha = math.sqrt(len(task.classes) / classes_so_far)
            for name, new in weights.items():
                old = self.state.get(f"old/{name}")
                if old is not None:
                    shared = new[leading_corner(old.shape)]  # New outputs stay as they are.
                    shared.copy_(torch.lerp(old, shared, alpha))

        self.state["classes"] = torch.tensor(classes_so_far)
        for name, weight in weights.items():
            if weight.is_floating_point():
                self.state[f"old/{name}"] = weight.clone()
