"""Pascal VOC's and ADE20K's folders, and their protocols against published image lists."""

import json
import os
import shutil

import numpy as np
import pytest
from frames import labels, picture
from helpers import ROOT, save
from PIL import Image

from cisseg import load_config
from cisseg.data import ADE20K, VOC, ScenarioPlan, split_frames
from cisseg.errors import CissegError

OWN, FROM_SBD, VAL = ["2007_1", "2007_2"], ["2008_1", "2008_2"], ["2007_3"]
STEPS = {
    "voc_10-1": [6139, 528, 1177, 444, 482, 3898, 487, 299, 491, 500, 548],
    "ade20k_100-50": [20192, 9390],
    "ade20k_100-10": [20192, 1710, 2294, 2747, 4279, 2844],
    "ade20k_100-5": [20192, 1142, 600, 1234, 1204, 1151, 1874, 1807, 2943, 1238, 1898],
}


def protocol(name):
    return load_config("class_inc/mib", f"protocols/{name}").scenario


def write_list(path, ids, line="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(line.format(id) + "\n" for id in ids))


@pytest.fixture
def voc(tmp_path):
    home = tmp_path / "VOCdevkit/VOC2012"
    for id in [*OWN, *FROM_SBD, *VAL, "unlabelled"]:
        save(home / f"JPEGImages/{id}.jpg", picture(id))
    for id in OWN + VAL:
        save(home / f"SegmentationClass/{id}.png", labels(id, count=21))
    for id in OWN + FROM_SBD + VAL:
        save(home / f"SegmentationClassAug/{id}.png", labels(f"SBD {id}", count=21))
    write_list(home / "ImageSets/Segmentation/train.txt", OWN)
    write_list(home / "ImageSets/Segmentation/val.txt", VAL)
    return home


def trained_on(root, dataset="voc"):
    return ScenarioPlan(datasets=[dataset], holdout=0).build(root).tasks[0].train.ids


def test_without_a_list_voc_trains_on_every_augmented_mask_that_is_not_scored(voc, tmp_path):
    scenario = ScenarioPlan(datasets=["voc"], holdout=0).build(tmp_path)
    np.testing.assert_array_equal(scenario.tasks[0].train[0][1], labels("SBD 2007_1", count=21))
    np.testing.assert_array_equal(scenario.val["voc"][0][1], labels("2007_3", count=21))
    assert scenario.left_out == {}
    for root in (tmp_path, voc.parent, voc):
        assert trained_on(root) == OWN + FROM_SBD


@pytest.mark.parametrize("line", ["{}", "/JPEGImages/{0}.jpg /SegmentationClassAug/{0}.png"])
@pytest.mark.parametrize(
    "name", ["ImageSets/Segmentation/trainaug.txt", "splits/train_aug.txt", "list/train_aug.txt"]
)
def test_vocs_lists_wherever_users_keep_them(name, line, voc, tmp_path):
    shutil.rmtree(voc / "ImageSets")
    write_list(voc / name, FROM_SBD, line)
    write_list((voc / name).with_name("val.txt"), VAL, line)
    assert trained_on(tmp_path) == FROM_SBD


def test_voc_does_not_settle_for_fewer_masks_or_another_dataset(voc, tmp_path):
    shutil.rmtree(voc / "SegmentationClassAug")
    with pytest.raises(CissegError, match="lacks SegmentationClassAug"):
        trained_on(tmp_path)
    assert trained_on(tmp_path, VOC(train_split="train")) == OWN
    os.renames(voc, tmp_path / "clothes")
    with pytest.raises(CissegError, match="voc was not found"):
        trained_on(tmp_path, VOC(train_split="train"))
    assert trained_on(tmp_path, VOC(root="clothes", classes=[*map(str, range(21))])) == OWN


def test_ade20k(tmp_path):
    with pytest.raises(CissegError, match="ADE20K was not found"):
        trained_on(tmp_path, "ade20k")
    for split, id in (("training", "ADE_train_1"), ("validation", "ADE_val_1")):
        save(tmp_path / f"ADEChallengeData2016/images/{split}/{id}.jpg", picture(id, (1, 4)))
        mask = np.array([[0, 1, 100, 150]], np.uint8)
        save(tmp_path / f"ADEChallengeData2016/annotations/{split}/{id}.png", mask)
    first, second = protocol("ade20k_100-50_overlapped").build(tmp_path).tasks
    assert first.train[0][1].tolist() == [[0, 1, 100, 0]]
    assert second.train[0][1].tolist() == [[0, 0, 0, 150]]


@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(ROOT.glob("configs/protocols/*_*-*_*.yaml"))]
)
def test_a_protocol_takes_the_classes_in_order_and_in_the_steps_of_its_name(name):
    plan, (first, step) = protocol(name), map(int, name.split("_")[1].split("-"))
    assert [name for task in plan.tasks for name in task.classes] == list(plan.classes[1:])
    assert [len(task.classes) for task in plan.tasks] == [first] + [step] * (len(plan.tasks) - 1)
    assert (plan.split, plan.background) == (name.split("_")[2], plan.classes[0])


