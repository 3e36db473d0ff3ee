"""The plug-ins in examples/ do their jobs, and get all that a built-in method gets."""

import shlex
import signal
import sys

import numpy as np
import pytest
import torch
from example_runs import EXAMPLES, GradientProjection, LoRA, MeanTeacher, Projector, learned
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    loaded,
    matrices,
    program_for,
    run_python,
    signal_at,
    train_cil,
    trainer,
)
from PIL import Image
from plugins import Tiny
from test_distributed import TORCHRUN

from cisseg import load_config, load_model, load_results
from cisseg.classes import LABEL_IDS
from cisseg.errors import Interrupted
from cisseg.models import Timm
from cisseg.rescore import recompute
from cisseg.strategies import CIL

each_example = pytest.mark.parametrize("name", EXAMPLES)


def copied(module):
    return {key: tensor.clone() for key, tensor in module.state_dict().items()}


def changed(before, module):
    return {key for key, now in module.state_dict().items() if not torch.equal(before[key], now)}


def steps(program, count):
    """Yields the losses of each step once the weights have moved."""
    with loaded(program) as training:
        for step in range(count):
            training.load(step)
            terms = training.update(training.losses)
            yield dict(zip(training.names, terms.tolist(), strict=True))


def test_each_example_is_tested_and_has_under_40_lines():
    lines = {p.stem: len(p.read_text("utf-8").splitlines()) for p in ROOT.glob("examples/*.py")}
    assert lines.keys() == EXAMPLES.keys()
    assert max(lines.values()) < 40, lines


@each_example
def test_the_command_in_the_docstring_trains(name, data, tmp_path, cli):
    docstring = sys.modules[EXAMPLES[name].__module__].__doc__
    _, *words = shlex.split(docstring[docstring.index("cisseg train") :])
    table = cli(*words, "--data", data, "--out", tmp_path, *TINY)
    assert f"CIL+{EXAMPLES[name].__name__}" in table


def test_the_projector_learns_to_give_the_teachers_features(classes):
    program = program_for(classes, [Projector(width=16)], 1, Tiny(dropout=0), epochs=20)
    (strategy,) = program.objective.strategies
    before = copied(strategy.projector)
    errors = [losses["projector"] for losses in steps(program, 30)]
    assert changed(before, strategy.projector) == before.keys()
    assert errors[-1] < errors[0] / 2


def test_the_projectors_loss_reaches_the_encoder(classes):
    def gradient(weight):
        program = program_for(classes, [Projector(weight=weight)], precision="fp32")
        with loaded(program) as training:
            loss = training.losses()["projector"]
        return torch.autograd.grad(loss, program.network.encoder[0].weight)[0]

    assert gradient(1).abs().max() > 0
    torch.testing.assert_close(gradient(2), 2 * gradient(1))


@pytest.mark.parametrize("encoder", ["convolutions", "transformer"])
def test_lora_changes_predictions_and_leaves_the_encoder_alone(encoder, classes, tmp_path):
    model, layers = Tiny(), {"Conv2d"}
    if encoder == "transformer":
        model = Timm(encoder="test_vit", stages=1, decoder="linear", pretrained="none", freeze=True)
        layers = {"Conv2d", "Linear"}
    untrained = trainer(classes, [LoRA()], model, epochs=0)
    untrained.fit()
    run = trainer(classes, [CIL(), LoRA()], model, out=tmp_path, epochs=1)
    run.fit()
    network, after_first = run.network.eval(), load_model(tmp_path, "S1").network

    assert_same_weights(network.encoder, untrained.network.encoder)
    assert {type(adapter.down).__name__ for adapter in network.adapters.values()} == layers
    for earlier in (untrained.network, after_first):
        assert changed(copied(earlier.adapters), network.adapters) == set(copied(network.adapters))

    images = torch.randn(2, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    logits, maps = network(images)
    torch.testing.assert_close(load_model(tmp_path, device="cpu").network(images)[0], logits)
    for adapter in network.adapters.values():
        torch.nn.init.zeros_(adapter.up.weight)
    plain_logits, plain_maps = network(images)
    assert (logits.argmax(1) != plain_logits.argmax(1)).any()
    assert not torch.allclose(maps[-1], plain_maps[-1], atol=1e-3)
    torch.testing.assert_close(plain_maps, untrained.network.eval()(images)[1])


def test_the_mean_teacher_is_the_running_average_of_weights_and_statistics(classes):
    program = program_for(classes, [MeanTeacher(decay=0.75)], 0)
    (strategy,) = program.objective.strategies
    history = [copied(program.network), *(copied(program.network) for _ in steps(program, 3))]
    shares = [27 / 64, 9 / 64, 3 / 16, 1 / 4]
    for key, average in strategy.average.state_dict().items():
        if average.is_floating_point():
            expected = sum(share * past[key] for share, past in zip(shares, history, strict=True))
            torch.testing.assert_close(average, expected)
    assert not torch.allclose(strategy.average.classifier.weight, program.network.classifier.weight)


def test_the_student_follows_the_mean_teacher(classes):
    def distance(weight):
        program = program_for(classes, [MeanTeacher(weight=weight, decay=1)], 0, epochs=20)
        return [losses["consistency"] for losses in steps(program, 20)][-1] / weight

    assert distance(100) < distance(1e-6) / 10


def test_projected_gradients_and_steps_are_orthogonal_to_the_protected_directions(classes):
    options = {"optimizer": "sgd", "weight_decay": 0, "precision": "fp32"}
    plain, projected = (
        program_for(classes, strategies, **options) for strategies in ([], [GradientProjection()])
    )
    # The strongest directions, which hold 95% of the energy, by another route than the plug-in's.
    (moments,) = projected.objective.strategies[0].state.values()
    directions, energy, _ = np.linalg.svd(moments.double().numpy())
    count = np.searchsorted(energy.cumsum(), 0.95 * energy.sum()) + 1
    protected = torch.from_numpy(directions[:, :count]).float()
    assert 0 < count < len(moments)

    def first_step(program):
        weight = program.network.encoder[0].weight
        before = weight.detach().clone()
        for _ in steps(program, 1):
            gradient = weight.grad.flatten(1).clone()
        return gradient, (weight.detach() - before).flatten(1)

    (whole, _), (rest, moved) = first_step(plain), first_step(projected)
    assert (whole @ protected).norm() > 0.1 * whole.norm()
    assert (rest @ protected).norm() < 1e-4 * rest.norm()
    assert (moved @ protected).norm() < 1e-2 * moved.norm()
    torch.testing.assert_close(rest, whole - whole @ protected @ protected.T)


@each_example
def test_an_interrupted_run_ends_with_the_same_bits(name, classes, tmp_path):
    def run(out=None):
        return trainer(classes, [CIL(), EXAMPLES[name]()], out=out, epochs=3, holdout_every=1)

    whole, resumed = run(), run(tmp_path)
    expected = whole.fit()
    for task, number in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGHUP)):
        with signal_at(task, 1, number), pytest.raises(Interrupted):
            run(tmp_path).fit()
    assert matrices(resumed.fit()) == matrices(expected)
    assert_same_weights(resumed.network, whole.network)
    assert_same_weights(resumed.strategies[1].state, whole.strategies[1].state)


