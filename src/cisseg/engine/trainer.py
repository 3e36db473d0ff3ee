"""Trains a scenario's tasks in turn, and scores the network after each."""

import copy
import json
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from cisseg.data import Scenario
from cisseg.engine.first_task import FirstTaskCache, first_task_key
from cisseg.engine.loop import Progress, TaskLoop
from cisseg.engine.monitor import Monitor
from cisseg.engine.task_setup import TaskSetup, derive_seed
from cisseg.errors import CissegError
from cisseg.evaluation.predictor import Predictor, score
from cisseg.evaluation.samples import sample_pictures
from cisseg.models import Model, Segmenter
from cisseg.recipe import Recipe
from cisseg.results import FORMAT_VERSION, Results
from cisseg.runs.folder import RunFolder, load_weights
from cisseg.runtime import distributed
from cisseg.runtime.failures import remedies
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Strategy
from cisseg.strategies.combinations import method_title, preferred_heads

log = logging.getLogger(__name__)


class Trainer:
    """With `out`, the run is stored in that folder, and `fit` resumes it from there.

    After `fit`, `network` is the trained network, and `strategies` are the trainer's own copies
    of those given, with their state.
    """

    def __init__(
        self,
        model: Model,
        scenario: Scenario,
        strategies: Strategy | Sequence[Strategy | Sequence[Strategy]] = (),
        recipe: Recipe | None = None,
        *,
        seed: int = 0,
        device: str | torch.device = "auto",
        out: str | Path | None = None,
        name: str | None = None,
        config: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise CissegError("`model` must be a cisseg.models.Model, such as ERFNet().")
        self.model, self.scenario, self.seed = model, scenario, seed
        self.recipe = recipe or Recipe()
        self._given = _flatten(strategies)
        self.out = None if out is None else Path(out).expanduser()
        self.name = name or method_title(self._given, joint=bool(scenario.merged))
        self.config = config
        self.hardware = Hardware.choose(device, self.recipe.precision)
        self.heads = model.heads or preferred_heads(self._given)
        self._refuse_impossible()

    def _refuse_impossible(self) -> None:
        """Now, rather than hours later in the second task."""
        has_background = any(strategy.background for strategy in self._given)
        if len(self.scenario.tasks[0].classes) == 1 and not has_background:
            raise CissegError("A softmax over one class learns nothing: give the first task two.")
        if has_background and self.heads != "shared":
            raise CissegError(f"{self.name} has a background, which needs model.heads=shared.")
        parts: list[Model | Strategy] = [self.model, *self._given]
        for part in parts:
            if self.recipe.batch_size < part.min_batch_size:
                needed = f"a train.batch_size of at least {part.min_batch_size}"
                raise CissegError(f"{type(part).__name__} needs {needed}.")

    def fit(self) -> Results:
        with remedies(), distributed.joined(self.hardware.device):
            distributed.check_batch_size(self.recipe.batch_size)
            # Before the folder is claimed, so that a failed download leaves no run behind.
            self._start_afresh()
            self._folder = RunFolder(self.out)
            self._monitor = Monitor(self._folder.files.tensorboard if self._folder.writes else None)
            with self._folder.claimed(self.record()) as record, closing(self._monitor):
                training = self._resume()
                for index in range(len(self._stages), len(self.scenario.tasks)):
                    self._learn(index, training)
                    training = None
                self._folder.save_results(self._stages, finished=True)
        return Results(record, self._stages, self.out)

    def _start_afresh(self) -> None:
        self.strategies = copy.deepcopy(self._given)
        self._stages: list[dict[str, Any]] = []
        torch.manual_seed(derive_seed(self.seed))
        self.network = Segmenter(self.model, self.heads)
        self.model.load_pretrained(self.network.encoder)

    def record(self) -> dict[str, Any]:
        """The run's description, as its `run.json` holds it."""
        model = self.model.to_dict() | {"pretrained": self.model.pretrained_identity()}
        record = {
            "format": FORMAT_VERSION,
            "method": self.name,
            "seed": self.seed,
            "settings": {
                "scenario": self.scenario.describe(),
                "joint": bool(self.scenario.merged),
                "model": model,
                "train": self.recipe.identity(),
                "strategies": [strategy.to_dict() for strategy in self._given],
            },
            "changed": [text for strategy in self._given for text in strategy.changed_settings()],
            "config": self.config,
            "environments": [self.hardware.describe()],
            "left_out": self.scenario.left_out,
            "class_distribution": self.scenario.class_distribution(),
        }
        return json.loads(json.dumps(record))  # As it will be read back.

    def _resume(self) -> dict[str, Any] | None:
        """Restore the finished tasks, and return the state of a task that was under way."""
        checkpoint = self._folder.load_checkpoint()
        if checkpoint is None:
            return None
        self._stages = checkpoint["stages"]
        log.info(
            "%s: %d of %d tasks are done", self.out, len(self._stages), len(self.scenario.tasks)
        )
        if self._stages:
            load_weights(self.network, self._folder.files.weights(len(self._stages) - 1))
            self.network.to(self.hardware.device)
        for strategy, state in zip(self.strategies, checkpoint["states"] or (), strict=False):
            strategy.state.update(state)
        return checkpoint["training"]

    def _learn(self, index: int, training: dict[str, Any] | None) -> None:
        self._monitor.earlier_steps = sum(stage["steps"] for stage in self._stages)
        # A resume calls begin_task again, and must show it the state that it saw the first time.
        self._states_at_start = self._states()
        for strategy in self.strategies:
            strategy.state.update(
                {k: v.to(self.hardware.device) for k, v in strategy.state.items()}
            )
        started = time.monotonic()
        setup = TaskSetup(
            self.network,
            self.scenario,
            index,
            self.strategies,
            self.recipe,
            self.hardware,
            self.seed,
        )
        seconds = time.monotonic() - started
        progress = self._train(setup, training)
        stored_bytes = self._stored_bytes(setup)

        started = time.monotonic()
        for strategy in self.strategies:
            strategy.end_task(setup.context())
        self.network.offsets = setup.requests.offsets
        seconds += progress.seconds + time.monotonic() - started
        self._stages.append(
            {
                "name": setup.task.name,
                "steps": progress.step,
                "kept_step": progress.best_step or progress.step,
                "seconds": seconds,
                "stored_bytes": stored_bytes,
                "parameters": sum(weight.numel() for weight in self.network.parameters()),
                **self._score(index),
            }
        )
        # In this order, a crash between any two writes loses nothing.
        self._folder.save_weights(index, self.network)
        self._folder.save_checkpoint(
            {"stages": self._stages, "states": self._states(), "training": None}
        )
        self._folder.save_results(self._stages, finished=False)

    def _train(self, setup: TaskSetup, training: dict[str, Any] | None) -> Progress:
        # A task that was resumed under another key is not what either key stands for.
        key = first_task_key(setup)
        if training:
            key = key if training["first_task_key"] == key else None
            for strategy, state in zip(self.strategies, training["states"], strict=True):
                for name, value in state.items():
                    strategy.state.setdefault(name, value.to(self.hardware.device)).copy_(value)

        def save(loop_state: dict[str, Any]) -> None:
            under_way = loop_state | {"states": self._states(), "first_task_key": key}
            self._folder.save_checkpoint(
                {"stages": self._stages, "states": self._states_at_start, "training": under_way}
            )

        loop = TaskLoop(setup, self._monitor, save)
        if key is None:
            return loop.run(training)
        cache = FirstTaskCache(key)
        with cache.turn():
            if (progress := cache.restore(setup)) is None:
                progress = loop.run(training)
                cache.keep(setup, progress)
        return progress

    def _states(self) -> list[dict[str, torch.Tensor]]:
        for strategy in self.strategies:
            for name, value in strategy.state.items():
                if not isinstance(value, torch.Tensor):
                    raise CissegError(f"{strategy.title}.state['{name}'] must be a tensor.")
        return [
            {name: value.detach().to("cpu", copy=True) for name, value in strategy.state.items()}
            for strategy in self.strategies
        ]

    def _stored_bytes(self, setup: TaskSetup) -> int:
        """What the method kept from earlier tasks for this one; a teacher counts in fp32."""
        teacher = 4 * sum(w.numel() for w in setup.teacher.parameters()) if setup.teacher else 0
        states = sum(value.nbytes for s in self.strategies for value in s.state.values())
        return teacher + states + setup.stored.nbytes

    def _score(self, index: int) -> dict[str, Any]:
        predictor = Predictor(self.network, self.hardware)
        for number, images in enumerate(self.scenario.val.values() if self._folder.writes else ()):
            samples = sample_pictures(predictor, images, self.scenario.classes)
            self._folder.save_samples(index, number, samples)
        return {
            "learned": predictor.learned,
            "val": score(predictor, self.scenario, self.scenario.val),
            "holdout": score(predictor, self.scenario, self.scenario.holdout),
        }


def _flatten(strategies: Any) -> list[Strategy]:
    if isinstance(strategies, Strategy):
        return [strategies]
    if not isinstance(strategies, list | tuple):
        raise CissegError(f"Expected strategies such as [CIL()], and got {strategies!r}.")
    return [strategy for part in strategies for strategy in _flatten(part)]
