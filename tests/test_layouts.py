"""Ordinary ways to arrange a dataset, copies of validation images, and the cache's upkeep."""

import json
import shutil

import numpy as np
import pytest
from frames import TRAIN, assert_as_written, build, dataset, labels, picture, write
from helpers import save
from PIL import Image

from cisseg.data import ScenarioPlan
from cisseg.errors import CissegError


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data")


def splits(**where):
    return {
        split: {key: value.format(split) for key, value in where.items()}
        for split in ("train", "val")
    }


@pytest.mark.parametrize(
    ("name", "images", "masks"),
    [
        ("{}.bmp", "ann/{}/*.bmp", "ann/{}/*.png"),
        ("{}.bmp", "ann/{}", "ann/{}/*.png"),
        ("{}.bmp", "ann/{}/*.bmp", "ann/{}"),
        ("{}_rgb.png", "ann/{}/*_rgb.png", "ann/{}/*.png"),
        ("photos/{}.png", "ann/{}/photos", "ann/{}"),
    ],
)
def test_images_beside_their_masks(name, images, masks, root):
    for path in root.glob("img/*/*"):
        save(root / "ann" / path.parent.name / name.format(path.stem), Image.open(path))
    assert_as_written(build(root, splits=splits(images=images, masks=masks)))


def test_in_one_folder_jpegs_are_the_images_and_other_files_need_patterns(root):
    where = splits(images="ann/{}", masks="ann/{}")
    with pytest.raises(CissegError, match="could be an image or a mask"):
        build(root, splits=where)
    for path in root.glob("img/*/*"):
        save(root / "ann" / path.parent.name / f"{path.stem}.jpg", Image.open(path))
    image, found = build(root, splits=where).val["folder"][0]
    np.testing.assert_array_equal(image, Image.open(root / "ann/val/val0.jpg"))
    np.testing.assert_array_equal(found, labels("val0"))


def write_lists(root, line):
    for split, ids in (("train", TRAIN[:4]), ("val", ["val1"])):
        text = "".join(line.format(split=split, id=id) + "\r\n" for id in ids)
        (root / f"{split}.txt").write_text(text, encoding="utf-8-sig")


@pytest.mark.parametrize(
    "line",
    [
        "/img/{split}/{id}.png /ann/{split}/{id}.png",
        "img/{split}/{id}.png\tann/{split}/{id}.png",
        '"C:\\my data\\img\\{split}\\{id}.png","C:\\my data\\ann\\{split}\\{id}.png"',
        "my data/{id}.png; my data/{id}.png",
        "img/{split}/{id} ann/{split}/{id}",
        "{id}.png,{id}.png,checked twice\n,,",
        "{id}.png",
        '"{id}",',
    ],
)
def test_lists_of_paths(line, root):
    write_lists(root, line)
    where = splits(images="img/{}", masks="ann/{}", list="{}.txt")
    assert_as_written(build(root, splits=where), TRAIN[:4], ["val1"])
    plan = ScenarioPlan(datasets=[dataset()], tasks=[{"images": "train.txt"}], holdout=0)
    assert plan.build(root).tasks[0].train.ids == TRAIN[:4]


def test_a_listed_pair_holds_even_against_the_names(root):
    (root / "train.txt").write_text("img/train/train0.png ann/train/train1.png")
    (root / "val.txt").write_text("img/val/val0.png ann/val/val0.png")
    own = dataset(splits=splits(images=".", masks=".", list="{}.txt"))
    ((image, found),) = ScenarioPlan(datasets=[own], holdout=0).build(root).tasks[0].train
    np.testing.assert_array_equal(image, picture("train0"))
    np.testing.assert_array_equal(found, labels("train1"))


def test_several_ids_on_a_line_are_not_cut_to_the_first(root):
    write_lists(root, "{id} train5")
    with pytest.raises(CissegError, match="unusable: val1 train5"):
        build(root, splits=splits(images="img/{}", masks="ann/{}", list="{}.txt"))


def test_several_colours_for_a_class(root):
    table = np.array([[0, 0, 0], [0, 128, 0], [0, 0, 255], [9, 9, 9]], np.uint8)
    for path in root.glob("ann/*/*"):
        ids = labels(path.stem)
        ids[::2][ids[::2] == 0] = 3
        save(path, table[ids])
    colors = {"ground": [[0, 0, 0], [9, 9, 9]], "plant": [0, 128, 0], "sky": [[0, 0, 255]]}
    assert_as_written(build(root, colors=colors))
    with pytest.raises(ValueError, match=r"same colour, \[9, 9, 9\]"):
        build(root, colors=colors | {"sky": [9, 9, 9]})


