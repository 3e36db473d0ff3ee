"""mIoU against hand-computed values and the official Cityscapes evaluator."""

import copy
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import program_for, save, train_cil
from plugins import Tiny

from cisseg import load_config, load_model
from cisseg.classes import LABEL_IDS
from cisseg.data import Task
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.stopping import stopping_score
from cisseg.metrics import class_iou, miou
from cisseg.models import BACKGROUND, Segmenter
from cisseg.runtime.hardware import Hardware


@pytest.fixture
def official(monkeypatch):
    monkeypatch.setattr(np, "in1d", lambda a, b, **k: np.isin(a, b, **k).ravel(), raising=False)
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as evaluator

    def evaluate(predictions, truth_folder):
        args = copy.copy(evaluator.args)
        args.quiet, args.JSONOutput, args.evalInstLevelScore = True, False, False
        args.predictionPath, args.predictionWalk = str(predictions), None
        truths = sorted(map(str, truth_folder.rglob("*_labelIds.png")))
        predicted = [evaluator.getPrediction(args, truth) for truth in truths]
        monkeypatch.setattr(evaluator, "writeJSONFile", lambda *_: None)
        return 100 * evaluator.evaluateImgLists(predicted, truths, args)["averageScoreClasses"]

    return evaluate


def test_by_hand():
    # Class 2 is absent but predicted, so it scores 0. Class 3 is neither, so it is left out.
    confusion = [[6, 1, 1, 0], [2, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(class_iou(confusion), [60, 40, 0, np.nan])
    assert miou(confusion) == pytest.approx(100 / 3)
    assert miou(np.zeros((2, 2))) is None


@pytest.mark.parametrize("seed", range(3))
def test_counting_equals_the_official_evaluator(seed, data, tmp_path, official):
    """With void pixels, classes that are absent, and classes that are only predicted."""
    shutil.copytree(data / "cityscapes", tmp_path / "cityscapes")
    rng, truths = np.random.default_rng(seed), tmp_path / "cityscapes/gtFine/val"
    for path in truths.rglob("*.png"):
        save(path, rng.choice([0, 3, 7, 8, 9, 11, 21, 26, 30], (32, 64)).astype(np.uint8))
    images = load_config("class_inc/cil").scenario.build(tmp_path).val["cityscapes"]
    torch.manual_seed(seed)
    network = Segmenter(Tiny())
    network.add_classes(rng.permutation(19).tolist())
    predictor = Predictor(network, Hardware.choose("cpu", "fp32"))
    label_ids = np.array(list(LABEL_IDS.values()), np.uint8)
    for id, (image, _) in zip(images.ids, images, strict=True):
        save(
            tmp_path / f"out/{id}.png",
            label_ids[predictor.predict(torch.from_numpy(image)[None])[0]],
        )
    confusion = predictor.count(images, [predictor.learned])[0][:19]
    assert np.isnan(class_iou(confusion)).any()
    assert ((confusion.sum(1) == 0) & (confusion.sum(0) > 0)).any()
    assert miou(confusion) == pytest.approx(official(tmp_path / "out", truths), abs=1e-6)


@pytest.mark.parametrize("model", ["erfnet", "plugins:Tiny"])
def test_the_official_evaluator_gives_evals_score_for_predicts_files(
    model, data, tmp_path, cli, official
):
    run, masks = tmp_path / "run", tmp_path / "masks"
    cli(*train_cil(data, run), f"model.name={model}", "train.epochs=10")
    cli("predict", run, data / "cityscapes/leftImg8bit/val", "--out", masks, "--format", "labelids")
    ours = json.loads(cli("eval", run, "--format", "json"))[-1]
    assert (ours["after"], ours["on"]) == ("S3", "all")
    assert ours["miou"] > 1
    assert ours["miou"] == pytest.approx(official(masks, data / "cityscapes/gtFine/val"), abs=1e-6)


def test_a_subset_takes_the_argmax_over_its_own_classes(runs, classes):
    from cisseg.results import Results

    results = Results.load(runs / "class_inc-ft/seed0")
    model, subset = load_model(results, device="cpu"), list(classes.subsets["S2"])
    outputs = [model.network.classes.index(index) for index in subset]
    confusion = np.zeros((5, 5))
    for image, labels in classes.val["cityscapes"]:
        logits = model._predictor.logits(torch.from_numpy(image)[None])[0].float()
        for truth, guess in zip(labels.flat, logits[outputs].argmax(0).flatten(), strict=True):
            if truth in subset:
                confusion[subset.index(truth), guess] += 1
    assert results.miou("S2") == pytest.approx(miou(confusion))
    assert results.miou("S2") != pytest.approx(results.group_miou(subset))


def test_the_background_is_never_predicted():
    network = Segmenter(Tiny())
    network.add_classes([BACKGROUND, 5, 2])
    predictor = Predictor(network, Hardware.choose("cpu"))
    logits = torch.tensor([[9.0, 9, 9], [2, 1, 1], [1, 2, 1]]).view(1, 3, 1, 3)
    assert predictor.choose(logits, [predictor.learned])[0].tolist() == [[[5, 2, 2]]]


def test_one_class_is_not_rewarded_for_claiming_every_pixel(classes):
    program = program_for(classes, [], index=2)
    car = classes.classes.index("car")
    program.network.decoders[0][-1].bias.data[program.network.classes.index(car)] = 1000
    task = Task("car", (car,), program.task.train, program.task.train)
    share = np.mean([labels == car for _, labels in task.holdout])
    assert stopping_score(
        Predictor(program.network, program.hardware), task, False
    ) == pytest.approx(100 * share)