@each_example
def test_an_appended_task_gives_the_bits_of_the_longer_run(name, data, tmp_path):
    tasks = [
        "{dataset: cityscapes, classes: [road, building, sky]}",
        "{dataset: kitti, classes: [sidewalk, vegetation]}",
        "{dataset: bdd100k, classes: [car, person]}",
    ]

    def fit(count, out):
        datasets = ", ".join(["cityscapes", "kitti", "bdd100k"][:count])
        plan = [f"scenario.datasets=[{datasets}]", f"scenario.tasks=[{', '.join(tasks[:count])}]"]
        scenario = load_config("class_inc/cil", overrides=plan).scenario.build(data)
        run = trainer(scenario, [CIL(), EXAMPLES[name]()], out=out, epochs=1)
        return run, run.fit()

    _, shorter = fit(2, tmp_path)
    (appended, found), (whole, expected) = fit(3, tmp_path), fit(3, None)
    # The finished tasks were not trained again.
    assert [s["seconds"] for s in found.stages[:2]] == [s["seconds"] for s in shorter.stages]
    assert matrices(found) == matrices(expected)
    assert_same_weights(appended.network, whole.network)
    assert_same_weights(appended.strategies[1].state, whole.strategies[1].state)


@each_example
def test_a_stored_run_predicts_and_scores_as_it_did(name, data, tmp_path, cli):
    folder = tmp_path / "run"
    method = f'strategies=[cil, "examples.{name}:{EXAMPLES[name].__name__}"]'
    table = cli(*train_cil(data, folder), method, "train.epochs=3", "train.precision=fp32")
    (stored,) = load_results(folder)
    assert matrices(recompute(stored, "val", data, "cpu")) == matrices(stored)
    assert cli("eval", folder, "--recompute", "--data", data, "--device", "cpu") == table

    images = data / "cityscapes/leftImg8bit/val/generated"
    cli("predict", folder, images, "--out", tmp_path, "--format", "trainids", "--device", "cpu")
    confusion = np.zeros((19, 19), int)
    for mask in tmp_path.glob("*_trainids.png"):
        labels = mask.name.replace("leftImg8bit_trainids", "gtFine_labelIds")
        ids = np.array(Image.open(data / "cityscapes/gtFine/val/generated" / labels))
        for row, id in enumerate(LABEL_IDS.values()):
            confusion[row] += np.bincount(np.array(Image.open(mask))[ids == id], minlength=19)
    assert confusion.tolist() == stored.stages[-1]["val"]["cityscapes"]["all"]


@pytest.mark.slow
def test_two_processes_learn_what_one_does(classes, data, tmp_path):
    run_python(*TORCHRUN, ROOT / "tests/example_runs.py", data, tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name in EXAMPLES:
        assert_same_weights(first[name], second[name])
    alone = {name: learned(classes, name)[0] for name in EXAMPLES}
    torch.testing.assert_close(first, alone, rtol=1e-3, atol=1e-5)


@pytest.mark.gpu
@each_example
def test_a_gpu_captures_the_step_and_learns_what_a_cpu_does(name, classes):
    found, results = learned(classes, name, "cuda")
    assert [(s["execution"], s["fallbacks"]) for s in results.stages] == [("captured", [])] * 3
    torch.testing.assert_close(found, learned(classes, name)[0], rtol=1e-3, atol=1e-4)
