"""Chooses the fastest way to run a task's step that gives the eager step's results."""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from cisseg.engine.program import TaskProgram
from cisseg.engine.step import Losses, TrainingStep
from cisseg.engine.trial import Trial, Update
from cisseg.runtime import distributed
from cisseg.runtime.capture import CapturedWork

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_STEPS_THAT_REPAY_COMPILING = 5000


class Stepper:
    """Runs a task's steps: compiled and captured, captured, compiled, or eagerly.

    It chooses at its first step, by trials that change no result.
    """

    def __init__(self, program: TaskProgram) -> None:
        self.training = TrainingStep(program)
        self.compiled = self.captured = False
        self.reasons: list[str] = []
        """Why a faster way, or holding the images, was given up."""
        self._program, self._hardware = program, program.hardware
        self._update: Update | None = None
        self._may_hold_images = program.recipe.data_on_device is not False
        # SyncBatchNorm reads values back, which rules out a graph and breaks up a compiled one.
        one_gpu = self._hardware.is_cuda and distributed.count() == 1
        self._may_capture = one_gpu and program.recipe.capture is not False
        self._may_compile = program.recipe.compile is True or (
            program.recipe.compile == "auto"
            and one_gpu
            and program.steps >= _STEPS_THAT_REPAY_COMPILING
        )

    @property
    def execution(self) -> str:
        """The way in which the steps run."""
        ways = ["compiled"] * self.compiled + ["captured"] * self.captured
        return " and ".join(ways) or "eager"

    def run(self, step: int) -> Tensor:
        """Train on `step`'s batch, and return the loss terms without waiting for the device."""
        return self.with_room(partial(self._run, step))

    def _run(self, step: int) -> Tensor:
        if self._update is None:
            self._update = self._choose(step)
        self.training.load(step)
        return self._update()

    def with_room(self, work: Callable[[], Result]) -> Result:
        """Do `work`. While the GPU's memory runs out, give up the images there, then the graph."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                # One process alone cannot repeat what the others have finished.
                if distributed.count() > 1 or not (self.training.holds_images or self.captured):
                    raise
            self._make_room()  # Out here, the traceback no longer holds the failed work's tensors.

    def _make_room(self) -> None:
        self._update = None
        self.training.optimizer.zero_grad()
        if self.training.holds_images:
            self._may_hold_images = False
            del self.training.feed.pixels
            reason = "the images are streamed, as holding them ran the GPU out of memory"
        else:
            self._may_capture = self.captured = False
            reason = "the graph is given up, as it ran the GPU out of memory"
        gc.collect()
        torch.cuda.empty_cache()
        self.training.hold_images(False)
        self.reasons.append(reason)
        log.warning("%s: %s", self._program.task.name, reason)

    def _choose(self, step: int) -> Update:
        training = self.training
        wanted = self._program.recipe.data_on_device if self._may_hold_images else False
        if wanted is True:
            self._hold_images()
        self.compiled = self.captured = False
        update: Update = partial(training.update, training.losses)
        must_measure = wanted == "auto" and self._hardware.is_cuda
        if not (self._may_compile or self._may_capture or must_measure):
            return update

        known, trial = len(self.reasons), Trial(training, step)
        try:
            update = self._fastest(update, trial, must_measure)
        finally:
            trial.undo()
        torch.cuda.empty_cache()  # The trial's stream has memory of its own.
        way = f"{self._program.task.name}: the step is {self.execution}"
        if why := "; ".join(self.reasons[known:]):
            log.warning("%s, as %s", way, why)
        else:
            log.info("%s", way)
        return update

    def _fastest(self, eager: Update, trial: Trial, must_measure: bool) -> Update:
        is_forced = self._may_capture and self._program.recipe.capture is True
        if trial.unrestorable and not is_forced:
            self.reasons.append(
                f"{trial.unrestorable[0]} is an iterator, which no trial can rewind"
            )
            return eager
        torch.cuda.empty_cache()
        reserved = torch.cuda.memory_reserved() if must_measure else 0
        python_state = trial.warm_up()
        if must_measure and self._images_fit(torch.cuda.memory_reserved() - reserved):
            self._hold_images()
        if not (self._may_compile or self._may_capture):
            return eager
        if python_state and not is_forced:
            self.reasons.append(f"it changes {python_state}, which a graph would leave as it is")
            return eager

        may_capture = self._may_capture
        if may_capture and trial.reads_back():
            self.reasons.append("it reads values back from the GPU, as .item() and x[mask] do")
            may_capture = False
        if may_capture:
            torch.cuda.empty_cache()  # A stream cannot use another's cached memory.
            trial.stream = torch.cuda.Stream()
        update = eager
        if self._may_compile and (compiled := self._try("compiled", self._compile, trial)):
            update, self.compiled = compiled, True
        if may_capture:
            capture = partial(self._capture, update)
            if captured := self._try("captured", capture, trial, check=not is_forced):
                update, self.captured = captured, True
        return update

    def _try(
        self, way: str, make: Callable[[Trial], Update], trial: Trial, check: bool = True
    ) -> Update | None:
        """What `make` gives, if it works and agrees with the eager step in all processes."""
        if check:
            trial.references  # noqa: B018  # Before a capture, which must keep its gradients.
        update, reason = None, None
        try:
            update = make(trial)
            if check and (difference := trial.disagreement(update)):
                reason = f"the {way} step differs from the eager one in {difference}"
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and self.training.holds_images:
                raise
            first_line = str(error).strip().partition("\n")[0][:200]
            reason = f"the {way} step failed ({type(error).__name__}: {first_line})"
        if distributed.all_reduce_max([reason is not None], self._hardware.device)[0]:
            self.reasons.append(reason or f"the {way} step failed in another process")
            return None
        return update

    def compiled_losses(self) -> Losses:
        """The step's forward pass under `torch.compile`, unchecked."""
        torch.compiler.reset()  # Dynamo would give up after eight tasks' variants.
        # With the eager step's random numbers, dropout is the same and the two can be compared.
        return torch.compile(self.training.losses, dynamic=False, options={"fallback_random": True})

    def _compile(self, trial: Trial) -> Update:
        return partial(self.training.update, self.compiled_losses())

    def _capture(self, update: Update, trial: Trial) -> Update:
        assert trial.stream is not None
        trial.rehearse(update)
        self.training.optimizer.zero_grad()
        return CapturedWork(update, trial.stream)

    def _images_fit(self, step_bytes: int) -> bool:
        """Beside the step's memory, which torch holds by now, and as much again to evaluate."""
        free, _ = torch.cuda.mem_get_info(self._hardware.device)
        return self.training.sampler.images.nbytes + step_bytes < 0.9 * free

    def _hold_images(self) -> None:
        with suppress(torch.OutOfMemoryError):
            self.training.hold_images(True)
        if not self.training.holds_images:
            self.reasons.append("the images do not fit on the GPU")
            log.warning(
                "%s: the images do not fit on the GPU, and are streamed", self._program.task.name
            )

    def close(self) -> None:
        """Free the device."""
        self._update = None
        self.training.close()
