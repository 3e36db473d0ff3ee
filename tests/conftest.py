import os
import tarfile
from pathlib import Path

# Before torch loads: test processes share the cores, and so do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).parent)

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, save

from cisseg import load_config
from cisseg.classes import LABEL_IDS
from cisseg.cli import main
from cisseg.data import ACDC, Cityscapes, ScenarioPlan
from cisseg.demo.streets import street_scene, write_dataset

REAL_DATA = Path(os.environ.get("CISSEG_TEST_ARCHIVES", ROOT.parent / "shared" / "data"))


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))
        if "real_data" in item.keywords and not REAL_DATA.is_dir():
            item.add_marker(pytest.mark.skip(reason="CISSEG_TEST_ARCHIVES is not a folder"))


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["CISSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("CISSEG_DATA", None)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("CISSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Generated scenes in the layouts of Cityscapes, BDD100K, KITTI and ACDC."""
    root = tmp_path_factory.mktemp("data")
    write_dataset(root / "cityscapes", {"train": 30, "val": 4}, height=32)
    to_train_ids = np.full(256, 255, np.uint8)
    to_train_ids[list(LABEL_IDS.values())] = range(19)
    rng = np.random.default_rng(1)

    def scene(table=to_train_ids):
        image, labels = street_scene(rng, 32)
        labels = np.array(labels)
        labels[-2:] = 1  # The ego vehicle, which is void.
        return image, table[labels]

    for split, count in (("train", 24), ("val", 3)):
        for n in range(count):
            image, labels = scene()
            save(root / f"bdd100k/seg/images/{split}/{split}{n}.jpg", image)
            save(root / f"bdd100k/seg/labels/{split}/{split}{n}_train_id.png", labels)
    for n in range(12):
        image, labels = scene(np.arange(256, dtype=np.uint8))
        save(root / f"kitti/training/image_2/{n:06}_10.png", np.array(image)[: 31 - n % 2])
        save(root / f"kitti/training/semantic/{n:06}_10.png", labels[: 31 - n % 2])
    for weather in ("fog", "night", "rain", "snow"):
        for split, count in (("train", 5), ("val", 2)):
            for n in range(count):
                image, labels = scene()
                id = f"{weather}/{split}/GOPR/GOPR_frame_{n}"
                save(root / f"acdc/rgb_anon/{id}_rgb_anon.png", image)
                save(root / f"acdc/gt/{id}_gt_labelTrainIds.png", labels)
                save(root / f"acdc/rgb_anon/{weather}/{split}_ref/GOPR/{n}_rgb_ref_anon.png", image)
    return root


@pytest.fixture(scope="session")
def classes(data):
    return load_config("class_inc/cil").scenario.build(data)


@pytest.fixture(scope="session")
def domains(data):
    datasets = [ACDC(condition="fog"), "kitti", ACDC(condition="rain")]
    return ScenarioPlan(datasets=datasets).build(data)


@pytest.fixture(scope="session")
def mixed(data):
    tasks = load_config("class_inc/cil").scenario.tasks
    tasks = [{"classes": task.classes} for task in tasks]
    datasets = [ACDC(condition="fog"), Cityscapes(), "kitti"]
    return ScenarioPlan(datasets=datasets, tasks=tasks).build(data)


@pytest.fixture(scope="session")
def background(data):
    """The paper's tasks, with the road as a background that hides other tasks' classes."""
    tasks = load_config("class_inc/cil").scenario.tasks
    tasks = [{"classes": [name for name in task.classes if name != "road"]} for task in tasks]
    return ScenarioPlan(datasets=["cityscapes"], tasks=tasks, background="road").build(data)


@pytest.fixture(scope="session")
def runs(data, tmp_path_factory):
    """FT, CIL and joint training, at two seeds."""
    out = tmp_path_factory.mktemp("runs")
    arguments = ["sweep", "--config", "sweeps/table2", "--data", str(data), "--out", str(out)]
    methods = "methods=[class_inc/ft, class_inc/cil, class_inc/joint]"
    assert main([*arguments, methods, "seeds=[0,1]", "workers=1", *TINY, "train.epochs=8"]) == 0
    return out


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its output, or with `fails` its error."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        return err if fails else out

    return run


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Unpacks an archive of real data by name."""
    folder = tmp_path_factory.mktemp("real")

    def unpack(name):
        if not (folder / name).exists():
            with tarfile.open(REAL_DATA / f"{name}.tar.xz") as archive:
                archive.extractall(folder / name, filter="data")
        return folder / name

    return unpack
