"""A small dataset of folders, for tests that change its files."""

import zlib

import numpy as np
from helpers import save

from cisseg.data import ScenarioPlan

CLASSES = ["ground", "plant", "sky"]
TRAIN = [f"train{n}" for n in range(6)]
VAL = ["val0", "val1"]


def picture(id, size=(16, 24)):
    return np.random.default_rng(zlib.crc32(id.encode())).integers(256, size=(*size, 3), dtype="u1")


def labels(id, size=(16, 24), count=3):
    return picture(f"labels of {id}", size)[..., 0] % count


def write(root, train=TRAIN, val=VAL, size=(16, 24), mask=None):
    for split, ids in (("train", train), ("val", val)):
        for id in ids:
            save(root / f"img/{split}/{id}.png", picture(id, size))
            save(root / f"ann/{split}/{id}.png", mask(id) if mask else labels(id, size))
    return root


def dataset(**changes):
    splits = {name: {"images": f"img/{name}", "masks": f"ann/{name}"} for name in ("train", "val")}
    return {"name": "folder", "classes": CLASSES, "splits": splits} | changes


def build(root, cache=True, **changes):
    return ScenarioPlan(datasets=[dataset(**changes)]).build(root, cache)


def assert_as_written(scenario, train=TRAIN, val=VAL, mask=labels):
    task, (scored,) = scenario.tasks[0], scenario.val.values()
    assert (sorted(task.train.ids + task.holdout.ids), scored.ids) == (train, val)
    images = task.train + task.holdout + scored
    for id, (image, found) in zip(images.ids, images, strict=True):
        np.testing.assert_array_equal(image, picture(id))
        np.testing.assert_array_equal(found, mask(id))
