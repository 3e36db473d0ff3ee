"""Readies the network for one task: grows it, hears the strategies, and freezes what must stay."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from cisseg.classes import VOID
from cisseg.data import Images, Scenario
from cisseg.engine.objective import Objective
from cisseg.errors import CissegError
from cisseg.evaluation.predictor import Predictor, inference_copy, uploaded
from cisseg.losses import masked_mean
from cisseg.models import BACKGROUND, Segmenter, normalize
from cisseg.recipe import Recipe
from cisseg.runtime import distributed
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Step, Strategy, TaskContext
from cisseg.strategies.context import Requests


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


class TaskSetup:
    def __init__(
        self,
        model: Segmenter,
        scenario: Scenario,
        index: int,
        strategies: Sequence[Strategy],
        recipe: Recipe,
        hardware: Hardware,
        seed: int,
    ) -> None:
        self.model, self.scenario, self.index = model, scenario, index
        self.task = scenario.tasks[index]
        self.recipe, self.hardware, self.seed = recipe, hardware, seed
        self.background = any(strategy.background for strategy in strategies)
        self.strategies = [s for s in strategies if index > 0 or s.acts_on_first_task]
        self.requests = Requests()
        self._old_shapes = {name: value.shape for name, value in model.state_dict().items()}
        self._old_outputs = len(model.classes)
        model.offsets = None  # They serve predictions; neither teacher nor student has them.
        self._previous = inference_copy(model, hardware) if index else None

        torch.manual_seed(derive_seed(seed, index))
        model.add_classes([BACKGROUND] * self.background + list(self.task.classes))
        model.to(hardware.device).channels_last().requires_grad_(True)
        if distributed.count() > 1:
            distributed.synchronize_norms(model, hardware.device)
        self._own_decoders = [
            number
            for number, group in enumerate(model.groups)
            if set(group) & set(self.task.classes)
        ]
        for number, decoder in enumerate(model.decoders):
            if number not in self._own_decoders:
                self.requests.frozen.append(decoder)
        for strategy in self.strategies:
            strategy.begin_task(self.context())
        # Weight decay would erase a weight whose gradient is merely zero.
        for module in self.requests.frozen:
            module.requires_grad_(False)
        if not self.requests.teacher:
            self._previous = None

        handles = [] if self.requests.stored is None else self.requests.stored.tolist()
        self.stored = Images(tuple(scenario.tasks[t].train.entries[i] for t, i in handles))
        self.stored_rows = self._stored_rows()

    def context(self) -> TaskContext:
        return TaskContext(
            index=self.index,
            is_last=self.index == len(self.scenario.tasks) - 1,
            classes=self.task.classes,
            images=self.task.train,
            model=self.model,
            old_shapes=self._old_shapes,
            old_outputs=self._old_outputs,
            device=self.hardware.device,
            rng=np.random.default_rng([self.seed, self.index, 3]),
            each_image=self._each_image,
            logits_of=self._logits_of,
            class_weights=self._class_weights(self.model.classes),
            sum_over_processes=distributed.all_reduce,
            requests=self.requests,
        )

    @property
    def teacher(self) -> Segmenter | None:
        return self._previous if self.requests.teacher else None

    @property
    def decoders(self) -> list[int]:
        """Those that some loss reads. A softmax over one class needs the others to compete."""
        if self.requests.teacher or self.requests.stored is not None or len(self.task.classes) == 1:
            return list(range(len(self.model.decoders)))
        return self._own_decoders

    @property
    def outputs(self) -> list[int]:
        """The class of each logit in a step."""
        return [index for number in self.decoders for index in self.model.groups[number]]

    @property
    def steps_per_epoch(self) -> float:
        extra = self.stored_rows if self.requests.extra_steps else 0
        return len(self.task.train.epoch) / (self.recipe.batch_size - extra)

    @property
    def steps(self) -> int:
        return max(1, math.floor(self.recipe.epochs * self.steps_per_epoch + 1e-9))

    def train_mode(self) -> None:
        self.model.train()
        for module in self.requests.frozen:
            module.eval()

    def objective(self) -> Objective:
        mean = distributed.global_mean if distributed.count() > 1 else masked_mean
        return Objective(
            self.model,
            self.model,
            self.teacher,
            self.decoders,
            self.strategies,
            self.hardware,
            mean,
            self._class_weights(self.outputs),
            self.background,
        )

    def label_tables(self, label_sets: Sequence[tuple[int, ...]]) -> Tensor:
        """For each set of labelled classes: stored label → output, and VOID for all others."""
        tables = torch.full((len(label_sets), 256), VOID)
        for table, labelled in zip(tables, label_sets, strict=True):
            table[list(labelled)] = torch.tensor([self.outputs.index(c) for c in labelled])
        return tables.to(self.hardware.device)

    def competing_outputs(self, label_sets: Sequence[tuple[int, ...]]) -> Tensor | None:
        """With a decoder per task, a row's softmax spans its own task's classes. None if all do."""
        if self.model.heads == "shared" or self.requests.teacher or self.background:
            return None
        competing = torch.tensor(
            [[len(own) == 1 or index in own for index in self.outputs] for own in label_sets]
        )
        return None if competing.all() else competing.to(self.hardware.device)

    def _stored_rows(self) -> int:
        rows = (
            max(1, int(self.requests.stored_share * self.recipe.batch_size)) if self.stored else 0
        )
        if rows >= self.recipe.batch_size:
            raise CissegError("Stored images would fill the whole batch. Raise train.batch_size.")
        return rows

    def _class_weights(self, outputs: Sequence[int]) -> Tensor | None:
        if self.recipe.class_weights is None:
            return None
        shares: dict[int, float] = {}
        for task in self.scenario.tasks[: self.index + 1]:
            shares |= {index: task.train.class_shares[index] for index in task.classes}
        shares[BACKGROUND] = max(0, 1 - sum(shares.values()))
        weights = [1 / math.log(self.recipe.class_weights + shares[c]) for c in outputs]
        return torch.tensor(weights, device=self.hardware.device)

    def _each_image(self, images: Images) -> Iterator[Step]:
        self.model.eval()
        objective, table = self.objective(), self.label_tables([self.task.classes])[0]
        objective.mean = masked_mean
        replayed = torch.zeros(1, 1, 1, dtype=torch.bool, device=self.hardware.device)
        for pixels in self._own_share(images):
            yield objective.step(normalize(pixels), table[pixels[..., 3].long()], replayed)

    def _logits_of(self, images: Images) -> Iterator[Tensor]:
        return map(Predictor(self.model, self.hardware).logits, self._own_share(images))

    def _own_share(self, images: Images) -> Iterator[Tensor]:
        own = [[i] for i in range(distributed.rank(), len(images), distributed.count())]
        batches = uploaded(images, own, self.hardware)
        yield from tqdm(batches, self.task.name, len(own), unit="image", leave=False, disable=None)
