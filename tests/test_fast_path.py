"""Compiled and captured steps against eager ones, and each way of falling back.

`pytest -m gpu` runs the CUDA cases, on a GPU or on a stand-in for its driver.
"""

import gc
import itertools
import random
from contextlib import closing

import pytest
import torch
from helpers import METHODS, assert_same_weights, matrices, program_for, signal_at, trainer
from plugins import Tiny

from cisseg import Callback, load_config, load_model
from cisseg.classes import VOID
from cisseg.engine.fast_path import compiled_losses
from cisseg.engine.kernel_choice import blocks_by_shape
from cisseg.engine.stepper import Stepper
from cisseg.errors import CissegError, Interrupted
from cisseg.models import DeepLabV3, ERFNet
from cisseg.pipeline.feed import ResidentFeed
from cisseg.runs.tensors import load_tensors
from cisseg.runtime.snapshot import Snapshot
from cisseg.strategies import CIL, Strategy

gpu, compiles = pytest.mark.gpu, pytest.mark.compiles
CPU_AND_CUDA = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
EXACT = {"model": Tiny(dropout=0), "precision": "fp32", "lr": 1e-3, "epochs": 3}


def trajectory(scenario, strategies, device, model=None, steps=8, **options):
    """The losses of some steps of the last task, and the way in which they ran."""
    options = {"epochs": 10, "precision": "fp32"} | options
    program = program_for(scenario, strategies, 2, model or Tiny(dropout=0), device, **options)
    with closing(Stepper(program)) as stepper:
        terms = torch.stack([stepper.run(step) for step in range(steps)])
        return terms.cpu(), stepper.execution


@gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_captured_step_follows_the_cpus(classes, method):
    """A graph that froze the batch or the learning rate would drift away after its capture."""
    expected, _ = trajectory(classes, METHODS[method], "cpu", lr=1e-3)
    for resident in (True, False):
        found, way = trajectory(classes, METHODS[method], "cuda", lr=1e-3, data_on_device=resident)
        assert way == "captured"
        torch.testing.assert_close(found, expected, rtol=2e-2, atol=1e-3)


@gpu
@compiles
@pytest.mark.parametrize("method", ["cil_replay", "ewc", "plop", "mosaic", "dkd"])
def test_a_compiled_and_captured_step_follows_the_eager_one(classes, method):
    eager, _ = trajectory(classes, METHODS[method], "cuda", Tiny(), capture=False)
    fast, way = trajectory(classes, METHODS[method], "cuda", Tiny(), compile=True)
    assert way == "compiled and captured"
    torch.testing.assert_close(fast, eager, rtol=2e-2, atol=1e-3)


@gpu
@pytest.mark.parametrize("method", ["cil", "mib", "plop", "dkd"])
def test_sgd_with_a_background_is_captured(background, method):
    options = {"optimizer": "sgd", "lr": 0.01, "encoder_lr_scale": 0.1, "area": (0.5, 2)}
    expected, _ = trajectory(background, METHODS[method], "cpu", **options)
    found, way = trajectory(background, METHODS[method], "cuda", **options)
    assert way == "captured"
    torch.testing.assert_close(found, expected, rtol=2e-2, atol=1e-3)


@gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize("model", [ERFNet(), DeepLabV3()], ids=["erfnet", "deeplabv3"])
def test_the_real_models_pass_their_check(classes, model):
    options = {"model": model, "lr": 1e-5, "crop": (64, 128), "precision": "auto", "steps": 3}
    eager, _ = trajectory(classes, [CIL()], "cuda", capture=False, **options)
    fast, way = trajectory(classes, [CIL()], "cuda", compile=True, **options)
    assert way == "compiled and captured"
    torch.testing.assert_close(fast, eager, rtol=0.1, atol=0.05)


@gpu
@pytest.mark.inductor
def test_inductor_compiles_the_papers_step_for_this_card(data):
    """Reads no value, so a stand-in that computes nothing will do."""
    config = load_config("class_inc/cil")
    options = {"batch_size": 6, "crop": config.train.crop, "compile": True, "capture": True}
    program = program_for(config.scenario.build(data), [CIL()], 2, ERFNet(), "cuda", **options)
    with closing(Stepper(program)) as stepper:
        training = stepper.training
        training.load(0)
        blocks = [block for each in blocks_by_shape(training).values() for block in each]
        assert len(blocks) == 2 * 17  # Student and teacher.
        terms = training.update(compiled_losses(training, blocks))
        assert terms.shape == (2,)
        assert all(weight.grad is not None for weight in program.network.parameters())


