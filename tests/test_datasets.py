"""Folders as users really have them."""

import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, save, trainer
from PIL import Image

from cisseg import load_config
from cisseg.classes import VOID
from cisseg.data import ACDC, BDD100K, KITTI, Cityscapes, Folder, Images, ScenarioPlan
from cisseg.data.cache import DecodedSplit
from cisseg.errors import CissegError

IDS = np.array([[0, 1, 2, 255]] * 4, np.uint8)
COLORS = np.array([[9, 9, 9], [200, 0, 0], [0, 0, 200]] + [[0, 0, 0]] * 253, np.uint8)


def load(dataset, root, split="train", height=None):
    decoded = DecodedSplit(dataset, root, split, height)
    return Images.of(decoded, range(len(decoded.ids)), tuple(range(len(dataset.class_names()))))


def own(**changes):
    splits = {name: {"images": f"img/{name}", "masks": f"ann/{name}"} for name in ("train", "val")}
    return Folder(**{"classes": ["a", "b", "c"], "splits": splits} | changes)


def write(root, mask=IDS, image=None, id="x", split="train"):
    save(
        root / f"img/{split}/{id}.png", np.full((4, 4, 3), 80, np.uint8) if image is None else image
    )
    save(root / f"ann/{split}/{id}.png", mask)


def with_palette(ids, colors=COLORS):
    picture = Image.fromarray(ids)
    picture.putpalette(colors.flatten().tolist())
    return picture


@pytest.fixture
def copy(data, tmp_path):
    return lambda name: Path(shutil.copytree(data / name, tmp_path / "sets" / name))


def test_label_ids_map_as_in_the_official_scripts(tmp_path):
    from cityscapesscripts.helpers.labels import id2label

    ids = np.arange(34, dtype=np.uint8)[None]
    save(tmp_path / "leftImg8bit/train/ulm/u_leftImg8bit.png", np.zeros((1, 34, 3), np.uint8))
    save(tmp_path / "gtFine/train/ulm/u_gtFine_labelIds.png", ids)
    save(tmp_path / "gtFine/train/ulm/u_gtFine_color.png", COLORS[ids])
    ((_, labels),) = load(Cityscapes(), tmp_path)
    assert labels[0].tolist() == [id2label[id].trainId for id in range(34)]
    names = Cityscapes().class_names()
    assert all(names[l.trainId] == l.name for l in id2label.values() if 0 <= l.trainId < 19)  # noqa: E741


@pytest.mark.parametrize(
    "arrangement",
    ["too high", "too low", "far too low", "zips", "nested", "link", "case", "litter", "read-only"],
)
def test_cityscapes_is_found_however_it_was_unpacked(arrangement, copy, data, tmp_path):
    folder = copy("cityscapes")
    root = {"too high": tmp_path, "too low": folder, "far too low": folder / "gtFine"}.get(
        arrangement, folder.parent
    )
    for part in ("leftImg8bit", "gtFine"):
        if arrangement in ("zips", "nested"):
            os.renames(
                folder / part,
                folder / (f"{part}_trainvaltest" if arrangement == "zips" else "cityscapes") / part,
            )
        if arrangement == "link":
            city = folder / part / "train/generated"
            city.symlink_to(city.rename(tmp_path / part))
            (city / "loop").symlink_to(city)
        if arrangement == "litter":
            for file in list((folder / part / "train").rglob("*.png")):
                file.with_name(f"._{file.name}").write_text("macOS")
            (folder / "__MACOSX" / part / "train").mkdir(parents=True)
    if arrangement == "case":
        folder.rename(folder.with_name("CityScapes"))
    for path in folder.rglob("*") if arrangement == "read-only" else ():
        path.chmod(0o555)
    before = sorted(root.rglob("*")) if arrangement == "read-only" else None
    assert load(Cityscapes(), root).fingerprint == load(Cityscapes(), data).fingerprint
    assert before is None or sorted(root.rglob("*")) == before


def test_a_neighbouring_or_second_copy_is_not_picked_silently(copy, tmp_path):
    folder = copy("cityscapes")
    (folder.parent / "empty").mkdir()
    with pytest.raises(CissegError, match="was not found"):
        load(Cityscapes(), folder.parent / "empty")
    os.renames(folder / "leftImg8bit", folder.parent / "stylized/leftImg8bit")
    for root in (folder, folder.parent):
        with pytest.raises(CissegError, match="was not found"):
            load(Cityscapes(), root)
    shutil.copytree(folder.parent, tmp_path / "other")
    with pytest.raises(CissegError, match="more than one copy"):
        load(Cityscapes(), tmp_path)


