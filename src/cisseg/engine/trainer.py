"""Starts a run, or takes up the one that its folder holds."""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cisseg.data import Scenario
from cisseg.engine import checks
from cisseg.engine.callbacks import Callback, Listeners, TensorBoard
from cisseg.engine.planning import Experiment
from cisseg.engine.program import derive_seed
from cisseg.engine.scoring import Scorer
from cisseg.engine.sequence import TaskSequence
from cisseg.errors import CissegError
from cisseg.models import Model, Segmenter
from cisseg.recipe import Recipe
from cisseg.results import FORMAT_VERSION, Results
from cisseg.runs import continuation
from cisseg.runs.checkpoint import Checkpoint, restore_states
from cisseg.runs.folder import RunFolder
from cisseg.runs.load import load_weights
from cisseg.runs.record import as_read_back, default_settings, run_settings, trained_scale
from cisseg.runtime import distributed
from cisseg.runtime.failures import remedies
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Strategy
from cisseg.strategies.combinations import combine, flatten, method_title

log = logging.getLogger(__name__)

Record = dict[str, Any]


class Trainer:
    """Trains a scenario's tasks in turn, and scores the network after each.

    Args:
        model: The architecture, such as `ERFNet()`.
        scenario: The tasks, from `config.scenario.build(data)`.
        strategies: The method: one strategy, or a list that acts together.
        recipe: How each task is trained. Default: the paper's class-incremental recipe.
        seed: Seeds the weights, the order of images, augmentation, dropout and buffers.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        out: The run's folder. Without one, nothing is stored.
        name: The method's name in tables. Default: from its strategies.
        callbacks: They hear of tasks and metrics. Default: `[TensorBoard()]`.
        config: The resolved config, to keep in the run's record.

    Attributes:
        network: After `fit`, the trained torch module.
        strategies: After `fit`, the trainer's own copies of those given, with their state.
    """

    network: Segmenter
    strategies: list[Strategy]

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
        callbacks: Sequence[Callback] | None = None,
        config: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise CissegError("`model` must be a cisseg.models.Model, such as ERFNet().")
        self.model, self.scenario, self.seed = model, scenario, seed
        self.recipe = recipe or Recipe()
        self._given = flatten(strategies)
        self.out = None if out is None else Path(out).expanduser()
        self.name = name or method_title(self._given, joint=bool(scenario.merged))
        self.callbacks = [TensorBoard()] if callbacks is None else list(callbacks)
        self.config = config
        self.hardware = Hardware.choose(device, self.recipe.precision)

        checks.refuse_misnamed_hooks([*self._given, *self.callbacks])
        checks.refuse_small_batches([model, *self._given], self._task_recipes())
        self.heads = checks.choose_heads(model, scenario, self._given)

    def fit(self) -> Results:
        """Train, and return the scores, which show as a table.

        If `out` holds the beginning of this run, training goes on from there: in mid-task after an
        interruption, or with the tasks that have been appended to a finished run.

        Raises:
            CissegError: If `out` holds another run, or for any other cause that you can mend.
        """
        with remedies(), distributed.joined(self.hardware.device):
            for recipe in self._task_recipes():
                distributed.check_batch_size(recipe.batch_size)
            self._announce()
            folder = RunFolder(self.out)
            is_new = not folder.holds_run()
            self.network = self._new_network()
            if is_new:  # Before the folder is claimed, so that a failed download leaves no run.
                self.model.load_pretrained(self.network.encoder)
            with folder.claimed() as stored:
                checkpoint = folder.load_checkpoint()
                if not (is_new or checkpoint.stages):
                    self.model.load_pretrained(self.network.encoder)
                return self._fit(folder, stored, checkpoint)

    def record(self, stored: Record | None = None) -> Record:
        """The run's description, as its `run.json` holds it. It continues `stored`, if given."""
        strategies = self._strategies(stored)
        training = [strategy for strategy in strategies if strategy.trains]
        environments = list(stored["environments"]) if stored else []
        if self.hardware.describe() not in environments:
            environments.append(self.hardware.describe())
        record = {
            "format": FORMAT_VERSION,
            "first_format": continuation.first_format(stored) if stored else FORMAT_VERSION,
            "method": self.name,
            "family": method_title(training, joint=bool(self.scenario.merged)),
            "seed": self.seed,
            "settings": run_settings(self.model, self.scenario, strategies, self.recipe),
            "defaults": default_settings(self.model, strategies),
            "changed": [text for strategy in self._given for text in strategy.changed_settings()],
            "config": self.config,
            "environments": environments,
            "left_out": self.scenario.left_out,
            "class_distribution": self.scenario.class_distribution(),
        }
        return as_read_back(record)

    def _fit(self, folder: RunFolder, stored: Record | None, checkpoint: Checkpoint) -> Results:
        record = self.record(stored)
        self.strategies = self._strategies(stored)
        if stored:
            self._restore(folder, stored, record, checkpoint)
            if self._is_complete(folder, stored):
                return Results(self._renamed(folder, stored, record), checkpoint.stages, self.out)
            self._update_scores(folder, stored, record, checkpoint)
        folder.save_record(record)
        folder.save_frames(self.scenario.frame_record())

        experiment = Experiment(
            self.scenario, self.strategies, self.recipe, self.hardware, self.seed
        )
        listeners = Listeners(self.callbacks if distributed.rank() == 0 else [])
        sequence = TaskSequence(experiment, self.network, checkpoint, record, folder, listeners)
        sequence.learn()
        return Results(record, sequence.checkpoint.stages, self.out)

    def _task_recipes(self) -> list[Recipe]:
        return checks.task_recipes(self.recipe, [task.recipe for task in self.scenario.tasks])

    def _announce(self) -> None:
        message = f"{self.name}, seed {self.seed}, on {self.hardware}"
        if log.isEnabledFor(logging.INFO):
            log.info(message)
        elif distributed.rank() == 0:  # A notebook shows no log, and must learn this too.
            print(message, file=sys.stderr)

    def _strategies(self, stored: Record | None) -> list[Strategy]:
        return combine(continuation.as_begun(self._given, stored), self.recipe)

    def _new_network(self) -> Segmenter:
        torch.manual_seed(derive_seed(self.seed))
        return Segmenter(self.model, self.heads)

    def _restore(
        self, folder: RunFolder, stored: Record, record: Record, checkpoint: Checkpoint
    ) -> None:
        """Take up the network and the strategies where the finished tasks left them."""
        if differences := continuation.differences(stored, record, checkpoint.tasks_begun):
            raise CissegError(
                f"{self.out} holds a run with other settings (stored → now):\n{differences}\n"
                "Restore them to resume that run, or use another --out."
            )
        if len(self.scenario.sequence) > len(stored["settings"]["scenario"]["tasks"]):
            continuation.refuse_to_append(stored, checkpoint, self.strategies, self.out)
        done = len(checkpoint.stages)
        log.info("%s: %d of %d tasks are done", self.out, done, len(self.scenario.tasks))
        if done:
            self._finished_network(folder, record, done - 1, self.network).to(self.hardware.device)
        if checkpoint.states is not None:
            restore_states(self.strategies, checkpoint.states, self.hardware.device)

    def _finished_network(
        self, folder: RunFolder, record: Record, index: int, network: Segmenter | None = None
    ) -> Segmenter:
        network = network or self._new_network()
        load_weights(network, folder.files, index)
        network.scale = trained_scale(record["settings"], index)
        return network

    def _is_complete(self, folder: RunFolder, stored: Record) -> bool:
        same_length = len(self.scenario.sequence) == len(stored["settings"]["scenario"]["tasks"])
        # Read once, since the first process may rewrite the file while another is still here.
        return same_length and distributed.on_first(lambda: folder.load_results()["finished"])

    def _renamed(self, folder: RunFolder, stored: Record, record: Record) -> Record:
        """A finished run's record stays as it is, but for its name."""
        if stored["method"] == self.name:
            return stored
        config = stored["config"] and stored["config"] | {"name": (self.config or {}).get("name")}
        renamed = stored | {"method": self.name, "family": record["family"], "config": config}
        folder.save_record(renamed)
        return renamed

    def _update_scores(
        self, folder: RunFolder, stored: Record, record: Record, checkpoint: Checkpoint
    ) -> None:
        """So that all of a run's stages are scored on the same images, and in the same way."""
        before, now = stored["settings"], record["settings"]
        is_same = all(before.get(key) == now.get(key) for key in ("scenario", "rescaled"))
        if is_same or not checkpoint.stages:
            return
        scorer = Scorer(self.scenario, self.hardware, folder)
        for index, stage in enumerate(checkpoint.stages):
            scorer.update(index, stage, partial(self._finished_network, folder, record, index))
        folder.save_stages(checkpoint)