@gpu
def test_the_check_changes_no_result(classes):
    checked, unchecked = (
        trainer(classes, METHODS["mosaic"], device="cuda", precision="fp32", **options)
        for options in ({}, {"capture": False, "data_on_device": False})
    )
    assert [stage["execution"] for stage in checked.fit().stages] == ["captured"] * 3
    assert [stage["execution"] for stage in unchecked.fit().stages] == ["eager"] * 3
    torch.testing.assert_close(
        checked.network.state_dict(), unchecked.network.state_dict(), rtol=0.05, atol=0.02
    )


@CPU_AND_CUDA
def test_schedule_augmentation_and_dropout_advance(classes, device, monkeypatch):
    program = program_for(classes, [CIL()], device=device, epochs=10)
    with closing(Stepper(program)) as stepper:
        for step in range(6):
            stepper.run(step)
        weight, optimizer = program.network.encoder[0].weight, stepper.training.optimizer
        before = weight.clone()
        monkeypatch.setattr(optimizer, "learning_rate", lambda _: 0.0)
        first, again, other = stepper.run(6), stepper.run(6), stepper.run(7)
        assert torch.equal(weight, before)
        torch.testing.assert_close(first, again)
        assert not torch.allclose(first, other)
        load = stepper.training.feed.load
        monkeypatch.setattr(stepper.training.feed, "load", lambda _: load(6))
        assert not torch.allclose(first, stepper.run(8))  # The same batch, other dropout.
        monkeypatch.setattr(optimizer, "learning_rate", lambda _: 0.1)
        stepper.run(9)
        assert not torch.equal(weight, before)


@gpu
@pytest.mark.parametrize(
    ("method", "devices", "resident"),
    [
        *((m, ("cuda", "cuda"), held) for m in METHODS for held in (True, False)),
        ("cil_replay", ("cuda", "cpu"), True),
        ("ewc", ("cpu", "cuda"), True),
    ],
)
def test_resume_on_and_across_devices(classes, method, devices, resident, tmp_path):
    def fit(out, device):
        options = EXACT | {"data_on_device": resident}
        return trainer(classes, METHODS[method], out=tmp_path / out, device=device, **options).fit()

    fit("whole", "cpu")
    with signal_at(1, 2), pytest.raises(Interrupted):
        fit("resumed", devices[0])
    moments = load_tensors(tmp_path / "resumed/checkpoint.pt")["training"]["optimizer"]
    assert {int(state["step"]) for state in moments.values()} == {3}
    results = fit("resumed", devices[1])
    assert results.stages[-1]["execution"] == {"cuda": "captured", "cpu": "eager"}[devices[1]]

    def learned_in_s2(run):
        before, after = (load_model(tmp_path / run, task, "cpu").network for task in ("S1", "S2"))
        if method == "fe":  # It trains only a new decoder, whose BatchNorm's bias starts at zero.
            return after.decoders[1][1].bias
        return after.encoder[0].weight - before.encoder[0].weight

    expected = learned_in_s2("whole")
    assert (learned_in_s2("resumed") - expected).norm() <= 0.1 * expected.norm()


class Masks(Strategy):
    def losses(self, step):
        return {"term": step.log_probs[:, 0][step.labels == VOID].mean().square()}


class Reads(Strategy):
    def losses(self, step):
        return {"term": step.logits.square().mean() * step.labels.float().mean().item() / 100}


class Counts(Strategy):
    def begin_task(self, task):
        self.steps = 0

    def losses(self, step):
        self.steps += 1
        return {"term": step.logits.square().mean() * (self.steps > 3)}


CALLS = []


class CountsInAGlobal(Strategy):
    def begin_task(self, task):
        CALLS.clear()

    def losses(self, step):
        CALLS.append(1)
        return {"term": step.logits.square().mean() * len(CALLS)}


class Iterates(Strategy):
    def begin_task(self, task):
        self.counter = itertools.count()

    def losses(self, step):
        return {"term": step.logits.square().mean() * next(self.counter)}


class Draws(Strategy):
    def begin_task(self, task):
        random.seed(task.index)

    def losses(self, step):
        return {"term": step.logits.square().mean() * random.random()}


class KeepsItsTask(Strategy):
    def begin_task(self, task):
        self.task = task

    def edit_batch(self, batch):
        return batch._replace(images=-batch.images) if self.task.rng.random() < 0.3 else batch


class Rebinds(Strategy):
    def after_update(self, model):
        model.classifier.weight.data = model.classifier.weight.data * 0.9


