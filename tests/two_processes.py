"""Run by test_distributed.py under torchrun, and alone for comparison."""

import sys
from pathlib import Path

import torch
from helpers import METHODS, program_for, trainer
from plugins import Tiny

from cisseg import load_config
from cisseg.engine.stepper import Stepper
from cisseg.errors import CissegError
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.scores import matrices
from cisseg.runtime import distributed
from cisseg.strategies import CIL, FT, Calibrate


def measure(data):
    scenario, found = load_config("class_inc/cil").scenario.build(data), {}
    model = Tiny(dropout=0)
    for name, strategies in [*METHODS.items(), ("frozen norms", [CIL(), FT()])]:
        program = program_for(
            scenario, strategies, 2, model, precision="fp32", batch_size=6, class_weights=1.1
        )
        stepper = Stepper(program)
        stepper.run(0)
        found[name] = {
            "gradients": {
                k: w.grad for k, w in program.objective.named_parameters() if w.requires_grad
            },
            "statistics": {k: v for k, v in program.network.named_buffers() if "running" in k},
            "state": [strategy.state for strategy in program.objective.strategies],
        }
    # KITTI's frames differ in size, and three batches do not divide among two processes.
    kitti = load_config(
        "domain_inc/ft", overrides=["scenario.datasets=[kitti, cityscapes]"]
    ).scenario.build(data)
    images = kitti.tasks[0].train + kitti.val["cityscapes"]
    program = program_for(scenario, [], 2, model)
    found["confusion"] = matrices(Predictor(program.network, program.hardware), scenario, images)
    program = program_for(scenario, [Calibrate()], 2, model, precision="fp32")
    program.end_task()
    found["offsets"] = program.network.offsets
    try:
        trainer(scenario, batch_size=3).fit()
    except CissegError as error:
        found["refusal"] = str(error)
    return found


if __name__ == "__main__":
    with distributed.joined(torch.device("cpu")):
        found = measure(sys.argv[1])
        if distributed.rank() == 0:
            torch.save(found, sys.argv[2])
    # The group's threads now and then abort a process that exits while they live.
    assert not any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
