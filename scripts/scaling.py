"""How time and memory grow with ten times the images, and with ten times the tasks (Linux)."""

import multiprocessing
import os
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT, WIDTH, CLASSES = 128, 256, 42
CASES = [(300, 2), (3000, 2), (300, 20)]


def owned_megabytes():
    """Anonymous memory. The cache's pages belong to the kernel, which drops them when it must."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def write_data(folder, images):
    rng = np.random.default_rng(0)
    for split, count in (("train", images), ("val", 5)):
        for name, pixels in (
            ("images", rng.integers(255, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)),
            ("masks", rng.integers(CLASSES, size=(HEIGHT, WIDTH), dtype=np.uint8)),
        ):
            original = folder / f"{name}-{split}.png"
            Image.fromarray(pixels).save(original)
            (folder / name / split).mkdir(parents=True)
            for number in range(count):
                (folder / name / split / f"{number}.png").hardlink_to(original)


def measure(folder, tasks):
    os.environ |= {"CISSEG_CACHE": str(folder / "cache"), "GOMP_SPINCOUNT": "10000"}
    from cisseg import Recipe, Trainer
    from cisseg.data import Folder, ScenarioPlan
    from cisseg.models import ERFNet
    from cisseg.runtime.allocator import keep_freed_memory
    from cisseg.strategies import CILReplay

    keep_freed_memory()  # As the command line does.
    peak = [0.0]

    def watch():
        while True:
            peak[0] = max(peak[0], owned_megabytes())
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    names = [f"class {number}" for number in range(CLASSES)]
    splits = {s: {"images": f"images/{s}", "masks": f"masks/{s}"} for s in ("train", "val")}
    plans = [{"classes": part.tolist()} for part in np.array_split(names, tasks)]
    plan = ScenarioPlan(datasets=[Folder(classes=names, splits=splits)], tasks=plans, holdout=0.02)
    start = time.perf_counter()
    scenario = plan.build(folder)
    indexed = time.perf_counter()
    recipe = Recipe(epochs=1, batch_size=32, crop=(16, 32))
    Trainer(ERFNet(), scenario, CILReplay(), recipe, device="cpu", out=folder / "run").fit()
    return indexed - start, time.perf_counter() - indexed, peak[0]


if __name__ == "__main__":
    print("| Images | Tasks | Decoded MB | Indexing, s | Run, s | Owned memory, MB |")
    print("| --: | --: | --: | --: | --: | --: |")
    owned = []
    for images, tasks in CASES:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
        ):
            write_data(Path(scratch), images)
            indexing, run, memory = fresh.submit(measure, Path(scratch), tasks).result()
        owned.append(memory)
        decoded = images * HEIGHT * WIDTH * 4 / 1e6
        print(f"| {images} | {tasks} | {decoded:.0f} | {indexing:.1f} | {run:.1f} | {memory:.0f} |")
    assert max(owned) <= 1.25 * owned[0], "Memory grows with the job."
