"""The training loop of one task."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cisseg.engine.callbacks import Listeners
from cisseg.engine.program import TaskProgram
from cisseg.engine.stepper import Stepper
from cisseg.errors import CissegError, Interrupted
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.samples import sample_pictures
from cisseg.evaluation.stopping import classes_to_judge_by, stopping_score
from cisseg.progress import progress as progress_bar
from cisseg.runtime import distributed
from cisseg.runtime.signals import StopRequest, deferred_signals

log = logging.getLogger(__name__)

_STEPS_BETWEEN_READS = 25  # Reading a loss waits for the device.


@dataclass
class Progress:
    """How far a task's training has come."""

    step: int = 0
    seconds: float = 0
    stopped: bool = False
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    executions: list[str] = field(default_factory=list)
    """The ways in which its steps have run, in order."""
    fallbacks: list[str] = field(default_factory=list)
    """Why faster ways were given up."""
    kernels: list[dict[str, Any]] = field(default_factory=list)
    """The latest trials of the three-tap kernel."""


class TaskLoop:
    """Takes a program's steps, logs, stops early, and saves.

    Args:
        program: It must have steps.
        listeners: Hear of steps and metrics.
        earlier_steps: Those of the finished tasks, from which logged steps count on.
        save: Stores the loop's state as a checkpoint.
    """

    def __init__(
        self,
        program: TaskProgram,
        listeners: Listeners,
        earlier_steps: int,
        save: Callable[[dict[str, Any]], None],
    ) -> None:
        self.program, self.listeners, self.save = program, listeners, save
        self.progress = Progress()
        self._earlier_steps = earlier_steps
        self._unread: list[tuple[list[str], Tensor]] = []
        wants_to_stop = program.recipe.patience is not None
        self._stops_early = wants_to_stop and bool(classes_to_judge_by(program.task))
        if wants_to_stop and program.task.holdout and not self._stops_early:
            log.info(
                "%s: the hold-out is too small to stop early by, so the last weights are kept",
                program.task.name,
            )

    def run(self, saved: dict[str, Any] | None) -> Progress:
        """Train from the start or from what was `saved`, and leave the chosen weights in place."""
        with closing(Stepper(self.program)) as self.stepper:
            if saved:
                self.progress = Progress(**saved["progress"])
                self.program.load_weights(saved["weights"])
                self.stepper.training.optimizer.load_state(saved["optimizer"])
            self._clock = self._saved_at = time.monotonic()
            with deferred_signals() as request:
                self._train(request)
        if self._stops_early and self.progress.best_weights:
            self.program.load_weights(self.progress.best_weights)
        else:
            self.progress.best_step = self.progress.step
        self.progress.best_weights = {}
        return self.progress

    def _train(self, request: StopRequest) -> None:
        program, progress, steps = self.program, self.progress, self.program.steps
        steps_between_scores = max(1, round(program.recipe.holdout_every * program.steps_per_epoch))
        with progress_bar(
            description=program.task.name,
            total=steps,
            initial=progress.step,
            unit="step",
            hidden=distributed.rank() > 0,
        ) as bar:
            while not progress.stopped:
                terms = self.stepper.run(progress.step)
                self._unread.append((self.stepper.training.names, terms))
                progress.step += 1
                progress.stopped = progress.step == steps
                bar.update()
                self.listeners.tell("end_step", program.index, progress.step)

                must_score = progress.stopped or progress.step % steps_between_scores == 0
                # Several processes can agree to stop only at steps that all of them know.
                must_stop = request.signal_number and distributed.count() == 1
                if must_score or must_stop or progress.step % _STEPS_BETWEEN_READS == 0:
                    bar.set_postfix(self._read_losses(), refresh=False)
                    self._note_execution()
                    if must_score and program.task.holdout:
                        self.stepper.with_room(self._score_holdout)
                    self._save_if_due(request)

    def _read_losses(self) -> dict[str, float]:
        sums = distributed.all_reduce(torch.cat([terms for _, terms in self._unread]))
        values = iter((sums / distributed.count()).tolist())
        by_name = defaultdict(list)
        first_step = self.progress.step - len(self._unread) + 1
        for step, (names, _) in enumerate(self._unread, first_step):
            for name, value in zip(names, values, strict=False):
                if not math.isfinite(value):
                    raise self._diverged(f"The loss '{name}' is {value}", step)
                by_name[name].append(value)
        self._unread.clear()

        means = {name: sum(each) / len(each) for name, each in by_name.items()}
        rate = self.stepper.training.optimizer.learning_rate(self.progress.step - 1)
        self._log("log_metrics", {f"loss/{name}": x for name, x in means.items()} | {"lr": rate})
        return means

    def _log(self, hook: str, *arguments: Any) -> None:
        self.listeners.tell(hook, *arguments, self._earlier_steps + self.progress.step)

    def _note_execution(self) -> None:
        progress = self.progress
        if progress.executions[-1:] != [self.stepper.execution]:
            progress.executions.append(self.stepper.execution)
        progress.fallbacks = list(dict.fromkeys(progress.fallbacks + self.stepper.reasons))
        progress.kernels = self.stepper.kernels

    def _diverged(self, what: str, step: int) -> CissegError:
        return CissegError(
            f"{what} at step {step} of task {self.program.task.name}. The last good checkpoint is "
            "kept. Try a lower train.lr or loss weight, or train.precision=fp32, in a new --out."
        )

    def _score_holdout(self) -> None:
        program, task = self.program, self.program.task
        predictor = Predictor(program.network, program.hardware)
        score = stopping_score(predictor, task, program.objective.labels.protocol_background)
        pictures = sample_pictures(predictor, task.holdout, program.class_names)
        self._log("log_metrics", {f"holdout_miou/{task.name}": score})
        self._log("log_picture", f"holdout/{task.name}", np.hstack(pictures))
        if self._stops_early:
            self._follow(score)

    def _follow(self, score: float) -> None:
        program, progress = self.program, self.progress
        patience = round((program.recipe.patience or 0) * program.steps_per_epoch)
        if score >= progress.best_score:  # Of equals, the longer trained.
            progress.best_step, progress.best_score = progress.step, score
            progress.best_weights = {
                name: weight.to("cpu", copy=True) for name, weight in program.weights().items()
            }
        elif progress.step - progress.best_step >= patience:
            progress.stopped = True

    def _save_if_due(self, request: StopRequest) -> None:
        now, device = time.monotonic(), self.program.hardware.device
        self.progress.seconds += now - self._clock
        self._clock = now
        is_due = (
            self.progress.stopped or now - self._saved_at >= self.program.recipe.checkpoint_seconds
        )
        is_due, signal_number = distributed.all_reduce_max([is_due, request.signal_number], device)  # type: ignore[assignment]
        if is_due or signal_number:
            self._save()
            # A signal that came while saving must not be lost if this was the task's last step.
            (signal_number,) = distributed.all_reduce_max([request.signal_number], device)
        if signal_number:
            raise Interrupted(signal_number)

    def _save(self) -> None:
        weights = self.program.weights()
        if not torch.stack([value.isfinite().all() for value in weights.values()]).all():
            raise self._diverged("The weights are no longer finite", self.progress.step)
        optimizer = self.stepper.training.optimizer.state()
        self.save({"progress": vars(self.progress), "weights": weights, "optimizer": optimizer})
        self._saved_at = time.monotonic()
