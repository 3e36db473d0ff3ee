"""One optimisation step. The same code runs eagerly, compiled, and inside a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cisseg.engine.optimizer import Optimizer
from cisseg.engine.program import TaskProgram, derive_seed
from cisseg.engine.trainable import refuse_untrained
from cisseg.errors import CissegError
from cisseg.pipeline.augment import GEOMETRY_COLUMNS, augment
from cisseg.pipeline.feed import Feed, ResidentFeed, StreamedFeed
from cisseg.pipeline.sampling import NOISE_STEPS, Sampler
from cisseg.runtime import distributed
from cisseg.strategies import Batch, Strategy

Losses = Callable[[], dict[str, Tensor]]


class TrainingStep:
    """`load` a step, then `update`. Built anew for each task, within which shapes are fixed."""

    def __init__(self, program: TaskProgram) -> None:
        self.program, self.hardware = program, program.hardware
        self.optimizer = Optimizer(program)
        self.names: list[str] = []
        """Of the loss terms, in the order in which `update` returns them."""
        self._strategies = program.objective.strategies
        self._objective: nn.Module = program.objective.train()
        if distributed.count() > 1:
            # A plug-in's losses need not use all of its modules in every task.
            is_extended = bool(program.objective.strategy_modules or program.network.adapters)
            self._objective = DistributedDataParallel(
                program.objective, find_unused_parameters=is_extended
            )
        self._prepare_batches()

    def _prepare_batches(self) -> None:
        program, device = self.program, self.hardware.device
        exemplars, per_batch, _ = program.replayed
        seed = (program.seed, program.index)
        self.sampler = Sampler(program.task.train, exemplars, per_batch, program.recipe, seed)
        tables, competing, self._table_of_image = program.objective.labels.tables(
            self.sampler.images
        )
        self._label_tables = tables.to(device)
        self._competing = None if competing is None else competing.to(device)

        # An edit may mix samples, so each process then builds the whole batch and takes its part.
        self._editors = [
            s for s in self._strategies if type(s).edit_batch is not Strategy.edit_batch
        ]
        own, whole = slice(distributed.rank(), None, distributed.count()), slice(None)
        self._loaded: slice = whole if self._editors else own
        self._kept: slice = own if self._editors else whole
        positions = torch.arange(program.recipe.batch_size, device=device)
        self._replayed = (positions >= self.sampler.new_per_batch)[own, None, None]
        self.feed: Feed = self._new_feed(StreamedFeed)

    def hold_images(self, on_device: bool) -> None:
        """Keep all the task's images on the device from now on, or stream them."""
        feed = self._new_feed(ResidentFeed if on_device else StreamedFeed)
        self.feed.close()
        self.feed = feed

    @property
    def holds_images(self) -> bool:
        return isinstance(self.feed, ResidentFeed)

    def _new_feed(self, kind: type[Feed]) -> Feed:
        return kind(self.sampler, self._table_of_image, self._loaded, self.hardware.device)

    def load(self, step: int) -> None:
        """Bring the pixels, the learning rate and the random numbers of `step` to the device."""
        self.feed.load(step)
        self.optimizer.schedule(step)
        # Dropout follows from the step, so a checkpoint needs no random state.
        program = self.program
        self.hardware.seed(derive_seed(program.seed, program.index, step, distributed.rank()))

    def batch(self) -> Batch:
        """The loaded samples, as the strategies leave them."""
        program, geometry = self.program, self.feed.geometry
        images, labels = augment(
            self.feed.pixels,
            geometry,
            self._label_tables,
            program.recipe.crop,
            program.network.normalization,
        )
        noise = geometry[:, GEOMETRY_COLUMNS:] / NOISE_STEPS
        batch = Batch(images, labels, noise, program.replayed.per_batch)
        for strategy in self._editors:
            batch = strategy.edit_batch(batch)
            if not isinstance(batch, Batch):
                raise CissegError(f"{strategy.title}.edit_batch must return the batch.")
        return batch

    def losses(self, nudge: float = 0) -> dict[str, Tensor]:
        """Of the loaded step. `nudge` changes the images by that share, to try out rounding."""
        batch, kept = self.batch(), self._kept
        images = batch.images[kept] * (1 + nudge) if nudge else batch.images[kept]
        tables = self.feed.geometry[kept, GEOMETRY_COLUMNS - 1]
        competing = None if self._competing is None else self._competing[tables]
        return self._objective(images, batch.labels[kept], self._replayed, competing)

    def update(self, losses: Losses) -> Tensor:
        """Train on the loaded step, and return the loss terms without waiting for the device."""
        self.optimizer.zero_grad()
        with self.hardware.convolutions(tuned=True):
            named = losses()
            terms = torch.stack(list(named.values()))
            if list(named) != self.names:
                refuse_untrained(self.program, terms)
                self.names = list(named)
            terms.sum().backward()
            with torch.no_grad():
                for strategy in self._strategies:
                    strategy.before_update(self.program.network)
                self.optimizer.step()
                for strategy in self._strategies:
                    strategy.after_update(self.program.network)
        return terms.detach()

    def close(self) -> None:
        """Frees the device at once; reference cycles would keep a task's images there."""
        self.feed.close()
        self.optimizer.zero_grad()
        self.__dict__.clear()
