"""The training loop of one task."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from cisseg.engine.monitor import Monitor
from cisseg.engine.step import Stepper
from cisseg.engine.task_setup import TaskSetup
from cisseg.errors import CissegError, Interrupted
from cisseg.evaluation.predictor import Predictor, stopping_score
from cisseg.evaluation.samples import sample_pictures
from cisseg.runtime import distributed
from cisseg.runtime.signals import StopRequest, deferred_signals

_STEPS_BETWEEN_READS = 25  # Reading a loss waits for the device.


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0
    stopped: bool = False
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class TaskLoop:
    def __init__(
        self, setup: TaskSetup, monitor: Monitor, save: Callable[[dict[str, Any]], None]
    ) -> None:
        self.setup, self.monitor, self.save = setup, monitor, save
        self.progress = Progress()
        self._unread: list[Tensor] = []

    def run(self, checkpoint: dict[str, Any] | None) -> Progress:
        """Train from the start or from `checkpoint`, and leave the chosen weights in the model."""
        self.stepper = Stepper(self.setup)
        try:
            if checkpoint:
                self.progress = Progress(**checkpoint["progress"])
                self.setup.model.load_state_dict(checkpoint["weights"])
                self.stepper.load_optimizer_state(checkpoint["optimizer"])
            self.monitor.open(self.progress.step)
            self._clock = self._saved_at = time.monotonic()
            with deferred_signals() as request:
                self._train(request)
        finally:
            self.stepper.close()
        if self.progress.best_weights:
            self.setup.model.load_state_dict(self.progress.best_weights)
        return self.progress

    def _train(self, request: StopRequest) -> None:
        progress, steps = self.progress, self.stepper.steps
        interval = max(1, round(self.setup.recipe.holdout_every * self.setup.steps_per_epoch))
        self.setup.train_mode()
        hidden = distributed.rank() > 0
        with tqdm(
            desc=self.setup.task.name,
            total=steps,
            initial=progress.step,
            unit="step",
            disable=hidden,
            mininterval=1,
        ) as bar:
            while not progress.stopped:
                self._unread.append(self.stepper.run(progress.step))
                progress.step += 1
                progress.stopped = progress.step == steps
                bar.update()
                scoring = progress.stopped or progress.step % interval == 0
                # Several processes can agree to stop only at steps that all of them know.
                hurry = request.signal_number and distributed.count() == 1
                if scoring or hurry or progress.step % _STEPS_BETWEEN_READS == 0:
                    bar.set_postfix(self._read_losses(), refresh=False)
                    if scoring:
                        self._score_holdout()
                    self._save_if_due(request)

    def _read_losses(self) -> dict[str, float]:
        terms = (
            (distributed.all_reduce(torch.stack(self._unread)) / distributed.count()).cpu().numpy()
        )
        self._unread.clear()
        for offset, term in np.argwhere(~np.isfinite(terms))[:1]:
            step = self.progress.step - len(terms) + offset + 1
            raise self._diverged(
                f"The loss '{self.stepper.names[term]}' is {terms[offset, term]}", step
            )
        means = dict(zip(self.stepper.names, terms.mean(0).tolist(), strict=True))
        lr = self.stepper.learning_rate(self.progress.step - 1)
        self.monitor.scalars(
            {f"loss/{k}": v for k, v in means.items()} | {"lr": lr}, self.progress.step
        )
        return means

    def _diverged(self, what: str, step: int) -> CissegError:
        return CissegError(
            f"{what} at step {step} of task {self.setup.task.name}. The last good checkpoint is "
            "kept. Try a lower train.lr or loss weight, or train.precision=fp32, in a new --out."
        )

    def _score_holdout(self) -> None:
        setup, progress = self.setup, self.progress
        predictor = Predictor(setup.model, setup.hardware)
        score = stopping_score(predictor, setup.task)
        self.monitor.scalars({f"holdout_miou/{setup.task.name}": score}, progress.step)
        strip = np.hstack(sample_pictures(predictor, setup.task.holdout, setup.scenario.classes))
        self.monitor.picture(f"holdout/{setup.task.name}", strip, progress.step)
        if setup.recipe.patience is None:
            return
        if score >= progress.best_score:  # Of equals, the longer trained.
            progress.best_step, progress.best_score = progress.step, score
            progress.best_weights = {k: v.clone() for k, v in setup.model.state_dict().items()}
        elif progress.step - progress.best_step >= round(
            setup.recipe.patience * setup.steps_per_epoch
        ):
            progress.stopped = True

    def _save_if_due(self, request: StopRequest) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._clock
        self._clock = now
        overdue = now - self._saved_at >= self.setup.recipe.checkpoint_seconds
        wishes = [self.progress.stopped or overdue, request.signal_number]
        due, signal_number = distributed.all_reduce_max(wishes, self.setup.hardware.device)
        if due or signal_number:
            weights = self.setup.model.state_dict()
            if not torch.stack([value.isfinite().all() for value in weights.values()]).all():
                raise self._diverged("The weights are no longer finite", self.progress.step)
            optimizer = self.stepper.optimizer_state()
            self.save({"progress": vars(self.progress), "weights": weights, "optimizer": optimizer})
            self._saved_at = time.monotonic()
            # A signal that came while saving must not be lost if this was the task's last step.
            (signal_number,) = distributed.all_reduce_max(
                [request.signal_number], self.setup.hardware.device
            )
        if signal_number:
            raise Interrupted(signal_number)
