"""What the engine promises to models and strategies that it does not know."""

import copy

import pytest
import torch
from helpers import assert_same_weights, context_for, loaded, program_for, signal_at, trainer
from plugins import Tiny
from torch import nn

from cisseg import Callback, load_model
from cisseg.classes import VOID
from cisseg.errors import CissegError, Interrupted
from cisseg.models import ERFNet, normalize
from cisseg.strategies import CIL, FE, LwF, Strategy


class Frozen(Tiny):
    def encoder(self):
        return super().encoder().requires_grad_(False)


class FrozenBelow(Tiny):
    def encoder(self):
        return nn.Sequential(super().encoder().requires_grad_(False), nn.Conv2d(8, 8, 1))


@pytest.mark.parametrize(
    ("model", "frozen"), [(Frozen(), "encoder."), (FrozenBelow(), "encoder.0.")]
)
def test_what_a_model_freezes_stays_frozen(classes, model, frozen):
    start, trained = (trainer(classes, [CIL()], model, epochs=epochs) for epochs in (0, 2))
    start.fit(), trained.fit()
    before, after = start.network.state_dict(), trained.network.state_dict()
    still = [name for name in before if torch.equal(before[name], after[name])]
    assert still == [name for name in before if name.startswith(frozen)]


@pytest.mark.parametrize(
    ("model", "strategies", "passes"),
    [
        (Frozen(), [CIL()], [False]),
        (Tiny(), [CIL(), FE()], [False]),
        (Tiny(), [CIL()], [False, True]),
    ],
)
def test_a_frozen_encoder_runs_once_without_gradients(classes, model, strategies, passes):
    program, seen = program_for(classes, strategies, model=model, precision="fp32"), []
    teacher = program.objective.teacher.network
    for network in (program.network, teacher):
        network.encoder.register_forward_hook(lambda *_: seen.append(torch.is_grad_enabled()))
    with loaded(program) as training:
        images, labels, *_ = training.batch()
        step = program.objective.step(images, labels, None)
    assert seen == passes
    torch.testing.assert_close(step.teacher_logits, teacher(images)[0])


