"""Makes a task's program: grows the network, hears the strategies, and settles what trains."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from cisseg.data import Images, Scenario
from cisseg.engine.objective import Objective, Teacher
from cisseg.engine.passes import Passes
from cisseg.engine.program import Replayed, TaskProgram, derive_seed
from cisseg.engine.trainable import frozen_by_model, is_frozen_copy, parameter_groups
from cisseg.errors import CissegError
from cisseg.evaluation.predictor import inference_copy
from cisseg.losses import masked_mean
from cisseg.models import BACKGROUND, Segmenter
from cisseg.models.scale import TrainedScale
from cisseg.pipeline.labels import LabelSpace
from cisseg.recipe import Recipe
from cisseg.runtime import distributed
from cisseg.runtime.batch_norm import synchronize_layers
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Strategy, TaskContext
from cisseg.strategies.context import TaskDraft


@dataclass(frozen=True)
class Experiment:
    """What all tasks of a run share."""

    scenario: Scenario
    strategies: Sequence[Strategy]
    recipe: Recipe
    hardware: Hardware
    seed: int


def make_program(
    experiment: Experiment,
    network: Segmenter,
    index: int,
    earlier_shares: Mapping[int, float] | None = None,
) -> TaskProgram:
    """Ready `network` for the task at `index`.

    `earlier_shares` has the share of pixels of the classes of tasks whose images are gone.
    """
    return _Planner(experiment, network, index, earlier_shares or {}).program()


class _Planner:
    def __init__(
        self,
        experiment: Experiment,
        network: Segmenter,
        index: int,
        earlier_shares: Mapping[int, float],
    ) -> None:
        self.experiment, self.network, self.index = experiment, network, index
        self.scenario, self.hardware = experiment.scenario, experiment.hardware
        self.earlier_shares = earlier_shares
        self.task = self.scenario.tasks[index]
        self.recipe = experiment.recipe.for_task(index, self.task.recipe)
        self.strategies = experiment.strategies
        self.acting = [s for s in self.strategies if index > 0 or s.acts_on_first_task]
        self.draft = TaskDraft()

        network.offsets = None  # They serve predictions; neither teacher nor student has them.
        self.previous = copy.deepcopy(network) if index else None
        self.old_shapes = {name: value.shape for name, value in network.state_dict().items()}
        self.old_outputs = len(network.classes)

    def program(self) -> TaskProgram:
        self._grow()
        for position, strategy in enumerate(self.strategies):
            if self.index > 0 or strategy.acts_on_first_task:
                strategy.begin_task(self._context(position))
        objective = self._objective()
        for modules in (objective.strategy_modules, self.network.adapters):
            synchronize_layers(modules, self.hardware.device)
        if objective.teacher is None:
            self.previous = None

        takes_steps = self.draft.takes_steps and self.recipe.epochs > 0
        groups = parameter_groups(objective, self.recipe, self.draft.module_lr_scales)
        if takes_steps and not groups:
            raise CissegError(f"Task {self.task.name} has nothing to train: all is frozen.")
        return TaskProgram(
            index=self.index,
            task=self.task,
            class_names=self.scenario.classes,
            seed=self.experiment.seed,
            recipe=self.recipe,
            takes_steps=takes_steps,
            lr_scale=self.draft.lr_scale,
            objective=objective,
            parameter_groups=groups,
            new_adapters=self.draft.adapters,
            replayed=self._replayed(),
            told_last=lambda: [self.strategies[i].title for i in sorted(self.draft.told_last)],
            end_task=self._end_task,
        )

    def _grow(self) -> None:
        network, background = self.network, self.scenario.background
        if background is None and any(strategy.background for strategy in self.strategies):
            background = BACKGROUND
        torch.manual_seed(derive_seed(self.experiment.seed, self.index))
        network.add_classes([*([] if background is None else [background]), *self.task.classes])
        network.to(self.hardware.device).channels_last().eval().thaw()
        network.scale = TrainedScale(self.recipe.crop, self.recipe.scored_zoom)
        synchronize_layers(network, self.hardware.device)
        network.adapters.connect(network)
        for number, decoder in enumerate(network.decoders):
            if number not in self._own_decoders():
                self.draft.frozen.append(decoder.requires_grad_(False))

    def _end_task(self) -> None:
        self.hardware.seed(derive_seed(self.experiment.seed, self.index, 0))
        self.network.eval()
        order = sorted(
            enumerate(self.strategies), key=lambda s: (not s[1].ends_first, not s[1].trains)
        )
        for position, strategy in order:
            strategy.end_task(self._context(position))
        for (position, name), module in self.draft.modules.items():
            self.strategies[position].state.update(module.state_dict(prefix=f"{name}."))
        self.network.offsets = self.draft.offsets

    def _context(self, position: int) -> TaskContext:
        passes = Passes(self.task.name, self._objective)
        return TaskContext(
            index=self.index,
            classes=self.task.classes,
            images=self.task.train,
            has_background=self.scenario.background is not None,
            model=self.network,
            old_shapes=self.old_shapes,
            old_outputs=self.old_outputs,
            device=self.hardware.device,
            rng=np.random.default_rng([self.experiment.seed, self.index, 3]),
            each_image=passes.each_image,
            logits_of=passes.logits_of,
            features_of=passes.features_of,
            class_weights=self._class_weights(self.network.classes),
            sum_over_processes=distributed.all_reduce,
            _draft=self.draft,
            _position=position,
            _state=self.strategies[position].state,
            _is_last=self.index == len(self.scenario.tasks) - 1,
        )

    def _objective(self) -> Objective:
        decoders = self._decoders()
        outputs = tuple(index for number in decoders for index in self.network.groups[number])
        modules = {f"{name}_{position}": m for (position, name), m in self.draft.modules.items()}
        frozen = [*self.draft.frozen, *frozen_by_model(self.network)]
        teacher = None
        if self.draft.teacher and self.previous is not None:
            is_same = is_frozen_copy(self.network, self.previous, frozen, self.draft.adapters)
            teacher = Teacher(self._teacher_network, shares_encoder=is_same)
        return Objective(
            network=self.network,
            strategy_modules=nn.ModuleDict(modules),
            frozen=frozen,
            teacher=teacher,
            decoders=decoders,
            labels=LabelSpace(
                outputs,
                protocol_background=self.scenario.background is not None,
                method_background=BACKGROUND in outputs,
                softmax_per_task=self.network.heads == "per_task" and not self.draft.teacher,
            ),
            strategies=self.acting,
            class_weights=self._class_weights(outputs),
            mean=distributed.global_mean if distributed.count() > 1 else masked_mean,
            hardware=self.hardware,
        )

    @cached_property
    def _teacher_network(self) -> Segmenter:
        assert self.previous is not None
        return inference_copy(self.previous, self.hardware)

    def _own_decoders(self) -> list[int]:
        groups = enumerate(self.network.groups)
        return [number for number, group in groups if set(group) & set(self.task.classes)]

    def _decoders(self) -> list[int]:
        """Those that some loss reads. A softmax over one class needs the others to compete."""
        if self.draft.teacher or self.draft.exemplars or len(self.task.classes) == 1:
            return list(range(len(self.network.decoders)))
        return self._own_decoders()

    def _replayed(self) -> Replayed:
        if self.draft.exemplars is None:
            return Replayed()
        handles, share, extra_steps = self.draft.exemplars
        entries = []
        for task_index, image in handles.tolist():
            task = self.scenario.tasks[task_index]
            if not task.train:
                raise CissegError(
                    f"The method replays images of task {task.name}, whose training files are "
                    "gone. Put them back."
                )
            entries.append(task.train.entries[image])
        per_batch = max(1, int(share * self.recipe.batch_size))
        if per_batch >= self.recipe.batch_size:
            raise CissegError("Stored images would fill the whole batch. Raise train.batch_size.")
        return Replayed(Images(tuple(entries)), per_batch, extra_steps)

    def _class_weights(self, outputs: Sequence[int]) -> Tensor | None:
        if self.recipe.class_weights is None:
            return None
        shares = dict(self.earlier_shares)
        for task in self.scenario.tasks[: self.index + 1]:
            if task.train:
                shares |= {index: task.train.class_shares[index] for index in task.classes}
        background = max(0, 1 - sum(shares.values()))
        weights = [
            1 / math.log(self.recipe.class_weights + shares.get(index, background))
            for index in outputs
        ]
        return torch.tensor(weights, device=self.hardware.device)