@pytest.mark.real_data
def test_the_three_real_bdd100k_layouts_load_the_same_frames(real):
    root = real("bdd100k-layouts") / "bdd100k-layouts"
    for split, count in (("train", 4), ("val", 2)):
        first, *others = (
            load(BDD100K(), root / name, split) for name in ("2018", "2020", "current")
        )
        assert len(first) == count
        for other in others:
            assert other.ids == first.ids
            for (image, labels), (same_image, other_labels) in zip(first, other, strict=True):
                np.testing.assert_array_equal(image, same_image)
                # The releases' files themselves differ along a few outlines.
                assert (labels == other_labels).mean() > 0.98
        for id, (_, labels) in zip(first.ids, others[0], strict=True):
            mask = root / f"2020/bdd100k/labels/sem_seg/masks/{split}/{id}.png"
            np.testing.assert_array_equal(labels, Image.open(mask))
    assert load(BDD100K(), root / "2018", height=72)[0][1].shape == (72, 128)


@pytest.mark.real_data
def test_real_kitti_has_50_validation_frames_with_all_classes(real):
    train, val = (load(KITTI(), real("kitti-small"), split, 72) for split in ("train", "val"))
    assert (len(train), len(val)) == (150, 50)
    assert val.pixel_counts.sum(0).all()
    assert val.ids[9:11] == ["000019", "000050"]


def test_bdd100ks_current_zips_in_folders_of_their_own(copy, data):
    folder = copy("bdd100k")
    os.renames(folder / "seg/images", folder / "bdd100k_images_10k/10k")
    os.renames(folder / "seg/labels", folder / "bdd100k_seg_maps/labels")
    assert load(BDD100K(), folder.parent).fingerprint == load(BDD100K(), data).fingerprint


def test_acdc_loads_one_weather_without_its_reference_frames(data):
    assert load(ACDC(condition="snow"), data).ids == [f"GOPR_frame_{n}" for n in range(5)]


@pytest.mark.parametrize(
    "mask",
    [with_palette(IDS), IDS.astype(np.uint16), np.dstack([IDS] * 3), np.dstack([IDS] * 2)],
    ids=["palette", "16-bit", "grey as RGB", "grey with alpha"],
)
def test_masks_are_read_as_indices(mask, tmp_path):
    write(tmp_path, mask)
    np.testing.assert_array_equal(load(own(), tmp_path)[0][1], IDS)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P"])
def test_images_of_any_mode(mode, tmp_path):
    write(tmp_path, image=Image.new("RGB", (4, 4), (102, 102, 102)).convert(mode))
    np.testing.assert_array_equal(load(own(), tmp_path)[0][0], np.full((4, 4, 3), 102))


def test_images_of_different_odd_sizes_train_and_every_pixel_is_scored(tmp_path):
    from cisseg.models import ERFNet

    rng, sizes = np.random.default_rng(0), [(21, 35), (40, 17), (9, 9), (33, 70)]
    for split in ("train", "val"):
        for n, size in enumerate(sizes):
            write(
                tmp_path,
                rng.integers(3, size=size, dtype=np.uint8),
                rng.integers(255, size=(*size, 3), dtype=np.uint8),
                n,
                split,
            )
    results = trainer(
        ScenarioPlan(datasets=[own()]).build(tmp_path), model=ERFNet(), crop=(19, 27)
    ).fit()
    assert results.confusion().sum() == sum(height * width for height, width in sizes)


def test_a_few_bad_frames_are_left_out_named_and_recorded(copy, tmp_path, caplog):
    folder = copy("bdd100k")
    (folder / "seg/images/train/train0.jpg").unlink()
    (folder / "seg/labels/train/train11_train_id.png").unlink()
    save(folder / "seg/images/train/train5.jpg", np.zeros((64, 32, 3), np.uint8))
    scenario = ScenarioPlan(datasets=["bdd100k"]).build(folder)
    left_out = {"train0": "no image", "train11": "no mask", "train5": "image 32×64, mask 64×32"}
    assert trainer(scenario).fit().record["left_out"] == {"bdd100k train": left_out}
    assert caplog.text.count("train11 (no mask)") == 1
    for id, (image, labels) in zip(
        scenario.tasks[0].train.ids, scenario.tasks[0].train, strict=True
    ):
        np.testing.assert_array_equal(image, Image.open(folder / f"seg/images/train/{id}.jpg"))
        np.testing.assert_array_equal(
            labels, Image.open(folder / f"seg/labels/train/{id}_train_id.png")
        )


def test_many_orphans_are_an_error(copy):
    folder = copy("bdd100k")
    for n in range(6):
        (folder / f"seg/labels/train/train{n}_train_id.png").unlink()
    with pytest.raises(CissegError, match=r"6 of 24 frames are unusable: train0 \(no mask\)"):
        load(BDD100K(), folder)


def test_the_100k_images_are_recognised(copy):
    folder = copy("bdd100k")
    os.renames(folder / "seg/images", folder / "images/100k")
    os.renames(folder / "seg/labels", folder / "labels/sem_seg/masks")
    with pytest.raises(CissegError, match="belong to the '10K Images' download"):
        load(BDD100K(), folder.parent)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (COLORS[IDS], r"x\.png is a colour picture"),
        (IDS // 2 + 3, r"x\.png holds values that belong to no class: 3, 4, 130"),
        (IDS.astype(np.uint16) + 256, "no class: 256, 257, 258, 511"),
        (np.full((4, 4), 255, np.uint8), "has no labels"),
    ],
)
def test_bad_masks(mask, message, tmp_path):
    write(tmp_path, mask)
    with pytest.raises(CissegError, match=message):
        load(own(), tmp_path)


