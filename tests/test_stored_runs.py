"""Runs that released versions stored. Never regenerate the fixtures: users have such folders."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image, ImageOps

from cisseg import load_model, load_results

FIXTURES = ROOT / "tests/fixtures"
DATA = FIXTURES / "format1/data"


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / "format2_runs" / name, tmp_path / name)


@pytest.fixture
def train(cli):
    def run(out, strategies, *more, fails=False):
        config = ["--config", FIXTURES / "format1/config.yaml", "--data", DATA, "--out", out]
        settings = [f"strategies={strategies}", "train.patience=null", *more]
        return cli("train", *config, *settings, fails=fails)

    return run


def test_a_finished_run_keeps_its_files_and_scores_the_same_again(stored, train, cli):
    run = stored("finished")
    files = {path: path.read_bytes() for path in run.rglob("*.*")}
    assert train(run, "[cil, ewc]") == cli("eval", run)
    assert {path: path.read_bytes() for path in files} == files
    assert load_results(run)[0].miou() == pytest.approx(1.5901060070671378)
    again = json.loads(cli("eval", run, "--recompute", "--data", DATA, "--format", "json"))
    assert again[-1]["miou"] == pytest.approx(1.5901, abs=0.05)


def test_an_interrupted_run_goes_on_under_the_defaults_that_it_began_with(stored, train):
    run = stored("interrupted")
    for _ in range(2):
        train(run, "[plop]")
    (results,) = load_results(run)
    assert results.settings["strategies"][0]["distil_decoder"] is False
    assert results.miou() == pytest.approx(3.752, abs=0.3)


def test_a_setting_that_was_not_the_old_default_is_not_adopted(stored, train):
    record = stored("stateless") / "run.json"
    record.write_text(record.read_text().replace('"lr_scale": 0.025', '"lr_scale": 0.5'))
    assert "lr_scale: 0.5 → 0.025" in train(record.parent, "[ft]", fails=True)


def test_more_tasks_are_taken_unless_the_state_is_missing(stored, train, tmp_path):
    shutil.copytree(DATA / "cityscapes", tmp_path / "other")
    for split in ("train", "val"):
        for path in (tmp_path / "other/leftImg8bit" / split).rglob("*.png"):
            ImageOps.invert(Image.open(path)).save(path)
    config = load_results(FIXTURES / "format2_runs/finished")[0].record["config"]["scenario"]
    tasks = [{"classes": task["classes"], "dataset": "cityscapes"} for task in config["tasks"]]
    other = {"name": "cityscapes", "title": "other", "root": str(tmp_path / "other")}
    longer = [
        f"scenario.datasets={json.dumps(['cityscapes', other])}",
        f"scenario.tasks={json.dumps([*tasks, {'dataset': 'other'}])}",
    ]
    error = train(stored("finished"), "[cil, ewc]", *longer, fails=True)
    assert "finished by cisseg 0.1, which kept no state for EWC" in error
    train(stored("stateless"), "[ft]", *longer)
    (results,) = load_results(tmp_path / "stateless")
    assert results.tasks == ["S1", "S2", "S3", "other"]
    assert results.miou("cityscapes", after="S3") == pytest.approx(2.6497, abs=0.05)
    assert results.miou("other", after="S1") is not None


def test_an_old_and_a_new_run_of_one_method_show_no_false_difference(stored, train, cli, tmp_path):
    train(tmp_path / "new", "[ft]", "seed=1")
    assert "train." not in cli("eval", stored("stateless"), tmp_path / "new")


def test_stored_weights_are_scored_on_another_configs_data(runs, data, cli, tmp_path):
    """KITTI's masks again, with fewer classes in another order."""
    (tmp_path / "other.yaml").write_text(
        """
        scenario.datasets:
          - kitti
          - name: folder
            title: three
            root: kitti/training
            splits: {val: {images: image_2, masks: semantic, list: val.txt}}
            classes: [unicorn, sky, road]
            ids: {23: sky, 7: road, 26: unicorn, OTHERS}
        """.replace("OTHERS", ", ".join(f"{n}: void" for n in range(34) if n not in (7, 23, 26)))
    )
    root = shutil.copytree(data / "kitti", tmp_path / "data/kitti").parent
    (root / "kitti/training/val.txt").write_text("000010_10\n000011_10\n")
    arguments = ["--on", tmp_path / "other.yaml", "--data", root, "--format", "json"]
    records = json.loads(cli("eval", runs / "class_inc-cil/seed0", *arguments))
    found = {record["on"]: record["miou"] for record in records}

    model, ious = load_model(runs / "class_inc-cil/seed0", device="cpu"), []
    names = ["000010_10.png", "000011_10.png"]
    folder = root / "kitti/training"
    truth = np.concatenate([np.array(Image.open(folder / "semantic" / name)) for name in names])
    masks = np.concatenate([model(folder / "image_2" / name) for name in names])
    is_scored = np.isin(truth, [7, 23])
    for label, name in ((7, "road"), (23, "sky")):
        is_true, is_predicted = (
            truth[is_scored] == label,
            masks[is_scored] == model.classes.index(name),
        )
        ious.append(100 * (is_true & is_predicted).sum() / (is_true | is_predicted).sum())
    assert found["three"] == pytest.approx(np.mean(ious), abs=0.2)
    assert 0 < found["kitti"] < found["three"]
