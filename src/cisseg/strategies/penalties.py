"""L2, EWC and MAS: fine-tuning plus λ Σ Ω (θ − θ_old)², the paper's Eq. 4."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cisseg.errors import CissegError
from cisseg.losses import cross_entropy
from cisseg.models.growth import leading_corner
from cisseg.strategies.context import TaskContext
from cisseg.strategies.fine_tuning import FT
from cisseg.strategies.step import Step
from cisseg.strategies.strategy import Strategy


class Penalty(FT):
    """Holds each old weight near its value after the last task, as firmly as it is important.

    Alone it trains as FT does, as in Kalb et al. 2021. Beside another method it only adds its term.
    """

    abstract: ClassVar[bool] = True

    weight: NonNegativeFloat

    def _sets_the_recipe(self, others: Sequence[Strategy]) -> bool:
        return not any(other.trains for other in others)

    def importance(self, name: str, old_shape: torch.Size) -> Tensor:
        """Ω for the old part of that parameter."""
        raise NotImplementedError

    def begin_task(self, task: TaskContext) -> None:
        super().begin_task(task)
        self._names, anchors, importances = [], [], []
        for name, weight in task.model.named_parameters():
            if name in task.old_shapes and weight.requires_grad:
                known = self.importance(name, task.old_shapes[name]).to(weight.device)
                self._names.append(name)
                anchors.append(weight.detach())
                importances.append(_pad_to(known, weight))  # New outputs are free.
        if not anchors:
            raise CissegError(
                f"{self.title} has nothing to hold: no weight of an earlier task is trained. "
                "With a frozen encoder, set model.heads=shared."
            )
        self._anchor, self._importance = _flatten(anchors), _flatten(importances)
        self.state["anchor"] = self._anchor

    def losses(self, step: Step) -> dict[str, Tensor]:
        weights = dict(step.model.named_parameters())
        drift = _flatten([weights[name] for name in self._names]) - self._anchor
        return {"penalty": self.weight * (self._importance * drift.square()).sum()}


class L2(Penalty):
    """Every old weight matters equally (Kalb et al. 2021)."""

    weight: NonNegativeFloat = 100
    """λ."""

    def importance(self, name: str, old_shape: torch.Size) -> Tensor:
        return torch.ones(old_shape)


class GradientPenalty(Penalty):
    """Importances from per-image gradients: averaged over a task's images, summed over tasks."""

    abstract: ClassVar[bool] = True

    max_images: PositiveInt | None = None
    """Estimate importances from at most this many random images of a task. Default: all."""

    def objective(self, step: Step) -> Tensor:
        """The number whose gradient measures importance."""
        raise NotImplementedError

    def magnitude(self, gradient: Tensor) -> Tensor:
        """One image's contribution to Ω."""
        raise NotImplementedError

    def importance(self, name: str, old_shape: torch.Size) -> Tensor:
        return self.state.get(f"importance/{name}", torch.zeros(old_shape))

    def end_task(self, task: TaskContext) -> None:
        named = {name: w for name, w in task.model.named_parameters() if w.requires_grad}
        weights = list(named.values())
        total = torch.zeros_like(_flatten(weights))
        images = task.images.take(sorted(task.rng.permutation(len(task.images))[: self.max_images]))
        for step in task.each_image(images):
            gradients = torch.autograd.grad(self.objective(step), weights, materialize_grads=True)
            total += self.magnitude(_flatten(gradients))
        mean = task.sum_over_processes(total) / len(images)
        for (name, weight), part in zip(
            named.items(), mean.split([weight.numel() for weight in weights]), strict=True
        ):
            earlier = self.importance(name, weight.shape).to(weight.device)
            self.state[f"importance/{name}"] = _pad_to(earlier, weight) + _unflatten(part, weight)


class EWC(GradientPenalty):
    """Elastic weight consolidation: a weight matters by its empirical Fisher information.

    Kirkpatrick et al. 2017, "Overcoming catastrophic forgetting in neural networks".
    """

    weight: NonNegativeFloat = 1e5
    """λ."""

    def objective(self, step: Step) -> Tensor:
        return cross_entropy(step.log_probs, step.labels)

    def magnitude(self, gradient: Tensor) -> Tensor:
        return gradient.square()


class MAS(GradientPenalty):
    """A weight matters by how much it changes the size of the logits.

    Aljundi et al. 2018, "Memory aware synapses: learning what (not) to forget".
    """

    weight: NonNegativeFloat = 10
    """λ."""

    def objective(self, step: Step) -> Tensor:
        return step.logits.square().sum(1).mean()

    def magnitude(self, gradient: Tensor) -> Tensor:
        return gradient.abs()


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    """One vector, so that the penalty is a few kernels rather than a few for each layer."""
    # Channels-last is the weights' memory order, in which flattening them copies nothing.
    return torch.cat([(t.movedim(1, -1) if t.ndim == 4 else t).flatten() for t in tensors])


def _unflatten(vector: Tensor, like: Tensor) -> Tensor:
    if like.ndim != 4:
        return vector.view(like.shape)
    return vector.view(like.movedim(1, -1).shape).movedim(-1, 1)


def _pad_to(tensor: Tensor, like: Tensor) -> Tensor:
    padded = torch.zeros_like(like)
    padded[leading_corner(tensor.shape)] = tensor
    return padded
