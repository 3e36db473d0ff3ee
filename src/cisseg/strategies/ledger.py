"""Ledger: a least-squares classifier on a frozen encoder, solved from running sums."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from cisseg.classes import VOID
from cisseg.errors import CissegError
from cisseg.models import Heads
from cisseg.recipe import Recipe
from cisseg.strategies.context import TaskContext
from cisseg.strategies.ledger_head import CELLS, CONSTANT, LedgerHead, PatchFeatures
from cisseg.strategies.ledger_sums import TaskSums, cell_shares, packed, solve
from cisseg.strategies.strategy import Strategy

_Power = Annotated[float, Field(ge=0, le=1)]

_STEP_HOOKS = ("edit_batch", "losses", "before_update", "after_update")
_LEAST_SHARE = 1e-4
"""Added to a class's share of pixels, so that a few pixels cannot outweigh all others."""
_LEAST_FIT = 0.02
"""A class that is fitted worse than this gets no more gain, which would only amplify noise."""


class Ledger(Strategy):
    """Learns each task in one pass and without gradients; the order of tasks makes no difference.

    It adds each task's pixels to a few sums, and solves for all classes again. The encoder must be
    frozen. It builds on ACIL (Zhuang et al. 2022) and RanPAC (McDonnell et al. 2023); see
    [Ledger](ledger.md).
    """

    heads: ClassVar[Heads | None] = "shared"

    width: Annotated[int, Field(ge=1, le=4096)] = 768
    """The number of random features. An encoder with more channels is projected to as many."""
    ridge: Annotated[float, Field(ge=1e-4)] = 0.01
    """λ, as a share of the mean diagonal of the matrix that is inverted."""
    class_balance: _Power = 0.2
    """A labelled pixel weighs its class's share of the task's pixels to the power of minus this."""
    unlabelled_weight: NonNegativeFloat = 2
    """The weight of an unlabelled pixel, as evidence against its own task's classes."""
    task_balance: _Power = 0.5
    """A task's sums are divided by its number of patches to this power. At 1, all weigh alike."""
    gain: _Power = 0.5
    """A class's score is divided by its mean on the class's own pixels to this power."""
    random_encoder: bool = False
    """Accept one of cisseg's models with `pretrained: none`, to measure what its weights bring."""

    def implied_settings(self, recipe: Recipe, others: Sequence[Strategy]) -> dict[str, Any]:
        for other in others:
            acts_in_steps = any(
                getattr(type(other), h) != getattr(Strategy, h) for h in _STEP_HOOKS
            )
            if other.is_builtin() or acts_in_steps:
                raise CissegError(
                    f"Ledger cannot be combined with {type(other).__name__}: it takes no training "
                    "step, and its scores are no log-probabilities. Use strategies=[ledger]."
                )
        return {}

    def begin_task(self, task: TaskContext) -> None:
        self._refuse_unfit_network(task)
        task.take_no_steps()

    def end_task(self, task: TaskContext) -> None:
        features = self._features(task)
        sums, patches = self._sum_pixels(task, features)
        self._record(task, sums, patches**-self.task_balance)
        weight, gains = self._solve(task.model.classes, features.length)
        head = LedgerHead(features, weight, gains, task.has_background)
        # The new head would otherwise start as a copy of the last one.
        solved = {name: value.clone() for name, value in head.state_dict().items()}
        task.add_module("ledger", head, after=task.model.decoders[0]).load_state_dict(solved)

    def _refuse_unfit_network(self, task: TaskContext) -> None:
        network, model = task.model, task.model.model
        advice = "Give models/dinov2_small as the last config"
        if any(weight.requires_grad for weight in network.encoder.parameters()):
            raise CissegError(
                f"Ledger needs a frozen encoder, and {type(model).__name__}'s is not. {advice}, "
                "or set model.freeze=true for another timm encoder."
            )
        # A plug-in may load its weights by itself.
        if model.is_builtin() and model.pretrained.lower() == "none" and not self.random_encoder:
            raise CissegError(
                "Ledger never trains the encoder, and model.pretrained=none leaves it random. "
                f"{advice}, or set model.pretrained=imagenet."
            )
        if network.heads != "shared":
            raise CissegError("Ledger solves for all classes at once: set model.heads=shared.")

    def _features(self, task: TaskContext) -> PatchFeatures:
        """The same in every task. The first draws them, from the run's seed."""
        if "ledger" in task.model.adapters:
            return task.model.adapters["ledger"].get_submodule("features")  # type: ignore[return-value]
        # Only one process gets this image.
        seen = task.features_of(task.images.take([0]))
        channels = sum(each.shape[1] for batch in seen for each in batch.maps)
        channels = int(task.sum_over_processes(torch.tensor(channels, device=task.device)))
        generator = torch.Generator().manual_seed(int(task.rng.integers(2**63)))
        return PatchFeatures(channels, self.width, generator).to(task.device)

    def _sum_pixels(self, task: TaskContext, features: PatchFeatures) -> tuple[TaskSums, int]:
        """The task's sums and its number of patches, over all processes."""
        classes = list(task.classes)
        shares = task.images.class_shares[classes]
        class_weights = (shares + _LEAST_SHARE) ** -self.class_balance
        weights = torch.tensor([*class_weights.tolist(), self.unlabelled_weight]).to(task.device)
        kind_of_label = _kinds_of_labels(task).to(task.device)

        sums, patches = TaskSums(features.length, len(classes), task.device), 0
        for maps, labels in task.features_of(task.images):
            phi = features(maps)
            covered = cell_shares(kind_of_label[labels], len(weights), (phi.shape[1], phi.shape[2]))
            sums.add(phi.flatten(0, 2), covered * weights[:, None])
            patches += len(covered)
        for total in (sums.labelled, sums.unlabelled, sums.targets):
            total.copy_(task.sum_over_processes(total))
        if not sums.labelled.isfinite().all():
            raise CissegError("The encoder gave features that are not finite. Check its weights.")
        return sums, int(task.sum_over_processes(torch.tensor(patches, device=task.device)))

    def _record(self, task: TaskContext, sums: TaskSums, scale: float) -> None:
        """G and each class's B are running sums. U is the task's own."""
        state = self.state
        state["labelled"] = state.get("labelled", 0) + packed(scale * sums.labelled)
        state[f"unlabelled/{task.index}"] = packed(scale * sums.unlabelled)
        state[f"classes/{task.index}"] = torch.tensor(task.classes, device=task.device)
        for index, targets in zip(task.classes, scale * sums.targets, strict=True):
            state[f"targets/{index}"] = state.get(f"targets/{index}", 0) + targets.float()

    def _solve(self, classes: list[int], length: int) -> tuple[Tensor, Tensor]:
        """The weights and gains of the outputs, which have these `classes`."""
        labelled = self.state["labelled"].double()
        weight = labelled.new_zeros(len(classes), CELLS**2, length)
        gains = labelled.new_ones(len(classes))
        for tasks, group in self._classes_by_tasks().items():
            # An unlabelled pixel may be of any class but those that its own task labels.
            matrix = labelled + sum(self.state[f"unlabelled/{index}"].double() for index in tasks)
            targets = torch.stack([self.state[f"targets/{index}"] for index in group]).double()
            outputs = [classes.index(index) for index in group]
            weight[outputs] = solution = solve(matrix, targets, self.ridge)
            gains[outputs] = _mean_scores(solution, targets).clamp(min=_LEAST_FIT) ** -self.gain
        return weight, gains

    def _classes_by_tasks(self) -> dict[tuple[int, ...], list[int]]:
        """Classes that the same tasks label have the same matrix."""
        tasks_of_class = defaultdict(list)
        for task in range(sum(name.startswith("classes/") for name in self.state)):
            for index in self.state[f"classes/{task}"].tolist():
                tasks_of_class[index].append(task)
        groups = defaultdict(list)
        for index, tasks in tasks_of_class.items():
            groups[tuple(tasks)].append(index)
        return groups


def _kinds_of_labels(task: TaskContext) -> Tensor:
    """For each label: its class's place in the task; or next, unlabelled; or last, ignored."""
    count = len(task.classes)
    kinds = torch.full((VOID + 1,), count + 1)
    kinds[0 if task.has_background else VOID] = count
    kinds[[task.model.classes.index(index) for index in task.classes]] = torch.arange(count)
    return kinds


def _mean_scores(solution: Tensor, targets: Tensor) -> Tensor:
    """Each class's mean score on its own pixels. Least squares leaves a hard class's low."""
    pixels = targets[..., -1].sum(1) / CONSTANT
    return ((solution * targets).sum((1, 2)) / pixels).nan_to_num(1)