class WaitsForAnEvent(Strategy):
    """Forbidden in a capture, and not noticed before it."""

    def losses(self, step):
        if step.logits.is_cuda:
            torch.cuda.current_stream().record_event().synchronize()
        return {}


class DiffersInAGraph(Strategy):
    def losses(self, step):
        is_captured = step.logits.is_cuda and torch.cuda.is_current_stream_capturing()
        return {"term": step.logits.square().mean() * (1 + is_captured)}


@gpu
@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        (Masks(), "reads values back"),
        (Reads(), "reads values back"),
        (Counts(), "changes an attribute of Counts"),
        (CountsInAGlobal(), "changes the global CALLS"),
        (Iterates(), "is an iterator"),
        (Draws(), "changes Python's random generator"),
        (KeepsItsTask(), "changes an attribute of KeepsItsTask"),
        (Rebinds(), "changes a tensor's .data"),
        (DiffersInAGraph(), "differs from the eager one in the loss term"),
        pytest.param(WaitsForAnEvent(), "the captured step failed", marks=compiles),
    ],
    ids=lambda value: getattr(value, "__class__", None).__name__,
)
def test_a_plugin_that_cannot_be_captured_ends_as_on_a_cpu(classes, plugin, reason, caplog):
    on_cpu, on_gpu = (trainer(classes, [CIL(), plugin], device=d, **EXACT) for d in ("cpu", "cuda"))
    expected, found = on_cpu.fit(), on_gpu.fit()
    assert [stage["execution"] for stage in found.stages] == ["eager"] * 3
    assert reason in found.stages[-1]["fallbacks"][0]
    (line,) = [message for message in caplog.messages if message.startswith("S3: the step")]
    assert reason in line
    assert "\n" not in line
    assert found.miou() == pytest.approx(expected.miou(), abs=0.1)
    classifiers = (each.network.classifier.weight.cpu() for each in (on_gpu, on_cpu))
    torch.testing.assert_close(*classifiers, rtol=0, atol=2e-4)
    # The process is unharmed: it still draws random numbers, and captures.
    assert trajectory(classes, [CIL()], "cuda", Tiny())[1] == "captured"


@gpu
@compiles
def test_a_step_that_reads_back_is_still_compiled(classes):
    expected, _ = trajectory(classes, [Reads()], "cpu", lr=1e-3, steps=3)
    found, way = trajectory(classes, [Reads()], "cuda", lr=1e-3, steps=3, compile=True)
    assert way == "compiled"
    torch.testing.assert_close(found, expected, rtol=2e-2, atol=1e-3)


@gpu
def test_capture_can_be_forced_or_forbidden(classes):
    assert trajectory(classes, [Counts()], "cuda", capture=True)[1] == "captured"
    assert trajectory(classes, [CIL()], "cuda", capture=False)[1] == "eager"


def wrong_loss(losses):
    return lambda: {name: 1.1 * value for name, value in losses().items()}


def wrong_gradient(losses):
    return lambda: {name: 1.5 * v - 0.5 * v.detach() for name, v in losses().items()}


def not_a_number(losses):
    return lambda: {name: value * torch.nan for name, value in losses().items()}


def no_compiler(losses):
    def fail():
        raise RuntimeError("No working C++ compiler found\nand a long trace")

    return fail


@CPU_AND_CUDA
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("planted", "reason"),
    [
        (wrong_loss, "differs from the eager one in the loss ce"),
        (wrong_gradient, "differs from the eager one in the gradient of network."),
        (not_a_number, "differs from the eager one in the loss ce"),
        (no_compiler, "failed (RuntimeError: No working C++ compiler found)"),
    ],
)
def test_a_wrong_compiled_step_trains_nothing(
    classes, device, precision, planted, reason, monkeypatch
):
    monkeypatch.setattr(torch, "compile", lambda losses, **_: planted(losses))
    wanted, plain = (
        trainer(classes, [CIL()], device=device, compile=c, precision=precision)
        for c in (True, False)
    )
    stage = wanted.fit().stages[-1]
    assert stage["execution"] == plain.fit().stages[-1]["execution"]
    assert stage["execution"] == {"cpu": "eager", "cuda": "captured"}[device]
    assert f"the compiled step {reason}" in stage["fallbacks"][0]
    tolerance = {"cpu": 0, "cuda": 0.05}[device]  # A GPU's kernels are not deterministic.
    torch.testing.assert_close(
        wanted.network.state_dict(), plain.network.state_dict(), rtol=tolerance, atol=tolerance
    )


