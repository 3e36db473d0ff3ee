"""A finished run takes more tasks, and ends as the longer run would have."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import METHODS, TINY, assert_same_weights, matrices, save, signal_at, trainer
from PIL import Image

from cisseg import load_model, load_results
from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.errors import CissegError, Interrupted
from cisseg.strategies import CIL, EWC, Strategy


def first(scenario, count):
    return replace(scenario, tasks=scenario.tasks[:count])


def assert_same_run(found, expected):
    found, expected = (load_results(folder)[0] for folder in (found, expected))
    assert found.settings == expected.settings
    assert found.tasks == expected.tasks
    assert_same_weights(*(load_model(run, device="cpu").network for run in (found, expected)))
    for split in ("val", "holdout"):
        for task in found.tasks:
            for column in found.columns:
                assert found.miou(column, task, split) == expected.miou(column, task, split)


@pytest.mark.parametrize("method", METHODS)
def test_task_by_task_gives_the_bits_of_the_longer_run(classes, method, tmp_path):
    whole = trainer(classes, METHODS[method], class_weights=1.1)
    expected = whole.fit()
    for count in (1, 2, 3):
        grown = trainer(first(classes, count), METHODS[method], out=tmp_path, class_weights=1.1)
        found = grown.fit()
    assert matrices(found) == matrices(expected)
    assert_same_weights(grown.network, whole.network)
    assert_same_weights(grown.strategies[-1].state, whole.strategies[-1].state)


@pytest.fixture
def two_datasets(data, tmp_path, cli):
    """Trains on Cityscapes, and with `both` then on a dataset with its own class list."""
    root = tmp_path / "data"
    shutil.copytree(data / "cityscapes", root / "cityscapes")
    for split in ("train", "val"):
        for path in (data / "bdd100k/seg/images" / split).iterdir():
            ids = np.array(
                Image.open(data / f"bdd100k/seg/labels/{split}/{path.stem}_train_id.png")
            )
            save(root / f"mine/{split}/{path.stem}.png", Image.open(path))
            mask = np.select([ids == 8, ids == 10, ids == 0], [0, 1, 2], 255).astype(np.uint8)
            save(root / f"mine/{split}_masks/{path.stem}.png", mask)
    mine = {
        "name": "folder",
        "title": "mine",
        "root": "mine",
        "classes": ["hedge", "sky", "road"],
        "splits": {s: {"images": s, "masks": f"{s}_masks"} for s in ("train", "val")},
    }

    def train(out, both, strategies, fails=False):
        datasets = f"scenario.datasets={json.dumps(['cityscapes', mine][: 1 + both])}"
        arguments = ["--config", "domain_inc/lwf", "--data", root, "--out", tmp_path / out, *TINY]
        options = [datasets, f"strategies={strategies}", "train.class_weights=1.1"]
        return cli("train", *arguments, *options, fails=fails)

    return train


@pytest.mark.parametrize("strategies", ["[cil, ewc]", "[{name: mosaic, size: 0}]"])
def test_a_dataset_with_its_own_classes_needs_no_earlier_images(two_datasets, strategies, tmp_path):
    expected = two_datasets("whole", True, strategies)
    two_datasets("grown", False, strategies)
    shutil.copytree(tmp_path / "grown", tmp_path / "kept")
    assert two_datasets("kept", True, strategies) == expected
    assert_same_run(tmp_path / "kept", tmp_path / "whole")

    shutil.rmtree(tmp_path / "data/cityscapes/leftImg8bit/train")
    assert two_datasets("grown", True, strategies) == expected
    grown, whole = (load_model(tmp_path / run, device="cpu") for run in ("grown", "whole"))
    assert_same_weights(grown.network, whole.network)
    assert grown.classes == [*CITYSCAPES_CLASSES, "hedge"]
    truth = load_results(tmp_path / "grown")[0].confusion("mine").sum(1)
    assert {grown.classes[index] for index in truth.nonzero()[0]} == {"hedge", "sky", "road"}


def test_replay_says_that_it_needs_the_images_and_loses_nothing(two_datasets, tmp_path):
    before = two_datasets("run", False, "[replay]")
    (tmp_path / "data/cityscapes/leftImg8bit/train").rename(tmp_path / "away")
    assert "whose training files are gone" in two_datasets("run", True, "[replay]", fails=True)
    (tmp_path / "away").rename(tmp_path / "data/cityscapes/leftImg8bit/train")
    assert two_datasets("run", False, "[replay]") == before
    assert two_datasets("run", True, "[replay]") == two_datasets("whole", True, "[replay]")


def test_a_sweep_takes_more_tasks_without_the_earlier_images(data, tmp_path, cli):
    root = tmp_path / "data"
    for name in ("cityscapes", "kitti"):
        shutil.copytree(data / name, root / name)

    def sweep(out, datasets):
        arguments = ["--config", "sweeps/table3", "--data", root, "--out", tmp_path / out, *TINY]
        return cli("sweep", *arguments, "methods=[domain_inc/lwf]", f"scenario.datasets={datasets}")

    expected = sweep("whole", "[cityscapes, kitti]")
    sweep("grown", "[cityscapes]")
    shutil.rmtree(root / "cityscapes/leftImg8bit/train")
    assert sweep("grown", "[cityscapes, kitti]") == expected


def test_only_tasks_that_have_not_begun_may_change(classes, tmp_path):
    def with_recipe(index):
        tasks = list(classes.tasks)
        tasks[index] = replace(tasks[index], recipe={"lr": 0.001})
        return replace(classes, tasks=tuple(tasks))

    with signal_at(1, 1), pytest.raises(Interrupted):
        trainer(classes, [CIL()], out=tmp_path).fit()
    swapped = replace(classes, tasks=tuple(classes.tasks[i] for i in (0, 2, 1)))
    for other in (with_recipe(1), swapped, first(classes, 1)):
        with pytest.raises(CissegError, match="holds a run with other settings"):
            trainer(other, [CIL()], out=tmp_path).fit()
    changed = trainer(with_recipe(2), [CIL()], out=tmp_path).fit()
    assert matrices(changed) == matrices(trainer(with_recipe(2), [CIL()]).fit())


class SkipsTheLast(Strategy):
    def end_task(self, task):
        if not task.is_last:
            self.state["seen"] = torch.tensor(task.index)


def test_a_run_whose_strategy_kept_nothing_says_so(classes, tmp_path):
    trainer(first(classes, 2), [SkipsTheLast()], out=tmp_path / "told").fit()
    with pytest.raises(CissegError, match=r"SkipsTheLast read task\.is_last"):
        trainer(classes, [SkipsTheLast()], out=tmp_path / "told").fit()
    trainer(first(classes, 2), [EWC()], out=tmp_path / "lost").fit()
    (tmp_path / "lost/state.pt").unlink()
    with pytest.raises(CissegError, match=r"has lost its state\.pt"):
        trainer(classes, [EWC()], out=tmp_path / "lost").fit()


def test_a_new_name_renames_a_finished_run_and_trains_nothing(classes, tmp_path):
    before = trainer(classes, [CIL()], out=tmp_path).fit()
    weights = (tmp_path / "weights/task3.pt").stat().st_mtime_ns
    assert trainer(classes, [CIL()], out=tmp_path, name="Ours").fit().method == "Ours"
    (renamed,) = load_results(tmp_path)
    assert (renamed.method, renamed.miou()) == ("Ours", before.miou())
    assert (tmp_path / "weights/task3.pt").stat().st_mtime_ns == weights