@pytest.mark.parametrize("part", ["leftImg8bit", "gtFine"])
@pytest.mark.parametrize("damage", ["truncated", "empty", "dangling"])
def test_an_unreadable_file_is_named_while_indexing(part, damage, copy):
    folder = copy("cityscapes")
    path = sorted((folder / part / "train").rglob("*.png"))[7]
    path.write_bytes(path.read_bytes()[: 150 if damage == "truncated" else 0])
    if damage == "dangling":
        path.unlink()
        path.symlink_to("gone")
    with pytest.raises(CissegError, match=f"Cannot read .*{path.name}"):
        load(Cityscapes(), folder)


@pytest.mark.parametrize("side", [8100, 60000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    write(tmp_path)
    path = tmp_path / "img/train/x.png"
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(CissegError, match="larger than the limit of 64,000,000 pixels"):
        load(own(), tmp_path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scenario.datasets.0.val_split=test", "test split has no labels"),
        ("scenario.datasets.0.val_split=train", "in both train and train"),
        ("scenario.tasks.0.classes=[road, raod]", "Unknown class 'raod'. Did you mean 'road'?"),
        ("scenario.tasks.0.classes=[road, car]", "'car' is in tasks S1 and S3"),
        ("scenario.tasks.2.classes=", "task S3 must list its `classes`"),
        ("scenario.tasks.0.classes=[road]", "softmax over one class"),
        ("scenario.tasks.1.containing=[road]", "Task S1 has no images"),
    ],
)
def test_bad_scenarios_stop_before_training(override, message, data, tmp_path, cli):
    arguments = ["--config", "class_inc/cil", "--data", data, "--out", tmp_path / "run"]
    assert message in cli("train", *arguments, *TINY, override, fails=True)
    assert not (tmp_path / "run").exists()


def test_no_dataset(tmp_path, cli):
    error = cli("split", "--config", "class_inc/cil", "--data", tmp_path, fails=True)
    for part in (
        str(tmp_path / "cityscapes"),
        "leftImg8bit/",
        "cityscapes-dataset.com",
        "cisseg demo",
    ):
        assert part in error


def test_ids_colours_and_patterns(tmp_path):
    write(tmp_path, np.array([[1, 2, 300, 0]] * 4, np.uint16))
    np.testing.assert_array_equal(
        load(own(ignore=0, ids={1: "a", 2: "b", 300: "c"}), tmp_path)[0][1], IDS
    )
    save(tmp_path / "both/x.jpg", COLORS[IDS])
    save(tmp_path / "both/x_L.png", COLORS[IDS])
    colors = dict(zip(["a", "b", "c", "void"], COLORS.tolist(), strict=False))
    splits = {"train": {"images": "both", "masks": "both/*_L.png"}}
    np.testing.assert_array_equal(load(own(colors=colors, splits=splits), tmp_path)[0][1], IDS)
    with pytest.raises(CissegError, match=r"no class: \(0, 0, 200\)"):
        load(own(colors={k: v for k, v in colors.items() if k != "c"}, splits=splits), tmp_path)
    with pytest.raises(ValueError, match="also the index of 'a'"):
        own(ignore=0)


def test_the_example_dataset_trains(tmp_path, cli):
    name = "camvid"
    rng, config = np.random.default_rng(0), load_config("class_inc/cil", f"datasets/{name}")
    dataset, count = config.scenario.datasets[0], len(config.scenario.classes)
    root = tmp_path / "data" / dataset.root
    for split, where in dataset.splits.items():
        ids = [f"{split}{n}" for n in range(12)]
        for id in ids:
            mask = rng.integers(count, size=(16, 24), dtype=np.uint8)
            mask[0] = dataset.ignore
            save(
                root / where.images / f"{id}.jpg",
                rng.integers(255, size=(16, 24, 3), dtype=np.uint8),
            )
            save(root / where.masks / f"{id}.png", mask)
    assert (config.scenario.build(tmp_path / "data").val[name][0][1][0] == VOID).all()
    configs = ["--config", "class_inc/cil", "--config", f"datasets/{name}"]
    assert name in cli(
        "train", *configs, "--data", tmp_path / "data", "--out", tmp_path / "run", *TINY
    )


@pytest.mark.parametrize(
    "tasks", [None, [{"classes": ["a", "b"]}, {"classes": ["c"]}]], ids=["domains", "mixed"]
)
def test_own_datasets_as_domains(tasks, tmp_path):
    rng = np.random.default_rng(0)
    for domain in ("day", "night"):
        for split in ("train", "val"):
            for n in range(3):
                image = rng.integers(256, size=(4, 4, 3), dtype=np.uint8)
                write(tmp_path / domain, image=image, id=n, split=split)
    plan = ScenarioPlan(
        datasets=[own(root=name, title=name) for name in ("day", "night")], tasks=tasks
    )
    assert trainer(plan.build(tmp_path)).fit().columns == ["day", "night", "all"]
