"""Generated data in the shape of the paper's last task: 12 old classes, then 7 new ones."""

from pathlib import Path

import numpy as np
from PIL import Image

from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.data import Cityscapes, Scenario, ScenarioPlan, TaskPlan
from cisseg.data.index import in_parallel
from cisseg.demo.streets import write_dataset

NEW_CLASSES = ("fence", "pole", "traffic light", "traffic sign", "person", "rider", "car")


def write_scenes(folder: Path, train: int, val: int, height: int) -> None:
    """Write that many 2:1 frames of that height to `folder`, in the layout of Cityscapes.

    They are drawn small and then resized, with fresh grain so that they compress as photographs do.
    """
    root, size = folder / "cityscapes", (2 * height, height)
    write_dataset(root, {"train": train, "val": val})
    grain = np.random.default_rng(0).integers(-3, 4, (height, 2 * height, 3), dtype=np.int16)

    def resize(path: Path) -> None:
        if "gtFine" in path.name:
            Image.open(path).resize(size, Image.Resampling.NEAREST).save(path)
            return
        pixels = np.asarray(Image.open(path).resize(size, Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, compress_level=1)

    list(in_parallel(resize, list(root.rglob("*.png"))))


def two_tasks(folder: Path, holdout: float = 0) -> Scenario:
    """Both tasks train on all of `write_scenes`' frames, but for the `holdout` share."""
    old = [name for name in CITYSCAPES_CLASSES if name not in NEW_CLASSES]
    tasks = [TaskPlan(classes=old), TaskPlan(classes=list(NEW_CLASSES))]
    plan = ScenarioPlan(datasets=[Cityscapes()], tasks=tasks, split="overlapped", holdout=holdout)
    return plan.build(folder)