class Shift(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.mix = nn.Conv2d(channels, channels, 1, bias=False)
        self.register_buffer("gain", torch.full((), 0.5), persistent=False)

    def forward(self, input, output):
        return output + self.gain * self.mix(output)


class Adapts(Strategy):
    layer: str = "encoder.0"
    channels: int = 8

    def begin_task(self, task):
        task.freeze(task.model.encoder)
        task.add_module("shift", Shift(self.channels), after=task.model.get_submodule(self.layer))


@pytest.mark.parametrize(
    ("model", "strategy"),
    [
        (Tiny(), Adapts()),
        (Tiny(), Adapts(layer="decoders.0.0")),  # It is replaced as the classes grow.
        (ERFNet(), Adapts(layer="encoder.layers.1.conv1x3_1", channels=64)),  # Its norm folds.
    ],
)
def test_an_adapter_acts_in_training_and_in_predictions(classes, model, strategy, tmp_path):
    fitted = trainer(classes, [CIL(), strategy], model, out=tmp_path, precision="fp32", epochs=1)
    fitted.fit()
    images = torch.randn(1, 3, 16, 32)
    expected = fitted.network.eval()(images)[0]
    stored = load_model(tmp_path, device="cpu").network
    torch.testing.assert_close(stored(images)[0], expected)
    torch.testing.assert_close(stored.frozen_copy()(images)[0], expected, rtol=1e-3, atol=1e-4)
    earlier = load_model(tmp_path, "S2", "cpu").network.adapters["shift"].mix.weight
    assert 0 < (stored.adapters["shift"].mix.weight - earlier).abs().max() < 0.05
    stored.adapters["shift"].gain.zero_()
    assert not torch.allclose(stored(images)[0], expected)


class Orphan(Strategy):
    def begin_task(self, task):
        self.projector = nn.Conv2d(8, 1, 1)

    def losses(self, step):
        return {"term": self.projector(step.features[0].float()).mean()}


class OrphanInState(Strategy):
    def begin_task(self, task):
        self.state["scale"] = torch.ones((), requires_grad=True)

    def losses(self, step):
        return {"term": self.state["scale"] * step.logits.mean()}


class ReturnsNothing(Strategy):
    def losses(self, step):
        step.logits.mean()


class Attaches(Strategy):
    def begin_task(self, task):
        task.model.projector = nn.Conv2d(8, 1, 1)


class Hooks(Strategy):
    def begin_task(self, task):
        task.model.encoder.register_forward_hook(lambda _, __, output: -output)


class AdaptsWhatNeverRuns(Strategy):
    def begin_task(self, task):
        task.add_module("shift", Shift(8), after=task.model.decoders)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Orphan(), r"Orphan\.projector gets gradients, but no optimizer holds it"),
        (OrphanInState(), r"OrphanInState\.state\['scale'\] gets gradients"),
        (ReturnsNothing(), "must return a dict"),
        (Attaches(), r"changed the network's layers \(projector\.bias, projector\.weight\)"),
        (Hooks(), "changed what the network computes"),
        (AdaptsWhatNeverRuns(), "'shift' has no effect"),
    ],
)
def test_a_module_that_would_be_lost_is_refused_before_training(
    classes, strategy, message, tmp_path
):
    with pytest.raises(CissegError, match=message):
        trainer(classes, [strategy], out=tmp_path).fit()
    assert not (tmp_path / "checkpoint.pt").exists()


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("end_tasks", "end_task"),
        ("after_backward", "before_update"),
        ("loss", "losses"),
        ("observe", "losses"),
        ("on_task_start", "begin_task"),
        ("beginTask", "begin_task"),
        ("task_end", "end_task"),
        ("after_training_exp", "end_task"),
        ("after_step", "after_update"),
    ],
)
def test_a_misspelt_or_foreign_hook_is_refused(classes, name, nearest):
    kind = type("Mine", (Strategy,), {name: lambda self, task: None})
    with pytest.raises(CissegError, match=rf"Mine\.{name} is no hook.*Did you mean `{nearest}`"):
        trainer(classes, [kind()])


def test_helpers_are_legal_and_misspelt_switches_are_not(classes):
    class Helped(Strategy):
        def losses(self, step):
            return {"term": self.loss(step)}

        def loss(self, step):
            return step.logits.mean()

        def plot(self): ...

        def _after_backward(self): ...

    class Child(Helped):
        def losses(self, step):
            return super().losses(step)

    class Misspelt(Strategy):
        act_on_first_task = False

    class Logger(Callback):
        def log_metric(self, metrics, step): ...

    assert trainer(classes, [Helped(), Child()], epochs=1).fit().finished
    with pytest.raises(CissegError, match="Did you mean `acts_on_first_task`"):
        trainer(classes, [Misspelt()])
    with pytest.raises(CissegError, match="Did you mean `log_metrics`"):
        trainer(classes, callbacks=[Logger()])


def test_a_subclass_can_change_a_default_without_annotating_it():
    class Strong(LwF):
        weight = 30

    assert (Strong().weight, Strong(weight=2).weight) == (30, 2)


def test_edited_code_is_another_run(classes, tmp_path):
    def plugin(factor):
        namespace = {"Strategy": Strategy, "__name__": "mine"}
        body = f"def losses(self, step): return {{'term': {factor} * step.logits.mean()}}"
        exec(f"class Mine(Strategy):\n    {body}", namespace)
        return namespace["Mine"]()

    before = trainer(classes, [plugin(0.1)], out=tmp_path, epochs=1).fit()
    assert trainer(classes, [plugin(0.1)], out=tmp_path, epochs=1).fit().miou() == before.miou()
    with pytest.raises(CissegError, match="code was edited"):
        trainer(classes, [plugin(0.2)], out=tmp_path, epochs=1).fit()