@pytest.fixture(scope="module")
def facts(real):
    return real("voc-ade-facts") / "voc-ade-facts"


def classes_by_image(path):
    rows = [line.split() for line in path.read_text().splitlines()]
    return {id: [int(index) for index in classes] for id, *classes in rows}


@pytest.mark.real_data
@pytest.mark.slow
def test_voc_steps_from_masks_are_mibs(facts, tmp_path):
    """Each mask has a pixel of background, of void and of each class that the real one shows."""
    home = tmp_path / "VOC2012"
    for split in ("train", "val"):
        images = classes_by_image(facts / f"voc-{split}-classes.txt")
        for id, classes in images.items():
            mask = np.array([[0, 255, *classes]], np.uint8)
            save(home / f"SegmentationClassAug/{id}.png", mask)
            save(home / f"JPEGImages/{id}.bmp", picture(id, mask.shape))
    write_list(home / "splits/val.txt", images)
    for name, steps in json.loads((facts / "voc-steps.json").read_text()).items():
        scenario = protocol(f"voc_{name}").build(tmp_path, cache=False)
        assert [task.train.ids for task in scenario.tasks] == [sorted(ids) for ids in steps]
    scored = [len(scenario.scored("val", range(last + 1))["voc"]) for last in range(15, 21)]
    assert scored == [1240, 1277, 1329, 1353, 1421, 1449]


@pytest.mark.real_data
@pytest.mark.parametrize("name", STEPS)
def test_the_other_steps_have_the_published_sizes(name, facts):
    plan = protocol(f"{name}_overlapped")
    images = classes_by_image(facts / f"{name[:3]}-train-classes.txt")
    counts = np.array([np.bincount([0, *c], minlength=len(plan.classes)) for c in images.values()])
    shares = split_frames(list(images), counts, plan.classes, plan.tasks, plan.split)
    assert [len(rows) for rows in shares] == STEPS[name]


@pytest.mark.real_data
def test_ade20ks_names_are_the_official_ones(facts):
    _, *rows = (facts / "ade-objectInfo150.txt").read_text().splitlines()
    names = [row.split("\t")[4].split(",")[0].strip() for row in rows]
    assert list(ADE20K().class_names()) == ["background", *names]


@pytest.mark.real_data
def test_ccp_in_vocs_layout(real):
    root = real("ccp-small")
    scenario = protocol("ccp_15-1_overlapped").build(root, cache=False)
    assert list(scenario.classes) == (root / "ccp/classes.txt").read_text().split()
    masks = root / "ccp/SegmentationClass"
    ids = (root / "ccp/ImageSets/Segmentation/train.txt").read_text().split()
    with_bag = [id for id in ids if 20 in np.array(Image.open(masks / f"{id}.png"))]
    last = scenario.tasks[-1]
    assert sorted(last.train.ids + last.holdout.ids) == with_bag
    assert len(scenario.val["ccp"]) == 200
