"""Class lists, the background, domains, sizes, and scenarios whose earlier files are gone."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from frames import CLASSES, TRAIN, dataset, labels, picture, write
from helpers import save
from PIL import Image
from torchvision.transforms import CenterCrop, InterpolationMode, Resize

from cisseg.classes import VOID
from cisseg.data import ScenarioPlan
from cisseg.errors import CissegError

DAYS = [f"{time}{n}" for time in ("day", "dusk") for n in range(10)]
BY_TIME = [{"name": time, "prefixes": [time]} for time in ("day", "dusk")]
BY_CLASS = {"background": "ground", "tasks": [{"classes": ["plant"]}, {"classes": ["sky"]}]}


def plan(**settings):
    return ScenarioPlan(**{"datasets": [dataset()]} | settings)


@pytest.fixture
def two(tmp_path):
    """Two datasets; the second has a class of its own and another order."""
    write(tmp_path / "a")
    write(tmp_path / "b", train=DAYS, val=["b0"])
    return [
        dataset(root="a", title="a"),
        dataset(root="b", title="b", classes=["sky", "sea", "ground"]),
    ]


def test_without_a_holdout_one_image_is_a_task(tmp_path):
    write(tmp_path, train=["only"])
    scenario = plan(holdout=0, tasks=[{"train": {"lr": 1}}]).build(tmp_path)
    (task,) = scenario.tasks
    assert (task.train.ids, len(task.holdout), scenario.holdout) == (["only"], 0, {})
    assert task.recipe == {"lr": 1}
    assert scenario.describe() == plan(holdout=0).build(tmp_path).describe()
    assert not scenario.joint().tasks[0].holdout
    with pytest.raises(CissegError, match=r"scenario\.holdout=0"):
        plan().build(tmp_path)


def test_classes_are_matched_by_name_and_appending_changes_nothing_before(two, tmp_path):
    first, both = (plan(datasets=two[:count]).build(tmp_path) for count in (1, 2))
    assert both.classes == (*CLASSES, "sea")
    assert both.domain_classes == {"a": (0, 1, 2), "b": (0, 2, 3)}
    assert [task.classes for task in both.tasks] == [(0, 1, 2), (0, 2, 3)]
    np.testing.assert_array_equal(both.val["b"][0][1], np.array([2, 3, 0])[labels("b0")])
    assert both.describe()["tasks"][:1] == first.describe()["tasks"]
    assert both.describe()["domains"][0] == first.describe()["domains"][0] | {"classes": [0, 1, 2]}
    joint = both.joint().tasks[0].train
    assert [joint.label_table(i)[:4].tolist() for i in (0, -1)] == [
        [0, 1, 2, VOID],
        [0, VOID, 2, 3],
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": [{"classes": ["sea", "sky"]}, {}]}, "'sea', which a lacks"),
        ({"background": "sea"}, "a has no class 'sea'"),
        ({"background": "grund"}, "Did you mean 'ground'"),
        ({"background": "sky", "tasks": [{"classes": ["sky"]}, {}]}, "the background"),
        ({"background": "sky", "tasks": [{"containing": ["sky"]}, {}]}, "the background"),
        ({"height": 8, "score_size": 8}, "set one to null"),
        ({"datasets": [dataset(classes=["Traffic_Light", "x"]), "kitti"]}, "differ only in case"),
    ],
)
def test_bad_plans(settings, message, two):
    with pytest.raises(ValueError, match=message):
        plan(**{"datasets": two} | settings)


def test_nothing_tells_a_hidden_class_from_the_background(tmp_path):
    def first_task(folder, stored):
        write(folder, mask=lambda id: np.array(stored, np.uint8)[labels(id, count=4)])
        write(folder, train=["later"], val=[], mask=lambda id: np.full((16, 24), 2, np.uint8))
        scenario = plan(split="overlapped", holdout=0, **BY_CLASS).build(folder)
        assert (scenario.background, scenario.subsets) == (0, {"S1": (1,), "S2": (2,)})
        return scenario.tasks[0].train

    hidden = first_task(tmp_path / "hidden", [0, 1, 2, VOID])
    absent = first_task(tmp_path / "absent", [0, 1, 0, VOID])
    assert hidden.ids == absent.ids == TRAIN
    for index, id in enumerate(TRAIN):
        expected = np.array([0, 1, 0, VOID])[labels(id, count=4)]
        for images in (hidden, absent):
            np.testing.assert_array_equal(images[index][1], expected)
            assert images.pixel_counts[index].tolist() == [(expected == c).sum() for c in range(3)]
    np.testing.assert_array_equal(hidden.class_shares, absent.class_shares)


def test_only_images_with_a_seen_class_are_scored_if_the_protocol_says_so(tmp_path):
    write(tmp_path, val=[])
    write(tmp_path, [], ["0", "1", "2"], mask=lambda id: labels(id, count=2) * int(id))
    seen = plan(score_images="seen", **BY_CLASS).build(tmp_path)
    assert seen.scored("val", [0, 1])["folder"].ids == ["1"]
    assert seen.scored("val", [0, 1, 2])["folder"].ids == ["1", "2"]
    assert len(plan(**BY_CLASS).build(tmp_path).scored("val", [0, 1])["folder"]) == 3


@pytest.mark.parametrize("size", [(15, 22), (37, 21), (9, 12), (16, 19)])
def test_the_scoring_size_is_torchvisions(size, tmp_path):
    scenario = plan(score_size=16).build(write(tmp_path, size=size))
    assert scenario.tasks[0].train[0][0].shape == (*size, 3)
    for images in (scenario.val["folder"], scenario.holdout["folder"]):
        sources = picture(images.ids[0], size), labels(images.ids[0], size)
        methods = InterpolationMode.BILINEAR, InterpolationMode.NEAREST
        for found, source, method in zip(images[0], sources, methods, strict=True):
            expected = CenterCrop(16)(Resize(16, method)(Image.fromarray(source)))
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("room", [True, False])
def test_large_images_are_shrunk_with_antialiasing(room, tmp_path, cache, monkeypatch):
    write(tmp_path, size=(16, 24))
    write(tmp_path, ["large"], [], size=(64, 128))
    images = plan(holdout=0).build(tmp_path).tasks[0].train
    if not room:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert images.shrunk((32, 32), 2) is images
    assert len(list(cache.rglob("*.rgbl"))) == 2
    shrunk = (images + images.take([0])).shrunk((8, 8), 2)
    assert len(list(cache.rglob("*.rgbl"))) == 2 + room
    assert shrunk.ids == ["large", *TRAIN, "large"]
    assert shrunk.sizes.tolist() == [[16, 32], *[[16, 24]] * 6, [16, 32]]
    assert shrunk.shrunk((8, 8), 2) is shrunk
    large = torch.from_numpy(picture("large", (64, 128))).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(large, (16, 32), mode="bilinear", antialias=True)
    np.testing.assert_allclose(shrunk[7][0], expected[0].permute(1, 2, 0), atol=1.1)
    np.testing.assert_array_equal(shrunk[7][1], labels("large", (64, 128))[2::4, 2::4])
    np.testing.assert_array_equal(shrunk.pixel_counts[:7], images.pixel_counts)


def test_domains_cut_by_prefixes_score_their_own_images(tmp_path):
    write(tmp_path, DAYS, ["day_a", "day_b", "night_a"])
    with pytest.raises(CissegError, match=r"Task dusk .* no images to score"):
        plan(tasks=BY_TIME).build(tmp_path)
    write(tmp_path, [], ["dusk_a"])
    twins = [dataset(title=time) for time in ("day", "dusk")]
    for settings in ({}, {"datasets": twins}):
        scenario = plan(tasks=BY_TIME, **settings).build(tmp_path)
        scored = {name: images.ids for name, images in scenario.val.items()}
        assert scored == {"day": ["day_a", "day_b"], "dusk": ["dusk_a"]}
        assert [task["domain"] for task in scenario.describe()["tasks"]] == ["day", "dusk"]
        assert [scenario.holdout[task.name].ids for task in scenario.tasks] == [
            task.holdout.ids for task in scenario.tasks
        ]
    rest = plan(tasks=[BY_TIME[0], {}]).build(tmp_path)
    assert rest.val["folder"].ids == ["dusk_a", "night_a"]
    by_class = [BY_TIME[0] | {"classes": CLASSES[:2]}, BY_TIME[1] | {"classes": ["sky"]}]
    assert len(plan(tasks=by_class).build(tmp_path).val["folder"]) == 4


def test_validation_needs_no_training_split_and_puts_the_runs_classes_first(tmp_path):
    scenario = plan().validation(write(tmp_path, train=[]), ["sky", "sea"])
    assert (scenario.classes, scenario.tasks) == (("sky", "sea", "ground", "plant"), ())
    assert scenario.domain_classes == {"folder": (0, 2, 3)}
    np.testing.assert_array_equal(scenario.val["folder"][0][1], np.array([2, 3, 0])[labels("val0")])
    with pytest.raises(CissegError, match="differ only in case"):
        plan().validation(tmp_path, ["Sky"])


def record(first, root, frames=True):
    """What a run of the plan `first` stores."""
    scenario = first.build(root)
    stored = {
        "settings": {"scenario": scenario.describe()},
        "config": {"scenario": first.to_dict()},
        "class_distribution": scenario.class_distribution(),
        "left_out": scenario.left_out,
        "frames": scenario.frame_record() if frames else None,
    }
    return json.loads(json.dumps(stored))


@pytest.mark.parametrize("frames", [True, False], ids=["recorded", "older run"])
@pytest.mark.parametrize(
    "gone", ["*/train", "img/train", "img/train/*", "img/train/*1.*", "*/*/train1.*"]
)
def test_a_dataset_is_appended_when_earlier_files_are_gone(gone, frames, two, tmp_path):
    write(tmp_path / "a", train=["val0"])
    earlier = record(plan(datasets=two[:1]), tmp_path, frames)
    whole = plan(datasets=two).build(tmp_path)
    assert plan(datasets=two).build(tmp_path, earlier=earlier, finished=1).tasks[0].train
    for path in list((tmp_path / "a").glob(gone)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    scenario = plan(datasets=two).build(tmp_path, earlier=earlier, finished=1)
    assert scenario.describe() == whole.describe()
    assert scenario.class_distribution() == whole.class_distribution()
    assert scenario.left_out == whole.left_out != {}
    assert (len(scenario.tasks[0].train), list(scenario.holdout)) == (0, ["b"])
    for change in ({"split_seed": 1}, {"tasks": [{"classes": CLASSES[:2]}, {}]}):
        other = plan(datasets=two, **change).build(tmp_path, earlier=earlier, finished=1)
        assert other.describe()["tasks"][0] != whole.describe()["tasks"][0]


@pytest.mark.parametrize("by", ["prefixes", "images"])
def test_a_task_is_appended_to_a_dataset_that_lost_the_earlier_ones_files(by, tmp_path):
    write(tmp_path, DAYS, ["day_a", "dusk_a"])
    tasks = BY_TIME if by == "prefixes" else [{"name": name, "images": name} for name in "xy"]
    (tmp_path / "x").write_text("\n".join(DAYS[:10]))
    (tmp_path / "y").write_text("\n".join(DAYS[10:]))
    earlier, whole = record(plan(tasks=tasks[:1]), tmp_path), plan(tasks=tasks).build(tmp_path)
    assert earlier["settings"]["scenario"]["tasks"] == whole.describe()["tasks"][:1]

    def appended(stored=earlier):
        return plan(tasks=tasks).build(tmp_path, earlier=stored, finished=1)

    for path in tmp_path.glob("img/train/day[1-9]*"):
        path.unlink()
    scenario = appended()
    assert scenario.describe() == whole.describe()
    assert scenario.frame_record() == whole.frame_record()
    train = scenario.tasks[1].train
    for id, (image, _) in zip(whole.tasks[1].train.ids, train, strict=True):
        np.testing.assert_array_equal(image, picture(id))
    assert train.shrunk((4, 4), 2)[0][0].shape == (8, 12, 3)
    with pytest.raises(CissegError, match="did not record"):
        appended(earlier | {"frames": None})
    save(tmp_path / "ann/train/day0.png", labels("changed"))
    assert appended().describe()["tasks"][0] != whole.describe()["tasks"][0]
    (tmp_path / "img/train/dusk3.png").unlink()
    with pytest.raises(CissegError, match="files are gone: dusk3"):
        appended()


def test_a_new_validation_image_that_was_trained_on_shows_though_its_file_is_gone(two, tmp_path):
    earlier = record(plan(datasets=two[:1]), tmp_path)
    shutil.rmtree(tmp_path / "a/img/train")
    write(tmp_path / "b", train=[], val=["train2"])
    scenario = plan(datasets=two).build(tmp_path, earlier=earlier, finished=1)
    assert scenario.left_out == {"a train": {"train2": "the same image as train2 in b val"}}
    assert scenario.describe()["tasks"][:1] != earlier["settings"]["scenario"]["tasks"]
