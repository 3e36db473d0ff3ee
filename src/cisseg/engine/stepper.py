"""Runs a task's steps within the GPU's memory: it decides where the images lie, and makes room."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from cisseg.engine.fast_path import FastPath
from cisseg.engine.kernel_choice import describe_race
from cisseg.engine.program import TaskProgram
from cisseg.engine.step import TrainingStep
from cisseg.engine.trial import Trial
from cisseg.runtime import distributed

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_STEPS_THAT_REPAY_COMPILING = 5000


class Stepper:
    """It sets itself up at its first step, by trials that change no result."""

    def __init__(self, program: TaskProgram) -> None:
        self.training = TrainingStep(program)
        self.execution = "eager"
        """The way in which the steps run: also `compiled`, `captured`, or both."""
        self.reasons: list[str] = []
        """Why a faster way, or holding the images, was given up."""
        self.kernels: list[dict[str, Any]] = []
        """For each shape at which the three-tap kernel was tried: the times, and the choice."""
        self._program, self._hardware = program, program.hardware
        self._path: FastPath | None = None
        self._hold = program.recipe.data_on_device
        # SyncBatchNorm reads values back, which rules out a graph and breaks up a compiled one.
        one_gpu = self._hardware.is_cuda and distributed.count() == 1
        self._may_capture = one_gpu and program.recipe.capture is not False
        repays = one_gpu and program.steps >= _STEPS_THAT_REPAY_COMPILING
        self._may_compile = repays if program.recipe.compile == "auto" else program.recipe.compile

    def run(self, step: int) -> Tensor:
        """Train on `step`'s batch, and return the loss terms without waiting for the device."""
        return self.with_room(partial(self._run, step))

    def with_room(self, work: Callable[[], Result]) -> Result:
        """Do `work`. While the GPU's memory runs out, give up the images there, then the graph."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                has_graph = self._may_capture and "captured" in self.execution
                # One process alone cannot repeat what the others have finished.
                if distributed.count() > 1 or not (self.training.holds_images or has_graph):
                    raise
            self._make_room()  # Out here, the traceback no longer holds the failed work's tensors.

    def close(self) -> None:
        """Free the device."""
        self._path = None
        self.training.close()

    def _run(self, step: int) -> Tensor:
        if self._path is None:
            self._path = self._set_up(step)
            self.execution = self._path.execution
        self.training.load(step)
        return self._path.update()

    def _set_up(self, step: int) -> FastPath:
        if self._hold is True:
            self._hold_images()
        path = FastPath(self.training)
        must_measure = self._hold == "auto" and self._hardware.is_cuda
        if not (self._may_compile or self._may_capture or must_measure):
            return path

        trial = Trial(self.training, step)
        is_forced = self._may_capture and self._program.recipe.capture is True
        try:
            if trial.unrestorable and not is_forced:
                iterator = trial.unrestorable[0]
                path.reasons.append(f"{iterator} is an iterator, which no trial can rewind")
            else:
                trial.warm_up()
                if must_measure and self._images_fit(partial(trial.rehearse, path.update)):
                    self._hold_images()
                if self._may_compile or self._may_capture:
                    path.speed_up(trial, self._may_compile, self._may_capture, is_forced)
        finally:
            trial.undo()
        torch.cuda.empty_cache()  # The trial's stream has memory of its own.

        self.reasons += path.reasons
        self.kernels = [race.to_dict() for race in path.races]
        for record in self.kernels:
            log.info("%s: %s", self._program.task.name, describe_race(record))
        way = f"{self._program.task.name}: the step is {path.execution}"
        if path.reasons:
            log.warning("%s, as %s", way, "; ".join(path.reasons))
        else:
            log.info("%s", way)
        return path

    def _images_fit(self, take_step: Callable[[], None]) -> bool:
        """Beside a step's memory, and as much again to evaluate while a graph holds the step's.

        It must not be the first step, in which torch empties its cache whenever cuDNN tunes.
        """
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        take_step()
        step_bytes = torch.cuda.memory_reserved() - before
        free, _ = torch.cuda.mem_get_info(self._hardware.device)
        return self.training.sampler.images.nbytes + step_bytes < 0.9 * free

    def _hold_images(self) -> None:
        try:
            self.training.hold_images(True)
        except torch.OutOfMemoryError:
            self._give_up("the images do not fit on the GPU, and are streamed")

    def _make_room(self) -> None:
        self._path = None
        self.training.optimizer.zero_grad()
        if self.training.holds_images:
            self._hold = False
            del self.training.feed.pixels
            self._give_up("the images are streamed, as holding them ran the GPU out of memory")
        else:
            self._hold = self._may_capture = False
            self._give_up("the graph is given up, as it ran the GPU out of memory")
        gc.collect()
        torch.cuda.empty_cache()
        self.training.hold_images(False)

    def _give_up(self, reason: str) -> None:
        self.reasons.append(reason)
        log.warning("%s: %s", self._program.task.name, reason)
