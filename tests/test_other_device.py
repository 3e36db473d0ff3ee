"""What a CUDA graph demands of a step, checked without a GPU.

Torch's `meta` device stands in for one: it is not the CPU, and its values cannot be read back.
"""

from contextlib import nullcontext

import pytest
import torch
from helpers import METHODS, loaded, program_for
from plugins import Tiny
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cisseg.models import DeepLabV3, ERFNet
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import Strategy


class HostTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = filter(torch.is_tensor, tree_leaves([args, kwargs, result]))
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.operations.append(str(operation))
        return result


@pytest.fixture(autouse=True)
def _on_meta(monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: Hardware(torch.device("meta"), False))
    monkeypatch.setattr(Hardware, "autocast", lambda _: nullcontext())
    # Setting up a task may read values: to grow a head, and for PLOP's thresholds.
    monkeypatch.setattr("cisseg.models.segmenter.inherit_weights", lambda *_: None)
    monkeypatch.setattr(
        "cisseg.strategies.plop.median_entropies",
        lambda task: torch.zeros(task.old_outputs, device=task.device),
    )


def host_operations(scenario, strategies, model, **options):
    program = program_for(scenario, strategies, 2, model, **options)
    with loaded(program) as training, HostTensors() as host:
        sum(training.losses().values()).backward()
    return host.operations


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("setting", "options"),
    [("classes", {}), ("domains", {"class_weights": 1.02})],
)
def test_a_methods_step_stays_on_the_device(method, setting, options, request):
    scenario = request.getfixturevalue(setting)
    assert host_operations(scenario, METHODS[method], Tiny(), **options) == []


@pytest.mark.parametrize("model", [ERFNet(), DeepLabV3()], ids=["erfnet", "deeplabv3"])
def test_a_models_step_stays_on_the_device(classes, model):
    assert host_operations(classes, METHODS["plop"], model, crop=(509, 1021)) == []


class Uploads(Strategy):
    def losses(self, step):
        return {"term": torch.ones(3).to(step.logits.device).sum()}


class Reads(Strategy):
    def losses(self, step):
        return {"term": step.logits.mean() * step.labels.max().item()}


def test_the_check_notices_an_upload_and_a_read(classes):
    assert "aten._to_copy.default" in host_operations(classes, [Uploads()], Tiny())
    with pytest.raises(RuntimeError, match="meta tensors"):
        host_operations(classes, [Reads()], Tiny())
