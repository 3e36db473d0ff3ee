import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from plugins import Tiny

from cisseg import Recipe, TensorBoard, Trainer
from cisseg.engine.checks import choose_heads
from cisseg.engine.planning import Experiment, make_program
from cisseg.engine.step import TrainingStep
from cisseg.models import Segmenter
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import (
    CIL,
    DKD,
    EWC,
    EWF,
    FE,
    FT,
    L2,
    MAS,
    PLOP,
    CILReplay,
    LwF,
    MiB,
    Mosaic,
    Replay,
    Strategy,
)
from cisseg.strategies.combinations import combine

ROOT = Path(__file__).parent.parent

METHODS = {
    "ft": [FT()],
    "fe": [FE()],
    "l2": [L2(weight=1)],
    "ewc": [EWC(weight=1)],
    "mas": [MAS(weight=1)],
    "lwf": [LwF()],
    "cil": [CIL()],
    "replay": [Replay(size=4)],
    "cil_replay": CILReplay(size=4),
    "lwf_replay": [LwF(), Replay(size=4, selection="balanced")],
    "mib": [MiB()],
    "plop": [PLOP()],
    "mib_ewf": [MiB(), EWF()],
    "dkd": [DKD()],
    "mosaic": [Mosaic(size=4)],
}

QUICK = ["model.pretrained=none", "train.epochs=1", "train.batch_size=4", "train.crop=[16,32]"]
TINY = [*QUICK, "model.name=plugins:Tiny", "train.lr=0.02", "device=cpu"]


def train_cil(data, out):
    """The arguments of a very small `cisseg train`."""
    return ["train", "--config", "class_inc/cil", "--data", str(data), "--out", str(out), *TINY]


def recipe(**changes):
    return Recipe(**{"epochs": 2, "batch_size": 4, "crop": (16, 32), "lr": 0.02} | changes)


def trainer(scenario, strategies=(), model=None, out=None, device="cpu", **changes):
    own = {key: changes.pop(key) for key in ("seed", "name", "callbacks") if key in changes}
    own["out"] = out
    return Trainer(model or Tiny(), scenario, strategies, recipe(**changes), device=device, **own)


def program_for(scenario, strategies, index=1, model=None, device="cpu", **changes):
    """The given task ready to train, after earlier tasks that took no step."""
    model, plan = model or Tiny(), recipe(**changes)
    torch.manual_seed(0)
    network = Segmenter(model, choose_heads(model, scenario, strategies))
    hardware = Hardware.choose(device, plan.precision)
    experiment = Experiment(scenario, combine(strategies, plan), plan, hardware, seed=0)
    for earlier in range(index):
        make_program(experiment, network, earlier).end_task()
    return make_program(experiment, network, index)


class _Notes(Strategy):
    def end_task(self, task):
        self.task = task


def context_for(scenario, index=0, **options):
    """The `task` that a strategy's `end_task` gets, after no steps."""
    program = program_for(scenario, [_Notes()], index, **options)
    program.end_task()
    return program.objective.strategies[0].task


@contextlib.contextmanager
def loaded(program, step=0):
    """The program's step, with a batch loaded."""
    with contextlib.closing(TrainingStep(program)) as training:
        training.load(step)
        yield training


def batches(program, count):
    with loaded(program) as training:
        for step in range(count):
            training.load(step)
            yield training.batch()


@contextlib.contextmanager
def signal_at(task, step, number=signal.SIGTERM):
    """Runs that log to TensorBoard, as by default, get a signal during that step, from 0."""

    def end_step(_, at_task, steps_taken):
        if (at_task, steps_taken) == (task, step + 1):
            os.kill(os.getpid(), number)

    with mock.patch.object(TensorBoard, "end_step", end_step):
        yield


def assert_same_weights(first, second):
    first, second = (m if isinstance(m, dict) else m.state_dict() for m in (first, second))
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def matrices(results):
    return [(stage["val"], stage["holdout"]) for stage in results.stages]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels))
    picture.save(path, **options)


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done
