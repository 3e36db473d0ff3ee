"""All that is needed to go on with a run, apart from the finished tasks' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cisseg.errors import CissegError
from cisseg.strategies import Strategy

States = list[dict[str, Tensor]]


@dataclass
class Checkpoint:
    """Where a run stands."""

    stages: list[dict[str, Any]] = field(default_factory=list)
    """The results of the finished tasks."""
    states: States | None = None
    """Each strategy's state after those tasks. A finished run of format 1 or 2 has none."""
    training: dict[str, Any] | None = None
    """Of a task that is under way: its `progress`, `weights`, `optimizer`, the strategies'
    `states` by now, and its `first_task_key`."""
    told_last: list[str] = field(default_factory=list)
    """The strategies that were told that the latest task is the last."""

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Checkpoint":
        """From the file's content, in any format."""
        parts = (content["stages"], content["states"], content["training"])
        return cls(*parts, content.get("told_last", []))

    @property
    def tasks_begun(self) -> int:
        return len(self.stages) + (self.training is not None)


def copy_states(strategies: Sequence[Strategy]) -> States:
    """Their states as they are now, on the CPU."""
    for strategy in strategies:
        for name, value in strategy.state.items():
            if not isinstance(value, Tensor):
                raise CissegError(f"{strategy.title}.state['{name}'] must be a tensor.")
    return [
        {name: value.detach().to("cpu", copy=True) for name, value in strategy.state.items()}
        for strategy in strategies
    ]


def restore_states(strategies: Sequence[Strategy], states: States, device: torch.device) -> None:
    """In place where a tensor exists, since `begin_task` may have kept a reference to it."""
    for strategy, state in zip(strategies, states, strict=True):
        for name in strategy.state.keys() - state.keys():
            del strategy.state[name]
        for name, value in state.items():
            present = strategy.state.get(name)
            if present is not None and (present.shape, present.dtype) == (value.shape, value.dtype):
                present.detach().copy_(value)
            else:
                strategy.state[name] = value.to(device, copy=True)
