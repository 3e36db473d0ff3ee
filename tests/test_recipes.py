"""Optimizers, recipes of later tasks, windows, the scale of scoring, and early stopping."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, assert_same_weights, loaded, program_for, save, signal_at, trainer
from PIL import Image
from plugins import Tiny
from torchvision.transforms import RandomResizedCrop

from cisseg import Recipe, load_config, load_model, load_results
from cisseg.data import ScenarioPlan
from cisseg.engine import loop
from cisseg.errors import CissegError, Interrupted
from cisseg.evaluation.stopping import classes_to_judge_by
from cisseg.models import normalize
from cisseg.models.scale import TrainedScale
from cisseg.pipeline.sampling import Sampler
from cisseg.strategies import CIL


@pytest.mark.parametrize("nesterov", [True, False])
def test_sgd_with_a_slower_encoder_equals_torchs(classes, nesterov):
    options = {"optimizer": "sgd", "nesterov": nesterov, "weight_decay": 0.1, "precision": "fp32"}
    program = program_for(classes, [], 0, Tiny(dropout=0), encoder_lr_scale=0.1, **options)
    network = copy.deepcopy(program.network).train()
    groups = [{"params": part.parameters()} for part in (network.encoder, network.decoders)]
    reference = torch.optim.SGD(groups, 1, momentum=0.9, weight_decay=0.1, nesterov=nesterov)
    with loaded(program) as training:
        for step in range(3):
            training.load(step)
            for group, scale in zip(reference.param_groups, (0.1, 1), strict=True):
                group["lr"] = scale * 0.02 * (1 - step / program.steps) ** 0.9
            images, labels, *_ = training.batch()
            reference.zero_grad()
            F.cross_entropy(network(images)[0], labels, ignore_index=255).backward()
            reference.step()
            training.update(training.losses)
    torch.testing.assert_close(program.network.state_dict(), network.state_dict())


def test_sgd_resumes_bit_for_bit(classes, tmp_path):
    options = {"optimizer": "sgd", "encoder_lr_scale": 0.1}
    with signal_at(1, 1), pytest.raises(Interrupted):
        trainer(classes, [CIL()], out=tmp_path, **options).fit()
    resumed, whole = (trainer(classes, [CIL()], out=out, **options) for out in (tmp_path, None))
    resumed.fit(), whole.fit()
    assert_same_weights(resumed.network, whole.network)


def test_later_tasks_have_their_own_recipes_and_need_no_holdout(data, tmp_path, cli):
    changes = ["train.later={lr: 1e-3, epochs: 2}", "scenario.tasks.2.train.epochs=0"]
    arguments = ["--config", "class_inc/ft", "--data", data, "--out", tmp_path, *TINY]
    cli("train", *arguments, *changes, "scenario.holdout=0")
    (run,) = load_results(tmp_path)
    first, second, _ = (task["images"] for task in run.scenario["tasks"])
    assert sum(task["images"] for task in run.scenario["tasks"]) == 30
    assert [stage["steps"] for stage in run.stages] == [first // 4, 2 * second // 4, 0]
    assert [stage["lr"] for stage in run.stages] == [0.02, 0.001, 0.001]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.later.lrr=1", "later: lrr: unknown key 'lrr'. Did you mean 'lr'"),
        ("train.later.precision=bf16", "`precision` cannot differ between tasks"),
        ("scenario.tasks.1.train.lr=-1", r"scenario\.tasks\.1\.train: lr: .* greater than 0"),
    ],
)
def test_a_bad_recipe_for_a_later_task_is_refused_at_once(override, message):
    with pytest.raises(CissegError, match=message):
        load_config("class_inc/cil", overrides=[override])


def test_windows_by_area_are_distributed_as_torchvisions(tmp_path):
    scenario = photos(tmp_path, (75, 100), count=2)
    recipe = Recipe(crop=(96, 96), area=(0.5, 2), batch_size=3000)
    images = scenario.tasks[0].train
    draw = Sampler(images, images.take([]), 0, recipe, (0, 0)).draw(0)
    torch.manual_seed(0)
    picture = torch.empty(3, 75, 100)
    boxes = [RandomResizedCrop.get_params(picture, (0.5, 2), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours, theirs = (
        np.quantile(each, [0.1, 0.5, 0.9], 0) for each in (np.array(draw[1:5]).T, boxes)
    )
    assert np.abs(ours - theirs).max() <= 2


def photos(root, size, count=12, **settings):
    """A fine checkerboard with some noise, whose left half is brighter and another class."""
    rng = np.random.default_rng(0)
    ys, xs = np.indices(size)
    labels = (xs < size[1] // 2).astype(np.uint8)
    for split, number in (("train", count), ("val", 2)):
        for index in range(number):
            grey = 150 * ((ys + xs) % 2) + 80 * labels + rng.integers(5, size=size)
            save(root / f"{split}/{index}.png", np.dstack([grey.astype(np.uint8)] * 3))
            save(root / f"{split}_masks/{index}.png", labels)
    splits = {s: {"images": s, "masks": f"{s}_masks"} for s in ("train", "val")}
    dataset = {"name": "folder", "classes": ["right", "left"], "splits": splits}
    return ScenarioPlan(datasets=[dataset], **settings).build(root)


@pytest.mark.parametrize(
    ("size", "seen"),
    [
        ((1024, 2048), (1024, 2048)),  # Cityscapes
        ((720, 1280), (720, 1280)),  # BDD100K
        ((1080, 1920), (1080, 1920)),  # ACDC
        ((3000, 4000), (1536, 2048)),
        ((375, 1242), (512, 1696)),
    ],
)
def test_the_papers_recipe_scores_at_the_nearest_trained_scale(size, seen):
    recipe = Recipe()
    assert TrainedScale(recipe.crop, recipe.scale).size_for(*size) == seen


def test_windows_by_area_are_scored_with_the_crops_short_side():
    recipe = Recipe(crop=(512, 512), area=(0.5, 2))
    assert TrainedScale(recipe.crop, recipe.scored_zoom).size_for(1024, 2048) == (512, 1024)


def test_large_images_are_seen_at_one_scale_and_scored_at_their_own(tmp_path):
    scenario = photos(tmp_path / "data", (80, 160))
    options = {"scale": (1, 1), "precision": "fp32", "epochs": 15}
    with loaded(program_for(scenario, [], 0, **options)) as training:
        halves = training.batch().images[:, 0, :, 1:15]
    # Without antialiasing, every fifth pixel would be a checkerboard again, with a spread of 1.3.
    assert halves.flatten(1).std(1).max() < 0.1

    results = trainer(scenario, out=tmp_path / "run", **options).fit()
    assert results.confusion().sum() == 2 * 80 * 160
    assert results.settings["rescaled"]
    assert results.miou() > 90
    model = load_model(results, device="cpu")
    picture = Image.open(tmp_path / "data/val/0.png")
    small = np.array(picture.resize((32, 16), Image.Resampling.BILINEAR))
    logits = model.network(normalize(torch.from_numpy(small)[None]))[0]
    expected = F.interpolate(logits, (80, 160), mode="bilinear")[0].argmax(0)
    assert (model(picture) == expected.numpy()).mean() > 0.995


@pytest.mark.parametrize(
    ("size", "count", "is_enough"),
    [((16, 32), 20, True), ((16, 32), 18, False), ((8, 16), 20, False)],
    ids=["enough", "few images", "few pixels"],
)
def test_too_small_a_holdout_does_not_choose_the_weights(
    size, count, is_enough, tmp_path, monkeypatch
):
    falling = iter(range(100, 0, -1))
    monkeypatch.setattr(loop, "stopping_score", lambda *_: next(falling))
    scenario = photos(tmp_path, size, count, holdout=0.5)
    options = {"epochs": 5, "holdout_every": 1, "patience": 2, "batch_size": count // 2}
    (stage,) = trainer(scenario, **options).fit().stages
    assert (stage["steps"], stage["kept_step"]) == ((3, 1) if is_enough else (5, 5))


def test_a_class_of_a_few_pixels_has_no_say(classes):
    task = classes.tasks[0]
    task = replace(task, holdout=task.train + task.train + task.train)
    pixels = task.holdout.pixel_counts.sum(0)
    common = [index for index in task.classes if pixels[index] >= 1000]
    rare = next(index for index in range(19) if not pixels[index])
    assert classes_to_judge_by(replace(task, classes=(*common, rare))) == common
