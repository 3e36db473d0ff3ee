"""No method sees what its protocol withholds."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    METHODS,
    assert_same_weights,
    batches,
    context_for,
    loaded,
    program_for,
    save,
    trainer,
)
from PIL import Image

from cisseg import load_config
from cisseg.classes import VOID
from cisseg.data.cache import DecodedSplit
from cisseg.engine.loop import TaskLoop
from cisseg.engine.scoring import Scorer
from cisseg.models import normalize
from cisseg.strategies import CIL, EWC, Replay


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("method", ["ft", "cil"])
def test_batches_hold_only_their_tasks_labels(classes, method, index):
    program = program_for(classes, METHODS[method], index)
    seen = {label for batch in batches(program, 12) for label in batch.labels.unique().tolist()}
    assert VOID in seen
    named = {program.objective.labels.outputs[label] for label in seen - {VOID}}
    assert len(named) > 2
    assert named <= set(classes.tasks[index].classes)


def test_strategies_read_only_their_tasks_labels(classes):
    context = context_for(classes, 1)
    allowed = {*classes.tasks[1].classes, VOID}
    assert all(set(np.unique(labels)) <= allowed for _, labels in context.images)
    assert set(np.flatnonzero(context.images.pixel_counts.sum(0))) <= allowed


@pytest.mark.parametrize("method", METHODS)
def test_training_reads_no_validation_or_holdout_image(classes, method, monkeypatch):
    read, original, scoring = set(), DecodedSplit.read, []

    def spy(split, row):
        if not scoring:
            read.add((split.name, split.ids[row]))
        return original(split, row)

    def unwatched(function):
        def call(*arguments):
            scoring.append(True)
            result = function(*arguments)
            scoring.pop()
            return result

        return call

    monkeypatch.setattr(DecodedSplit, "read", spy)
    for owner, name in (
        (Scorer, "score"),
        (TaskLoop, "_score_holdout"),
    ):
        monkeypatch.setattr(owner, name, unwatched(getattr(owner, name)))
    # Resident, so that no thread reads ahead while the spy looks away.
    trainer(classes, METHODS[method], data_on_device=True).fit()
    assert read == {("cityscapes train", id) for task in classes.tasks for id in task.train.ids}
    assert not {id for _, id in read} & set(classes.holdout["cityscapes"].ids)


def test_other_validation_data_and_withheld_labels_change_no_weight(classes, data, tmp_path):
    shutil.copytree(data / "cityscapes", tmp_path / "cityscapes")
    for path in (tmp_path / "cityscapes/leftImg8bit/val").rglob("*.png"):
        save(path, 255 - np.array(Image.open(path)))
    for id in classes.tasks[2].train.ids + classes.tasks[2].holdout.ids:
        (path,) = (tmp_path / "cityscapes/gtFine").rglob(f"{id}*")
        labels = np.array(Image.open(path))
        save(path, np.where(labels == 7, 23, labels))  # S3 does not label road or sky.
    changed = load_config("class_inc/cil").scenario.build(tmp_path)
    strategies = [CIL(), EWC(), Replay(size=4, selection="balanced")]
    first, second = (
        trainer(s, strategies, holdout_every=1, class_weights=1.02) for s in (classes, changed)
    )
    assert first.fit().stages[-1]["val"] != second.fit().stages[-1]["val"]
    assert_same_weights(first.network, second.network)


def test_joint_training_has_all_labels_the_same_holdout_and_enough_steps(classes):
    joint = classes.joint()
    assert sorted(joint.tasks[0].train.ids) == sorted(
        id for t in classes.tasks for id in t.train.ids
    )
    assert joint.tasks[0].holdout.ids == classes.holdout["cityscapes"].ids
    assert joint.tasks[0].classes == tuple(range(19))
    for epochs in (1, 3):
        apart = sum(program_for(classes, [], index, epochs=epochs).steps for index in range(3))
        assert program_for(joint, [], 0, epochs=epochs).steps >= apart


def test_the_split_does_not_depend_on_the_runs_seed(data, cli):
    def listing(*overrides):
        return json.loads(
            cli(
                "split", "--config", "class_inc/cil", "--data", data, "--format", "json", *overrides
            )
        )

    assert listing() == listing("seed=5") != listing("scenario.split_seed=5")
    assert listing()["S2"]["classes"] == ["truck", "bus", "train", "motorcycle", "bicycle"]


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("crop", [(16, 32), (37, 51)])
def test_augmentation_equals_crop_resize_and_flip(domains, resident, crop):
    program = program_for(domains, [], crop=crop, batch_size=8)
    with loaded(program) as training:
        training.hold_images(resident)
        training.load(3)
        batch, draw, images = training.batch(), training.sampler.draw(3), training.sampler.images
    assert set(draw.flip) == {0, 1}
    for row, (index, top, left, height, width, flip) in enumerate(zip(*draw[:6], strict=True)):
        image, labels = (
            torch.from_numpy(part[top : top + height, left : left + width])
            for part in images[index]
        )
        image = F.interpolate(normalize(image[None]), crop, mode="bilinear")[0]
        ys, xs = (
            (2 * torch.arange(new) + 1) * old // (2 * new)
            for new, old in zip(crop, labels.shape, strict=True)
        )
        labels = labels[ys][:, xs].long()
        torch.testing.assert_close(
            batch.images[row], image.flip(-1) if flip else image, atol=1e-4, rtol=0
        )
        assert torch.equal(batch.labels[row], labels.flip(-1) if flip else labels)


def test_scale_is_relative_to_the_largest_window_and_an_epoch_shows_each_image_once(classes):
    with loaded(program_for(classes, [], 0, batch_size=1)) as training:
        sampler, count = training.sampler, len(classes.tasks[0].train)
    draws = [sampler.draw(step) for step in range(40 * count)]
    heights = [int(draw.height[0]) for draw in draws]
    assert (min(heights), max(heights)) == (16, 32)
    first, second = ([int(d.image[0]) for d in draws[at : at + count]] for at in (0, count))
    assert sorted(first) == sorted(second) == list(range(count))
    assert first != second
