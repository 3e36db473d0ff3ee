"""A task's optimizer, with its schedule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cisseg.engine.program import TaskProgram
from cisseg.errors import CissegError


class Optimizer:
    """New for each task."""

    def __init__(self, program: TaskProgram) -> None:
        self._program = program
        recipe, hardware = program.recipe, program.hardware
        groups: list[dict[str, Any]] = [
            # A graph reads the rate from a tensor; a number would be captured as a constant.
            {
                "params": group.parameters,
                "lr": torch.zeros((), device=hardware.device) if hardware.is_cuda else 0.0,
            }
            for group in program.parameter_groups
        ]
        options: dict[str, Any] = {"weight_decay": recipe.weight_decay, "fused": True}
        self._optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            options |= {"nesterov": recipe.nesterov and recipe.momentum > 0}
            self._optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, **options)
            self._start_momentum()
        else:
            kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
            self._optimizer = kind(
                groups, betas=recipe.betas, capturable=hardware.is_cuda, **options
            )

    def _start_momentum(self) -> None:
        """Fused SGD would do so itself, but fails on a parameter whose first gradient is late."""
        for group in self._optimizer.param_groups:
            for weight in group["params"] if group["momentum"] else ():
                self._optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def learning_rate(self, step: int) -> float:
        """Before each parameter group's own factor."""
        program = self._program
        return program.lr_scale * program.recipe.learning_rate(step, program.steps)

    def schedule(self, step: int) -> None:
        """Set the rates for `step`."""
        pairs = zip(self._optimizer.param_groups, self._program.parameter_groups, strict=True)
        for group, (_, scale) in pairs:
            rate = scale * self.learning_rate(step)
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def zero_grad(self) -> None:
        self._optimizer.zero_grad()

    def step(self) -> None:
        self._optimizer.step()

    def state(self) -> dict[int, Any]:
        """The moments, by the parameter's position."""
        return self._optimizer.state_dict()["state"]

    def load_state(self, state: dict[int, Any]) -> None:
        """Leaves the options alone: they belong to this device."""
        weights = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        for position, moments in state.items():
            shapes = {moment.shape for moment in moments.values() if moment.ndim}
            if position >= len(weights) or shapes - {weights[position].shape}:
                raise CissegError(
                    "The checkpoint was made while other parameters trained than do now. cisseg "
                    "0.1 also trained those that a model froze. Train anew in another --out."
                )
        rates = [group["lr"] for group in self._optimizer.param_groups]
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        for group, rate in zip(self._optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
            # Fused kernels need moments in their parameter's memory order.
            for weight in group["params"]:
                for key, moment in self._optimizer.state.get(weight, {}).items():
                    if moment.shape == weight.shape and moment.stride() != weight.stride():
                        self._optimizer.state[weight][key] = torch.empty_like(weight).copy_(moment)

    def remember(self) -> Callable[[], None]:
        """A function that puts the present moments back, without changing their addresses."""
        saved = {key: moment.to("cpu", copy=True) for key, moment in self._moments().items()}

        def restore() -> None:
            for key, moment in self._moments().items():
                if key in saved:
                    moment.copy_(saved[key])
                else:
                    moment.zero_()  # As it would be at its first step.

        return restore

    def _moments(self) -> dict[tuple[int, str], Tensor]:
        return {
            (position, name): moment
            for position, moments in self.state().items()
            for name, moment in moments.items()
        }
