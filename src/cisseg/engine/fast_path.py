"""Finds the fastest way to run a task's step that gives the eager step's results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from cisseg.engine.kernel_choice import KernelRace, kernel_in, race_kernel
from cisseg.engine.step import Losses, TrainingStep
from cisseg.engine.trial import Trial, Update
from cisseg.models.erfnet import Block
from cisseg.runtime import distributed
from cisseg.runtime.capture import CapturedWork


def compiled_losses(training: TrainingStep, kernel_blocks: Sequence[Block] = ()) -> Losses:
    """The step's forward pass under `torch.compile`, with the kernel in those blocks, unchecked."""
    torch.compiler.reset()  # Dynamo would give up after eight tasks' variants.
    # With the eager step's random numbers, dropout is the same and the two can be compared.
    losses = torch.compile(training.losses, dynamic=False, options={"fallback_random": True})
    return kernel_in(kernel_blocks)(losses) if kernel_blocks else losses


@dataclass
class FastPath:
    """Starts as the eager step, and takes each faster way that passes its trial."""

    training: TrainingStep
    compiled: bool = False
    captured: bool = False
    reasons: list[str] = field(default_factory=list)
    """Why a faster way was not taken."""
    races: list[KernelRace] = field(default_factory=list)
    """Of the three-tap kernel against its plain form, at each of the task's shapes."""

    def __post_init__(self) -> None:
        self.update: Update = partial(self.training.update, self.training.losses)

    @property
    def execution(self) -> str:
        ways = ["compiled"] * self.compiled + ["captured"] * self.captured
        return " and ".join(ways) or "eager"

    def speed_up(self, trial: Trial, compile: bool, capture: bool, is_forced: bool) -> None:
        """Try the ways that are allowed. `is_forced` captures without a comparison."""
        if trial.python_change and not is_forced:
            self.reasons.append(
                f"it changes {trial.python_change}, which a graph would leave as it is"
            )
            return
        if capture and trial.reads_back():
            self.reasons.append("it reads values back from the GPU, as .item() and x[mask] do")
            capture = False
        if capture:
            torch.cuda.empty_cache()  # A stream cannot use another's cached memory.
            trial.stream = torch.cuda.Stream()
        if compile:
            # Without a graph, each call of the kernel would cost the host more than it saves.
            has_kernel = capture and self._try_kernel(trial)
            self.compiled = has_kernel or self._try("compiled", self._compile, trial)
        if capture:
            self.captured = self._try("captured", partial(self._capture, trial), trial, is_forced)

    def _try(
        self, way: str, make: Callable[[], Update], trial: Trial, is_forced: bool = False
    ) -> bool:
        """Adopt what `make` gives, if it works and agrees with the eager step in all processes."""
        if not is_forced:
            trial.take_references()  # Not after a capture, whose gradients must stay in place.
        update, reason = self.update, None
        try:
            update = make()
            if not is_forced and (difference := trial.disagreement(update)):
                reason = f"the {way} step differs from the eager one in {difference}"
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and self.training.holds_images:
                raise
            first_line = str(error).strip().partition("\n")[0][:200]
            reason = f"the {way} step failed ({type(error).__name__}: {first_line})"
        if distributed.all_reduce_max([reason is not None], self.training.hardware.device)[0]:
            self.reasons.append(reason or f"the {way} step failed in another process")
            return False
        self.update = update
        return True

    def _try_kernel(self, trial: Trial) -> bool:
        """Compile with the kernel wherever it wins its race. The whole step must then pass too."""
        self.races = race_kernel(self.training)
        blocks = [block for race in self.races if race.is_chosen for block in race.blocks]
        if blocks and self._try("kernel's", partial(self._compile, blocks), trial):
            return True
        for race in self.races:
            race.refusal = race.refusal or "the step failed its trial with it"
        return False

    def _compile(self, kernel_blocks: Sequence[Block] = ()) -> Update:
        return partial(self.training.update, compiled_losses(self.training, kernel_blocks))

    def _capture(self, trial: Trial) -> Update:
        assert trial.stream is not None
        trial.rehearse(self.update)
        self.training.optimizer.zero_grad()
        return CapturedWork(self.update, trial.stream)
