import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plugins import Tiny

from cisseg import Recipe, Trainer
from cisseg.engine.step import Stepper
from cisseg.engine.task_setup import TaskSetup
from cisseg.models import Segmenter
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import CIL, EWC, FE, FT, L2, MAS, PLOP, CILReplay, LwF, MiB, Mosaic, Replay
from cisseg.strategies.combinations import preferred_heads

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
    "mosaic": [Mosaic(size=4)],
}

QUICK = ["model.pretrained=none", "train.epochs=1", "train.batch_size=4", "train.crop=[16,32]"]
TINY = [*QUICK, "model.name=plugins:Tiny", "train.lr=0.02", "device=cpu"]


def train_cil(data, out):
    """The arguments of a very small `cisseg train`."""
    return ["train", "--config", "class_inc/cil", "--data", str(data), "--out", str(out), *TINY]


def recipe(**changes):
    return Recipe(**{"epochs": 2, "batch_size": 4, "crop": (16, 32), "lr": 0.02} | changes)


def trainer(scenario, strategies=(), model=None, out=None, seed=0, device="cpu", **changes):
    model = model or Tiny()
    return Trainer(
        model, scenario, strategies, recipe(**changes), out=out, seed=seed, device=device
    )


def setup_for(scenario, strategies, index=1, model=None, device="cpu", **changes):
    """The given task ready to train, after earlier tasks that took no step."""
    strategies = [type(s).create(s.to_dict()) for s in strategies]
    torch.manual_seed(0)
    model, plan = model or Tiny(), recipe(**changes)
    network = Segmenter(model, model.heads or preferred_heads(strategies))
    hardware = Hardware.choose(device, plan.precision)
    for task in range(index + 1):
        setup = TaskSetup(network, scenario, task, strategies, plan, hardware, seed=0)
        for strategy in strategies if task < index else ():
            strategy.end_task(setup.context())
    setup.train_mode()
    return setup


def batches(setup, count):
    with contextlib.closing(Stepper(setup)) as stepper:
        for step in range(count):
            stepper.feed.load(step)
            yield stepper.batch()


@contextlib.contextmanager
def signal_at(task, step, number=signal.SIGTERM):
    run = Stepper.run

    def run_and_signal(self, now):
        if (self.setup.index, now) == (task, step):
            os.kill(os.getpid(), number)
        return run(self, now)

    Stepper.run = run_and_signal
    try:
        yield
    finally:
        Stepper.run = run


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
