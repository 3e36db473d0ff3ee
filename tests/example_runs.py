"""Whole runs of the plug-ins in examples/. Run under torchrun, it saves what they learned."""

import sys

import torch
from helpers import ROOT, trainer
from plugins import Tiny

from cisseg import load_config
from cisseg.runtime import distributed

sys.path.append(str(ROOT))  # As if the repository were the working folder.
from examples.gradient_projection import GradientProjection
from examples.lora import LoRA
from examples.mean_teacher import MeanTeacher
from examples.projector import Projector

EXAMPLES = {
    "gradient_projection": GradientProjection,
    "lora": LoRA,
    "mean_teacher": MeanTeacher,
    "projector": Projector,
}


def learned(scenario, name, device="cpu"):
    """The weights and the state after a run whose rounding errors stay small; and its results."""
    # Adam would blow up the rounding errors of a bias before BatchNorm, whose gradient is 0.
    options = {"optimizer": "sgd", "precision": "fp32", "epochs": 3, "patience": None}
    run = trainer(scenario, [EXAMPLES[name]()], Tiny(dropout=0), device=device, **options)
    results = run.fit()
    tensors = run.network.state_dict() | run.strategies[0].state
    return {key: tensor.cpu() for key, tensor in tensors.items()}, results


if __name__ == "__main__":
    with distributed.joined(torch.device("cpu")):
        scenario = load_config("class_inc/cil").scenario.build(sys.argv[1])
        found = {name: learned(scenario, name)[0] for name in EXAMPLES}
        torch.save(found, f"{sys.argv[2]}/{distributed.rank()}.pt")