@pytest.mark.parametrize("keep_pixels", [False, True])
@pytest.mark.parametrize("name", ["copy.png", "copy.bmp", "copy.webp", "copy.tif"])
def test_a_copy_of_a_validation_image_is_left_out(name, keep_pixels, root, caplog):
    clean = build(root).describe()
    save(root / "img/train" / name, picture("val1"), lossless=True, compress_level=1)
    save(root / "ann/train/copy.png", labels("labelled anew"))
    scenario = build(root, keep_pixels)
    assert scenario.describe() == clean
    assert_as_written(scenario)
    assert scenario.left_out == {"folder train": {"copy": "the same image as val1 in folder val"}}
    assert "copy (the same image as val1" in caplog.text


@pytest.mark.parametrize("keep_pixels", [False, True])
def test_an_image_that_differs_in_one_pixel_is_no_copy(keep_pixels, root):
    similar = picture("val0")
    similar[-1, -1, 0] ^= 1
    save(root / "img/train/train0.png", similar)
    assert build(root, keep_pixels).left_out == {}


def test_copies_are_found_across_datasets_and_split_names_them(tmp_path, cli):
    write(tmp_path / "a", train=[*TRAIN, "b0"])
    write(tmp_path / "b", train=["val0", "x", "y", "z"], val=["b0"])
    datasets = [dataset(root=name, title=name) for name in "ab"]
    (tmp_path / "c.yaml").write_text(json.dumps({"scenario": {"datasets": datasets, "height": 8}}))
    arguments = ["split", "--config", tmp_path / "c.yaml", "--data", tmp_path]
    listing = json.loads(cli(*arguments, "--format", "json"))
    assert [listing[name]["images"] for name in "ab"] == [TRAIN, ["x", "y", "z"]]
    assert "val0 (the same image as val0 in a val)" in cli(*arguments)


def test_many_copies_are_an_error_and_a_list_may_name_one(root):
    write(root, train=["val0"], val=[])
    (root / "ids.txt").write_text("val0\ntrain0\n")
    plan = ScenarioPlan(datasets=[dataset()], tasks=[{"images": "ids.txt"}], holdout=0)
    assert plan.build(root).tasks[0].train.ids == ["train0"]
    write(root, train=[], val=TRAIN[:4])
    with pytest.raises(CissegError, match="5 of 7 frames are validation images"):
        build(root)


def test_a_class_name_can_be_added_to_cached_data(root):
    ids = {0: "ground", 1: "plant", 2: "sky"}
    before = build(root, ids=ids).class_distribution()["folder"]
    after = build(root, ids=ids, classes=[*ids.values(), "water"])
    assert after.class_distribution()["folder"] == [*before, 0]


@pytest.mark.parametrize("damage", ["a pixel", "a count", "other JSON", "no index"])
def test_damage_to_the_cache_changes_nothing_and_is_repaired(damage, root, cache):
    intact = build(root)
    files = {path: path.read_bytes() for path in cache.rglob("*.*")}
    for path, content in files.items():
        if (damage, path.suffix) == ("a pixel", ".rgbl"):
            path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        elif (damage, path.suffix) == ("a count", ".json"):
            path.write_bytes(content.replace(b"384, [1", b"384, [2"))
        elif (damage, path.suffix) == ("other JSON", ".json"):
            path.write_text("[1]")
        elif (damage, path.suffix) == ("no index", ".json"):
            path.unlink()
    assert {path: path.read_bytes() for path in cache.rglob("*.*")} != files
    scenario = build(root)
    assert_as_written(scenario)
    assert scenario.class_distribution() == intact.class_distribution()
    build(root)
    assert {path: path.read_bytes() for path in cache.rglob("*.*")} == files


def test_the_cache_tells_folders_with_the_same_file_names_apart(root):
    build(root)
    shutil.copytree(root / "ann", root / "other")
    save(root / "other/val/val0.png", labels("other"))
    scenario = build(root, splits=splits(images="img/{}", masks="other/{}"))
    np.testing.assert_array_equal(scenario.val["folder"][0][1], labels("other"))
