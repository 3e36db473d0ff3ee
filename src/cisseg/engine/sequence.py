"""Learns a run's remaining tasks one after another, and stores each."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

from cisseg.engine.callbacks import Listeners
from cisseg.engine.loop import Progress, TaskLoop
from cisseg.engine.planning import Experiment, make_program
from cisseg.engine.program import TaskProgram
from cisseg.engine.scoring import Scorer
from cisseg.models import Segmenter
from cisseg.results import Results
from cisseg.runs.checkpoint import Checkpoint, copy_states, restore_states
from cisseg.runs.first_task import FirstTaskCache, first_task_key
from cisseg.runs.folder import RunFolder
from cisseg.runs.weights import refuse_unstorable

log = logging.getLogger(__name__)


@dataclass
class TaskSequence:
    """`network` and the strategies must be as `checkpoint` says; all three then move on."""

    experiment: Experiment
    network: Segmenter
    checkpoint: Checkpoint
    record: dict[str, Any]
    folder: RunFolder
    listeners: Listeners

    def learn(self) -> None:
        """All the tasks that the checkpoint lacks."""
        self.listeners.tell("begin_run", self.record, self.folder.path)
        try:
            while len(self.checkpoint.stages) < len(self.experiment.scenario.tasks):
                self._learn_next()
            self.folder.finish(self.checkpoint)
        finally:
            self.listeners.tell("end_run")

    def _learn_next(self) -> None:
        experiment, stages = self.experiment, self.checkpoint.stages
        index, strategies = len(stages), experiment.strategies
        # A resume calls begin_task again, and must show it the state that it saw the first time.
        self.checkpoint.states = copy_states(strategies)
        for strategy in strategies:
            strategy.state.clear()  # Or it might go on sharing memory with the network's weights.
        restore_states(strategies, self.checkpoint.states, experiment.hardware.device)

        started = time.monotonic()
        program = make_program(experiment, self.network, index, self._earlier_shares())
        self._check_network()
        seconds = time.monotonic() - started
        progress = self._train(program)
        stored_bytes = self._stored_bytes(program)

        started = time.monotonic()
        program.end_task()
        seconds += progress.seconds + time.monotonic() - started
        self._check_network()
        task = program.task
        stage = {
            "name": task.name,
            "steps": progress.step,
            "kept_step": progress.best_step,
            "lr": program.lr_scale * program.recipe.lr,
            "lr_scale": program.lr_scale,
            "execution": ", then ".join(progress.executions) or None,
            "fallbacks": progress.fallbacks,
            "kernels": progress.kernels,
            "seconds": seconds,
            "stored_bytes": stored_bytes,
            "parameters": sum(weight.numel() for weight in self.network.parameters()),
            "class_shares": task.train.class_shares[list(task.classes)].tolist(),
            **Scorer(experiment.scenario, experiment.hardware, self.folder).score(
                index, self.network
            ),
        }
        self.checkpoint = Checkpoint(
            [*stages, stage], copy_states(strategies), None, program.told_last()
        )
        self.folder.save_weights(index, self.network)
        self.folder.save_stages(self.checkpoint)
        self._report(stage)

    def _train(self, program: TaskProgram) -> Progress:
        strategies, saved = self.experiment.strategies, self.checkpoint.training
        step = self._steps_so_far() + (saved["progress"]["step"] if saved else 0)
        self.listeners.tell("begin_task", program.task.name, step)
        if not program.steps:
            return Progress()
        key = self._first_task_key(program)
        if saved:
            # A task that was resumed under another key is not what either key stands for.
            key = key if saved["first_task_key"] == key else None
            restore_states(strategies, saved["states"], program.hardware.device)

        def save(loop_state: dict[str, Any]) -> None:
            training = loop_state | {"states": copy_states(strategies), "first_task_key": key}
            checkpoint = replace(self.checkpoint, training=training, told_last=program.told_last())
            self.folder.save_checkpoint(checkpoint)

        loop = TaskLoop(program, self.listeners, self._steps_so_far(), save)
        if key is None:
            return loop.run(saved)
        cache = FirstTaskCache(key)
        with cache.turn():
            if kept := cache.load():
                log.info("%s: reusing the weights of an identical first task", program.task.name)
                program.load_weights(kept["weights"])
                return Progress(**kept["progress"])
            progress = loop.run(saved)
            cache.keep({"weights": program.weights(), "progress": vars(progress)})
        return progress

    def _first_task_key(self, program: TaskProgram) -> str | None:
        """Of everything that the first task's weights depend on; None if that cannot be known."""
        recipe, task = program.recipe, program.task
        is_plain = self.network.model.is_builtin() and not program.objective.strategies
        if program.index or not is_plain or not recipe.reuse_first_task:
            return None
        # The kind of head makes no difference until there is a second one.
        architecture = self.record["settings"]["model"] | {"heads": None}
        data = [task.train.fingerprint, task.holdout.fingerprint, self.network.classes]
        training = [recipe.identity(), recipe.compile, recipe.capture, program.seed]
        return first_task_key([architecture, data, training, program.hardware.describe()])

    def _check_network(self) -> None:
        has_plugins = not all(strategy.is_builtin() for strategy in self.experiment.strategies)
        if has_plugins and self.folder.path:
            refuse_unstorable(self.network)

    def _steps_so_far(self) -> int:
        return sum(stage["steps"] for stage in self.checkpoint.stages)

    def _earlier_shares(self) -> dict[int, float]:
        shares: dict[int, float] = {}
        for task, stage in zip(
            self.experiment.scenario.tasks, self.checkpoint.stages, strict=False
        ):
            shares |= zip(task.classes, stage.get("class_shares", ()), strict=False)
        return shares

    def _stored_bytes(self, program: TaskProgram) -> int:
        """What the method kept from earlier tasks for this one; a teacher counts in fp32."""
        teacher = program.objective.teacher
        parameters = sum(w.numel() for w in teacher.network.parameters()) if teacher else 0
        if teacher and teacher.shares_encoder:  # The student's own, so no copy need be kept.
            parameters -= sum(w.numel() for w in teacher.network.encoder.parameters())
        states = [value for s in self.experiment.strategies for value in s.state.values()]
        return 4 * parameters + sum(v.nbytes for v in states) + program.replayed.images.nbytes

    def _report(self, stage: dict[str, Any]) -> None:
        results = Results(self.record, self.checkpoint.stages)
        scores = {f"val_miou/{column}": results.miou(column) for column in results.columns}
        known = {name: score for name, score in scores.items() if score is not None}
        self.listeners.tell("log_metrics", known, self._steps_so_far())
        self.listeners.tell("end_task", stage)
