"""One optimisation step. The same code runs eagerly, compiled, and inside a CUDA graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from cisseg.engine.task_setup import TaskSetup, derive_seed
from cisseg.pipeline.augment import GEOMETRY_COLUMNS, augment
from cisseg.pipeline.feed import ResidentFeed, StreamedFeed, fits_on_device
from cisseg.pipeline.sampling import NOISE_STEPS, Sampler
from cisseg.runtime import distributed
from cisseg.runtime.hardware import can_compile, tuned_convolutions
from cisseg.strategies import Batch, Strategy

_STEPS_THAT_REPAY_COMPILING = 5000
_STEPS_BEFORE_CAPTURE = 3


class Stepper:
    """Built anew for each task, within which all shapes are fixed."""

    def __init__(self, setup: TaskSetup, capture: bool = True) -> None:
        self.setup, self.hardware, self.steps = setup, setup.hardware, setup.steps
        self.names: list[str] = []
        """Of the loss terms, in the order in which `run` returns them."""
        self._prepare_batches()
        self._objective = setup.objective()
        if distributed.count() > 1:
            # Synchronised BatchNorm keeps the buffers equal.
            self._objective.student = DistributedDataParallel(setup.model, broadcast_buffers=False)
        self._capture = capture and self.hardware.is_cuda and distributed.count() == 1
        self.optimizer = self._optimizer()
        self._losses: Callable[[], dict[str, Tensor]] = self.losses
        if self._should_compile():
            torch.compiler.reset()  # Dynamo would give up after eight tasks' variants.
            self._losses = torch.compile(self.losses, dynamic=False)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._side_stream = torch.cuda.Stream() if self._capture else None
        self._steps_run = 0

    def _prepare_batches(self) -> None:
        setup, device = self.setup, self.hardware.device
        sampler = Sampler(
            setup.task.train,
            setup.stored,
            setup.stored_rows,
            setup.recipe,
            (setup.seed, setup.index),
        )
        label_sets = sorted({entry.labelled for entry in sampler.images.entries})
        set_of_image = np.array([label_sets.index(e.labelled) for e in sampler.images.entries])
        self._label_tables = setup.label_tables(label_sets)
        self._competing = setup.competing_outputs(label_sets)
        self._crop, self._stored_rows = setup.recipe.crop, setup.stored_rows

        # An edit may mix rows, so each process then builds the whole batch before taking its own.
        self._editors = [
            s for s in setup.strategies if type(s).edit_batch is not Strategy.edit_batch
        ]
        own, whole = slice(distributed.rank(), None, distributed.count()), slice(None)
        loaded = whole if self._editors else own
        self._kept: slice = own if self._editors else whole
        replayed = torch.arange(setup.recipe.batch_size, device=device) >= sampler.new_rows
        self._replayed = replayed[own, None, None]

        resident = setup.recipe.data_on_device
        resident = fits_on_device(sampler, device) if resident == "auto" else resident
        self.feed = (ResidentFeed if resident else StreamedFeed)(
            sampler, set_of_image, loaded, device
        )

    def _optimizer(self) -> torch.optim.Optimizer:
        recipe = self.setup.recipe
        # A graph reads the learning rate from a tensor; a number would be captured as a constant.
        lr = torch.tensor(recipe.lr, device=self.hardware.device) if self._capture else recipe.lr
        return (torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW)(
            [weight for weight in self.setup.model.parameters() if weight.requires_grad],
            lr=lr,
            betas=recipe.betas,
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=self._capture,
        )

    def _should_compile(self) -> bool:
        wanted = self.setup.recipe.compile
        if wanted == "auto":
            # SyncBatchNorm reads values back, which would break the graph at every layer.
            alone = distributed.count() == 1
            wanted = self.hardware.is_cuda and alone and self.steps >= _STEPS_THAT_REPAY_COMPILING
        return wanted and can_compile(self.hardware.device)

    def batch(self) -> Batch:
        """The loaded step's rows, as the strategies leave them."""
        geometry = self.feed.geometry
        images, labels = augment(self.feed.pixels, geometry, self._label_tables, self._crop)
        batch = Batch(
            images, labels, geometry[:, GEOMETRY_COLUMNS:] / NOISE_STEPS, self._stored_rows
        )
        for strategy in self._editors:
            batch = strategy.edit_batch(batch)
        return batch

    def losses(self) -> dict[str, Tensor]:
        batch, kept = self.batch(), self._kept
        step = self._objective.step(batch.images[kept], batch.labels[kept], self._replayed)
        return self._objective.losses(step, self.competing_outputs())

    def competing_outputs(self) -> Tensor | None:
        label_set = self.feed.geometry[self._kept, GEOMETRY_COLUMNS - 1]
        return None if self._competing is None else self._competing[label_set]

    def learning_rate(self, step: int) -> float:
        return self.setup.requests.lr_scale * self.setup.recipe.learning_rate(step, self.steps)

    def run(self, step: int) -> Tensor:
        """Train on `step`'s batch, and return the loss terms without waiting for the device."""
        self.feed.load(step)
        group = self.optimizer.param_groups[0]
        # Dropout follows from the step, so a checkpoint needs no random state.
        seed = derive_seed(self.setup.seed, self.setup.index, step, distributed.rank())
        self.hardware.seed(seed)
        if not self._capture:
            group["lr"] = self.learning_rate(step)
            return self._update()
        group["lr"].fill_(self.learning_rate(step))
        self._steps_run += 1
        if self._steps_run <= _STEPS_BEFORE_CAPTURE:
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # "thread_local" lets the feed's threads go on uploading during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._side_stream, capture_error_mode="thread_local"
            ):
                self._captured_terms = self._update()
            self.hardware.seed(seed)
        self._graph.replay()
        return self._captured_terms.clone()

    def _warm_up(self) -> Tensor:
        """A real step, on the side stream that capture requires."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._side_stream):
            terms = self._update()
        torch.cuda.synchronize()
        return terms

    def _update(self) -> Tensor:
        self.optimizer.zero_grad()
        with tuned_convolutions():
            losses = self._losses()
            terms = torch.stack(list(losses.values()))
            terms.sum().backward()
        self.names = list(losses)
        self.optimizer.step()
        return terms.detach()

    def optimizer_state(self) -> dict[int, Any]:
        return self.optimizer.state_dict()["state"]

    def load_optimizer_state(self, state: dict[int, Any]) -> None:
        """Leaves the optimizer's options alone: they belong to this device."""
        lr = self.optimizer.param_groups[0]["lr"]
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        self.optimizer.param_groups[0]["lr"] = lr

    def close(self) -> None:
        """Frees the device at once; reference cycles would keep a task's images there."""
        self.feed.close()
        self.optimizer.zero_grad()
        self.__dict__.clear()
