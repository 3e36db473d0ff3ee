"""Protocols with a background, and the methods that were made for them."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import METHODS, assert_same_weights, batches, loaded, program_for, save, trainer
from PIL import Image
from plugins import Tiny

from cisseg import load_model
from cisseg.classes import LABEL_IDS, VOID
from cisseg.data import ScenarioPlan
from cisseg.losses import local_pod
from cisseg.models import DeepLabV3, ERFNet
from cisseg.strategies import CIL, DKD, EWF, PLOP, MiB, Mosaic

TASKS = [["sky", "building"], ["vegetation", "sidewalk"], ["car"]]


def scenario_of(root):
    tasks = [{"classes": names} for names in TASKS]
    plan = ScenarioPlan(datasets=["cityscapes"], tasks=tasks, background="road")
    return plan.build(root)


def relabelled(data, root, change):
    shutil.copytree(data / "cityscapes", root / "cityscapes")
    for path in (root / "cityscapes/gtFine").rglob("*.png"):
        save(path, change(np.array(Image.open(path))))
    return scenario_of(root)


@pytest.fixture(scope="module")
def with_void(data, tmp_path_factory):
    def change(ids):
        ids[-2:] = 0
        return ids

    return relabelled(data, tmp_path_factory.mktemp("void"), change)


@pytest.fixture(scope="module")
def with_and_without_future(data, tmp_path_factory):
    """Two tasks, in whose background there are many cars, or only some in one column."""
    known = [LABEL_IDS[name] for names in TASKS[:2] for name in names]

    def scenario(period):
        def change(ids):
            is_car = np.indices(ids.shape)[1] % period == 0
            rest = np.where(is_car, LABEL_IDS["car"], LABEL_IDS["road"]).astype(np.uint8)
            return np.where(np.isin(ids, known), ids, rest)

        whole = relabelled(data, tmp_path_factory.mktemp("future"), change)
        return replace(whole, tasks=whole.tasks[:2])

    return scenario(2), scenario(1000)


@pytest.mark.parametrize("method", METHODS)
def test_nothing_tells_a_method_a_future_class_from_background(with_and_without_future, method):
    first, second = (
        trainer(scenario, METHODS[method], class_weights=1.1)
        for scenario in with_and_without_future
    )
    assert first.fit().record["class_distribution"] != second.fit().record["class_distribution"]
    assert_same_weights(first.network, second.network)
    assert_same_weights(first.strategies[-1].state, second.strategies[-1].state)


def test_hidden_classes_are_background_and_void_stays_void(with_void):
    program = program_for(with_void, [MiB()], scale=(1, 1))
    assert [with_void.classes[index] for index in program.network.classes] == [
        "road",
        "building",
        "sky",
        "sidewalk",
        "vegetation",
    ]
    labels = torch.cat([batch.labels for batch in batches(program, 3)])
    assert labels[:, :-1].unique().tolist() == [0, 3, 4]
    assert (labels[:, -1] == VOID).all()


def test_future_classes_are_scored_as_background(with_void, tmp_path):
    results = trainer(with_void, [CIL()], out=tmp_path).fit()
    model, expected = load_model(results, "S1", "cpu"), np.zeros((19, 19), int)
    for image, labels in with_void.val["cityscapes"]:
        truth = np.where(np.isin(labels, with_void.tasks[0].classes), labels, 0)
        np.add.at(expected, (truth[labels != VOID], model(image)[labels != VOID]), 1)
    assert expected[0, 0] > 0
    assert np.abs(results.confusion(after="S1") - expected).sum() <= 0.002 * expected.sum()


def second_step(scenario, strategy, model=None):
    """A step of the second task, in which student and teacher have parted."""
    program = program_for(scenario, [strategy], model=model, precision="fp32", scale=(1, 1))
    with loaded(program) as training:
        training.update(training.losses)
        images, labels, *_ = training.batch()
    return program, program.objective.step(images, labels, None)


def test_mib_ignores_void_and_lets_the_background_hide_old_classes(with_void):
    program, step = second_step(with_void, MiB())
    p = step.logits.softmax(1)
    merged = torch.cat([p[:, :3].sum(1, keepdim=True), p[:, 1:]], 1)
    expected = F.nll_loss(merged.log(), step.labels, ignore_index=VOID, reduction="none").mean()
    torch.testing.assert_close(program.objective.strategies[0].losses(step)["ce"], expected)


def test_plop_distils_four_stages_the_aspp_and_the_logits_before_they_are_enlarged(with_void):
    program, step = second_step(with_void, PLOP(), DeepLabV3(output_stride=16))
    student = [*step.features, step.decoder_maps[0]]
    teacher = [*step.teacher_features, step.teacher_decoder_maps[0]]
    assert [maps.shape[1] for maps in student] == [256, 512, 1024, 2048, 256]
    assert all(maps.min() < 0 for maps in step.features)
    logits, teacher_logits = step.decoder_maps[-1], step.teacher_decoder_maps[-1]
    assert logits.shape == (4, 5, 1, 2)
    merged = torch.cat([logits[:, [0, 3, 4]].sum(1, keepdim=True), logits[:, 1:3]], 1)
    terms = [0.01 * local_pod(*pair).mean() for pair in zip(student, teacher, strict=True)]
    terms.append(0.0005 * local_pod(merged, teacher_logits).mean())
    found = program.objective.strategies[0].losses(step)["pod"]
    torch.testing.assert_close(found, math.sqrt(5 / 2) * sum(terms) / 6)


def test_ewf_fuses_every_old_tensor_and_leaves_new_outputs(with_void):
    program = program_for(with_void, [EWF()])
    old = {name[4:]: value for name, value in program.objective.strategies[0].state.items()}
    with loaded(program) as training:
        training.update(training.losses)
    new = {name: value.clone() for name, value in program.network.state_dict().items()}
    program.end_task()
    alpha = math.sqrt(2 / 5)
    for name, fused in program.network.state_dict().items():
        if fused.is_floating_point():
            count = len(old[name])
            assert not torch.equal(old[name], new[name][:count])
            expected = (1 - alpha) * old[name] + alpha * new[name][:count]
            torch.testing.assert_close(fused, torch.cat([expected, new[name][count:]]))


def test_the_fused_network_is_stored_and_scored(with_void, tmp_path):
    for name, strategies in (("plain", [MiB()]), ("fused", [MiB(), EWF()])):
        trainer(with_void, strategies, out=tmp_path / name).fit()
    old, new, fused = (
        load_model(tmp_path / name, task, "cpu").network.encoder[1].running_mean
        for name, task in (("plain", "S1"), ("plain", "S2"), ("fused", "S2"))
    )
    torch.testing.assert_close(fused, old + math.sqrt(2 / 5) * (new - old))


def test_ewf_fuses_before_other_strategies_end_the_task(with_void):
    early, late = (trainer(with_void, order) for order in ([EWF(), Mosaic()], [Mosaic(), EWF()]))
    early.fit(), late.fit()
    assert torch.equal(early.network.offsets, late.network.offsets)


def bce(logits, targets, gamma=1):
    p = logits.double().sigmoid()
    return -(gamma * targets * p.log() + (1 - targets) * (1 - p).log()).sum(1).mean()


def test_dkd_equals_its_formula(with_void):
    strategy = DKD(weight=2, decomposed_weight=3, positive_weight=7)
    program, step = second_step(with_void, strategy, Tiny(dropout=0))
    auxiliary = program.objective.strategy_modules["auxiliary_0"]

    def parts(network):
        features = network.decoders[0][:-1](network.encoder(step.images))
        weight = network.decoders[0][-1].weight[1:3, :, 0, 0]
        halves = (weight * (weight > 0), weight * (weight < 0))
        return features, [torch.einsum("nchw,kc->nkhw", features, half) for half in halves]

    (features, student), (_, teacher) = parts(step.model), parts(step.teacher)
    is_new = torch.stack([step.labels == 3, step.labels == 4], 1).double()
    expected = {
        "ce": bce(step.logits[:, 3:], is_new, gamma=7),
        "auxiliary": bce(auxiliary(features), 0),
        "kd": 2 * bce(step.logits[:, 1:3], step.teacher_logits[:, 1:3].sigmoid()),
        "dkd": 3 * sum(bce(s, t.sigmoid()) for s, t in zip(student, teacher, strict=True)),
    }
    found = program.objective.strategies[0].losses(step)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-6)
    encoder = program.network.encoder[0].weight
    assert torch.autograd.grad(found["auxiliary"], encoder, allow_unused=True) == (None,)


@pytest.mark.parametrize("model", [Tiny(), ERFNet()], ids=["tiny", "erfnet"])
def test_dkds_new_classes_copy_the_auxiliary_and_its_background_stays_zero(with_void, model):
    program = program_for(with_void, [DKD()], model=model, precision="fp32")
    kept = program.objective.strategies[0].state
    with loaded(program) as training:
        images = training.batch().images
        *_, features, logits = program.objective.step(images, None, None).decoder_maps
        auxiliary = program.objective.strategy_modules["auxiliary_0"]
        assert torch.equal(auxiliary.weight, kept["auxiliary.weight"])
        torch.testing.assert_close(logits[:, 3:], auxiliary(features).expand(-1, 2, -1, -1))
        training.update(training.losses)
    assert not program.network(images)[0][:, 0].any()