@compiles
@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_inductors_step_passes_the_check_with_dropout(classes, precision):
    options = {"model": Tiny(), "precision": precision, "lr": 1e-3}
    eager, _ = trajectory(classes, METHODS["mosaic"], "cpu", **options)
    compiled, way = trajectory(classes, METHODS["mosaic"], "cpu", compile=True, **options)
    assert way == "compiled"
    torch.testing.assert_close(compiled, eager, rtol=2e-2, atol=1e-3)


def test_a_snapshot_puts_back_tensors_containers_closures_and_generators():
    total = 0

    class Busy(Strategy):
        calls = 0

        def work(self):
            nonlocal total
            total += 1
            type(self).calls += 1
            self.history["losses"].append(self.generator.random())
            self.state["sum"] += 1
            self.new = True

    busy = Busy()
    busy.history, busy.generator = {"losses": [1]}, random.Random(0)
    tensor = busy.state["sum"] = torch.zeros(2)
    snapshot = Snapshot({"busy": busy}, torch.device("cpu"))
    tensor += 5
    assert snapshot.python_change() is None
    busy.work()
    assert snapshot.python_change()
    snapshot.restore()
    assert (total, Busy.calls, busy.history, hasattr(busy, "new")) == (0, 0, {"losses": [1]}, False)
    assert busy.state["sum"] is tensor
    assert tensor.tolist() == [0, 0]
    assert busy.generator.random() == random.Random(0).random()


class RunsOut(Callback):
    """At the first scoring of the second task's hold-out, or at each of its first `times`."""

    times: int = 1

    def log_picture(self, name, pixels, step):
        if name == "holdout/S2" and self.times:
            self.times -= 1
            raise torch.OutOfMemoryError


@gpu
@pytest.mark.parametrize(("times", "way"), [(1, "captured"), (2, "captured, then eager")])
def test_running_out_of_memory_streams_and_then_gives_up_the_graph(classes, times, way):
    options = EXACT | {"holdout_every": 1}
    cramped = trainer(classes, [CIL()], device="cuda", callbacks=[RunsOut(times=times)], **options)
    stage = cramped.fit().stages[1]
    assert stage["execution"] == way
    assert "the images are streamed" in stage["fallbacks"][0]
    roomy = trainer(classes, [CIL()], **options)
    roomy.fit()
    classifiers = (each.network.classifier.weight.cpu() for each in (cramped, roomy))
    torch.testing.assert_close(*classifiers, rtol=0, atol=2e-4)


@gpu
def test_images_are_held_only_if_the_step_fits_beside_them(classes, monkeypatch):
    def holds_images(free):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 0))
        program = program_for(classes, [CIL()], device="cuda", crop=(256, 512), precision="fp32")
        with closing(Stepper(program)) as stepper:
            stepper.run(0)
            return stepper.training.holds_images

    assert holds_images(free=1 << 32)
    assert not holds_images(free=10 * classes.tasks[1].train.nbytes)


@CPU_AND_CUDA
def test_images_that_do_not_fit_are_streamed(classes, device, monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(ResidentFeed, "__init__", no_room)
    stage = trainer(classes, device=device, data_on_device=True).fit().stages[0]
    assert "the images do not fit" in stage["fallbacks"][0]


@gpu
def test_fp32_is_not_tf32_and_nothing_is_collected_during_a_capture(classes):
    seen = set()

    def watch(*_):
        is_captured = torch.cuda.is_current_stream_capturing()
        seen.add((torch.backends.cudnn.allow_tf32, is_captured, gc.isenabled()))

    handle = torch.nn.modules.module.register_module_forward_hook(watch)
    try:
        trainer(classes, METHODS["ewc"], device="cuda", precision="fp32").fit()
    finally:
        handle.remove()
    assert seen == {(False, False, True), (False, True, False)}
    assert torch.backends.cudnn.allow_tf32


def test_streamed_and_resident_images_give_the_same_weights(domains):
    streamed, resident = (
        trainer(domains, METHODS["replay"], data_on_device=d) for d in (False, True)
    )
    assert matrices(streamed.fit()) == matrices(resident.fit())
    assert_same_weights(streamed.network, resident.network)


def test_a_run_says_its_device_and_precision(classes, capsys, caplog):
    trainer(classes, [CIL()], precision="fp32", epochs=0).fit()
    first_line = (caplog.messages or capsys.readouterr().err.splitlines())[0]
    assert first_line.startswith("CIL, seed 0, on cpu (")
    assert first_line.endswith(" in fp32")


def test_a_missing_device_is_refused(classes):
    for device, message in (("cuda:64", "There is no cuda:64"), ("gpu", "Use auto, cpu, cuda")):
        with pytest.raises(CissegError, match=message):
            trainer(classes, device=device)
