"""Graph capture and compilation against eager execution. `pytest -m gpu` runs the CUDA cases."""

from contextlib import closing

import pytest
import torch
from helpers import METHODS, assert_same_weights, setup_for, signal_at, trainer
from plugins import Tiny

from cisseg import load_model
from cisseg.engine.step import Stepper
from cisseg.errors import CissegError, Interrupted
from cisseg.models import DeepLabV3, ERFNet
from cisseg.runs.tensors import load_tensors
from cisseg.runtime import hardware
from cisseg.strategies import CIL

gpu = pytest.mark.gpu


def trajectory(scenario, strategies, device, capture, model=None, **options):
    options = {"epochs": 10, "precision": "fp32", "compile": False} | options
    setup = setup_for(scenario, strategies, 2, model or Tiny(dropout=0), device, **options)
    with closing(Stepper(setup, capture)) as stepper:
        terms = torch.stack([stepper.run(step) for step in range(10)])
        assert (stepper._graph is not None) == (capture and device == "cuda")
    return terms.cpu()


@gpu
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{"data_on_device": True}, {"data_on_device": False}, {"compile": True}], ids=str
)
def test_the_graph_follows_eager_execution(classes, method, options):
    """A graph that froze the batch or the learning rate would drift away after its capture."""
    eager = trajectory(classes, METHODS[method], "cuda", capture=False)
    fast = trajectory(classes, METHODS[method], "cuda", capture=True, **options)
    torch.testing.assert_close(fast, eager, rtol=2e-2, atol=1e-3)


@gpu
@pytest.mark.parametrize("model", [ERFNet(dropout=0), DeepLabV3()], ids=["erfnet", "deeplabv3"])
def test_the_real_models_in_bf16(classes, model):
    options = {"model": model, "lr": 1e-5, "crop": (64, 128)}
    eager = trajectory(classes, [CIL()], "cuda", capture=False, **options)
    fast = trajectory(
        classes, [CIL()], "cuda", capture=True, precision="auto", compile=True, **options
    )
    torch.testing.assert_close(fast, eager, rtol=0.1, atol=0.05)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_schedule_augmentation_and_dropout_advance(classes, device, monkeypatch):
    with closing(Stepper(setup_for(classes, [CIL()], device=device, epochs=10))) as stepper:
        for step in range(6):
            stepper.run(step)
        weight = stepper.setup.model.encoder[0].weight
        before = weight.clone()
        monkeypatch.setattr(stepper, "learning_rate", lambda _: 0.0)
        first, again, other = stepper.run(6), stepper.run(6), stepper.run(7)
        assert torch.equal(weight, before)
        torch.testing.assert_close(first, again)
        assert not torch.allclose(first, other)
        load = stepper.feed.load
        monkeypatch.setattr(stepper.feed, "load", lambda _: load(6))
        assert not torch.allclose(first, stepper.run(8))  # The same batch, other dropout.
        monkeypatch.setattr(stepper, "learning_rate", lambda _: 0.1)
        stepper.run(9)
        assert not torch.equal(weight, before)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "devices",
    [
        ("cpu", "cpu"),
        *(
            pytest.param(pair, marks=gpu)
            for pair in [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]
        ),
    ],
    ids="-".join,
)
def test_resume_on_and_across_devices(classes, method, devices, tmp_path):
    options = {
        "model": Tiny(dropout=0),
        "epochs": 6,
        "precision": "fp32",
        "lr": 1e-3,
        "patience": None,
    }
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    trainer(classes, METHODS[method], out=whole, device=devices[1], **options).fit()
    for device, step in zip(devices, (5, 6), strict=True):
        with signal_at(1, step), pytest.raises(Interrupted):
            trainer(classes, METHODS[method], out=resumed, device=device, **options).fit()
    moments = load_tensors(resumed / "checkpoint.pt")["training"]["optimizer"]
    assert {int(state["step"]) for state in moments.values()} == {7}
    trainer(classes, METHODS[method], out=resumed, device=devices[1], **options).fit()

    def learned_in_s2(run):
        before, after = (load_model(run, task, "cpu").network for task in ("S1", "S2"))
        if method == "fe":  # It trains only a new decoder, whose BatchNorm's bias starts at zero.
            return after.decoders[1][1].bias
        return after.encoder[0].weight - before.encoder[0].weight

    assert (learned_in_s2(resumed) - learned_in_s2(whole)).norm() <= 0.1 * learned_in_s2(
        whole
    ).norm()


def test_a_compiled_step_follows_the_eager_one(classes):
    if not hardware.can_compile(torch.device("cpu")):
        pytest.skip("no C++ compiler")
    eager, compiled = (
        trajectory(classes, METHODS["mosaic"], "cpu", False, compile=c) for c in (False, True)
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-2, atol=1e-3)


def test_a_machine_without_a_compiler_still_trains(classes, monkeypatch, caplog):
    def no_compiler(*_, **__):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", no_compiler)
    monkeypatch.setattr("cisseg.engine.step.can_compile", hardware.can_compile.__wrapped__)
    wanted, plain = trainer(classes, compile=True), trainer(classes)
    wanted.fit(), plain.fit()
    assert "No working C++ compiler" in caplog.text
    assert_same_weights(wanted.network, plain.network)


def test_streamed_and_resident_images_give_the_same_weights(domains):
    streamed, resident = (
        trainer(domains, METHODS["replay"], data_on_device=d) for d in (False, True)
    )
    streamed.fit(), resident.fit()
    assert_same_weights(streamed.network, resident.network)


def test_a_missing_device_is_refused(classes):
    for device, message in (("cuda:64", "There is no cuda:64"), ("gpu", "Use auto, cpu, cuda")):
        with pytest.raises(CissegError, match=message):
            trainer(classes, device=device)
