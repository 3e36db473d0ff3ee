"""Times cisseg's step through its trainer, and a baseline's in the same way."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch

from cisseg.check import plain
from cisseg.data import Scenario
from cisseg.engine import Callback, Recipe, Trainer
from cisseg.models import ERFNet, Model, Segmenter
from cisseg.strategies import Strategy


@dataclass(frozen=True)
class Pace:
    """How many calls to time. The device is awaited only at the end of a lap."""

    calls_in_a_lap: int
    warm_laps: int
    timed_laps: int

    @property
    def calls(self) -> int:
        return self.calls_in_a_lap * (self.warm_laps + self.timed_laps)


class Stopwatch:
    """Starts at once. Call `tick` after each call of the work.

    Args:
        pace: Ticks beyond it are ignored.
        device: Where the work runs.
        between_laps: Is not timed, so another work can take turns with this one.
    """

    def __init__(
        self, pace: Pace, device: torch.device, between_laps: Callable[[], object] = lambda: None
    ) -> None:
        self.pace, self._device, self._between_laps = pace, device, between_laps
        self._laps: list[float] = []
        self._calls = 0
        self.restart()

    def restart(self) -> None:
        """Begin the present lap now."""
        self._started = self._now()

    def tick(self) -> None:
        """One more call has been made."""
        self._calls += 1
        if self._calls % self.pace.calls_in_a_lap == 0 and self._calls <= self.pace.calls:
            self._laps.append(self._now() - self._started)
            self._between_laps()
            self.restart()

    def time(self, call: Callable[[], object]) -> float:
        """Make all the calls, and return `median`."""
        self.restart()
        for _ in range(self.pace.calls):
            call()
            self.tick()
        return self.median

    @property
    def first_lap(self) -> float:
        """In seconds. It holds any compiling."""
        return self._laps[0]

    @property
    def median(self) -> float:
        """Seconds a call, in the median lap. This drops laps that something else disturbed."""
        return statistics.median(self._laps[self.pace.warm_laps :]) / self.pace.calls_in_a_lap

    @property
    def mean(self) -> float:
        """Seconds a call, over all timed laps."""
        return statistics.fmean(self._laps[self.pace.warm_laps :]) / self.pace.calls_in_a_lap

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


class _Ticks(Callback):
    abstract: ClassVar[bool] = True  # Not for configs.

    stopwatch: Stopwatch

    def begin_task(self, name: str, step: int) -> None:
        self.stopwatch.restart()

    def end_step(self, task: int, step: int) -> None:
        self.stopwatch.tick()


@dataclass(frozen=True)
class TimedTask:
    """The network that a timed task left, the way in which its step ran, and why no faster."""

    network: Segmenter
    execution: str
    fallbacks: list[str]
    kernels: list[dict[str, Any]]


def time_second_task(
    stopwatch: Stopwatch,
    scenario: Scenario,
    strategies: Sequence[Strategy],
    recipe: Recipe,
    device: torch.device,
    model: Model | None = None,
) -> TimedTask:
    """Train the second of two tasks for as many steps as `stopwatch` takes. The first takes none.

    Args:
        stopwatch: Ticks after each step.
        scenario: From `two_tasks`.
        strategies: The method.
        recipe: All but its epochs.
        device: Where to train.
        model: Default: ERFNet with a shared head.
    """
    # Replay makes an epoch longer, never shorter.
    epochs = math.ceil(stopwatch.pace.calls * recipe.batch_size / len(scenario.tasks[1].train))
    trainer = Trainer(
        model or ERFNet(heads="shared"),
        scenario,
        strategies,
        replace(recipe, epochs=0, later={"epochs": epochs}),
        device=device,
        callbacks=[_Ticks(stopwatch=stopwatch)],
    )
    stage = trainer.fit().stages[1]
    return TimedTask(trainer.network, stage["execution"], stage["fallbacks"], stage["kernels"])


def plain_step(
    recipe: Recipe,
    device: torch.device,
    network: Callable[[int], torch.nn.Module] = plain.ERFNet,
) -> Callable[[], None]:
    """The baseline's CIL step at `recipe`'s batch size and crop, on a batch that is ready."""
    torch.backends.cudnn.benchmark = True  # As for our step.
    method = plain.CIL(device, network)
    images, labels = plain.random_batch(recipe.batch_size, recipe.crop, device)
    return lambda: method.step(images, labels)