def test_a_stored_network_whose_code_was_edited_is_not_scored(classes, tmp_path, monkeypatch):
    trainer(classes, [Adapts()], out=tmp_path, epochs=1).fit()
    forward = Shift.forward
    monkeypatch.setattr(Shift, "forward", lambda *arguments: forward(*arguments).clone())
    assert "shift" in load_model(tmp_path).network.adapters
    monkeypatch.setattr(Shift, "forward", lambda *arguments: 2 * forward(*arguments))
    with pytest.raises(CissegError, match="has been edited"):
        load_model(tmp_path)


class Careless(Strategy):
    """Shares its state between runs, keeps a live weight there, and runs the student itself."""

    state = {}  # noqa: RUF012

    def begin_task(self, task):
        task.model(torch.ones(2, 3, 16, 32))
        self.state["count"] = self.state.get("count", torch.tensor(0)) + 1

    def losses(self, step):
        self.state["count"] = self.state["count"] + 0.25
        weight = step.model.encoder[0].weight
        drift = weight - self.state.get("anchor", weight)
        return {"term": self.state["count"] * drift.square().sum()}

    def end_task(self, task):
        self.state["anchor"] = task.model.encoder[0].weight.detach()


def test_a_folder_a_resume_and_earlier_runs_change_nothing_for_a_careless_plugin(classes, tmp_path):
    whole, resumed = (trainer(classes, [Careless()], out=out) for out in (None, tmp_path))
    whole.fit()
    with signal_at(1, 2), pytest.raises(Interrupted):
        resumed.fit()
    resumed.fit()
    assert_same_weights(whole.network, resumed.network)


def test_moments_of_other_parameters_are_refused(classes):
    with loaded(program_for(classes, [], model=Tiny())) as training:
        training.update(training.losses)
        moments = training.optimizer.state()
    with (
        loaded(program_for(classes, [], model=Frozen())) as training,
        pytest.raises(CissegError, match="other parameters trained"),
    ):
        training.optimizer.load_state(moments)


class Clips(Strategy):
    def before_update(self, model):
        model.encoder[0].weight.grad.fill_(2)

    def after_update(self, model):
        model.classifier.bias.zero_()


def test_the_update_lies_between_its_two_hooks(classes):
    options = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0, "lr": 0.25}
    program = program_for(classes, [Clips()], **options)
    before = program.network.encoder[0].weight.clone()
    with loaded(program) as training:
        training.update(training.losses)
    torch.testing.assert_close(program.network.encoder[0].weight, before - 0.5)
    assert not program.network.classifier.bias.any()


def test_a_task_may_take_no_steps(classes):
    class Idle(Strategy):
        acts_on_first_task = False

        def begin_task(self, task):
            self.before = copy.deepcopy(task.model.encoder)
            task.take_no_steps()

    fitted = trainer(classes, [Idle()])
    assert [stage["steps"] > 0 for stage in fitted.fit().stages] == [True, False, False]
    assert_same_weights(fitted.network.encoder, fitted.strategies[0].before)


def test_the_pass_over_features_shows_each_image_once_with_its_own_labels(classes):
    task = context_for(classes, 1, precision="fp32")
    passed = list(task.features_of(task.images))
    maps, labels = torch.cat([f.maps[0] for f in passed]), torch.cat([f.labels for f in passed])
    outputs = torch.full((256,), VOID)
    outputs[task.model.classes] = torch.arange(len(task.model.classes))
    assert len(maps) == len(task.images)
    for found, found_labels, (image, own) in zip(maps, labels, task.images, strict=True):
        expected = task.model.eval().encoder(normalize(torch.from_numpy(image)[None]))
        torch.testing.assert_close(found, expected[0])
        assert torch.equal(found_labels, outputs[torch.from_numpy(own).long()])
