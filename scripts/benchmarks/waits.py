"""The rows for what users wait for besides steps: indexing, starting, small runs and predicting."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

import cisseg
from benchmarks import baselines
from benchmarks.bench import linked_copy
from cisseg.check.timing import Pace
from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.data import Cityscapes
from cisseg.experiment import train

SCRIPTS = Path(__file__).parent.parent
# Classes that every generated street has.
ADDED_SINGLY = [
    *("road", "sidewalk", "building", "vegetation", "terrain"),
    *("sky", "car", "person", "pole", "traffic sign"),
]


class Waits:
    def __init__(self, bench, data):
        self.bench, self.data, self.out = bench, data, bench.folder / "waits"
        self.some = linked_copy(data, self.out / "some", 24 if bench.small else 200)
        self.short = [
            *("model.pretrained=none", "train.epochs=1", "train.reuse_first_task=false"),
            f"device={bench.device}",
            f"train.precision={bench.recipe.precision}",
            # The few frames behind the links hold too few classes for the paper's own split.
            "scenario.tasks.1.containing=null",
        ]
        height = 16 if bench.small else 64
        self.reduced = [
            *self.short,
            f"scenario.height={height}",
            f"train.crop=[{height},{2 * height}]",
        ]

    def rows(self):
        self.indexing()
        self.starts()
        self.small_runs()
        self.many_tasks()
        self.predicting()

    def report(self, *row):
        self.bench.report(*row, unit="s")

    def indexing(self):
        count = 48 if self.bench.small else 10_000
        data = linked_copy(self.data, self.out / "many", count)
        sample = Cityscapes().frames(data, "train")[:200]
        paths = [path for frame in sample for path in (frame.image, frame.mask)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            decoding = seconds(lambda: list(pool.map(lambda path: Image.open(path).load(), paths)))
        split = ["split", "--config", "class_inc/cil", "--data", data, *self.short]
        against = f"Pillow decoding them on all cores, scaled from {len(sample)}"
        baseline = decoding * count / len(sample)
        self.report(f"split of {count:,} frames", command(*split), baseline, against)
        self.report("split again", command(*split))

    def starts(self):
        recipe = self.bench.recipe
        words = ["train", "--config", "class_inc/cil", "--data", self.some, *self.short]
        words += [f"train.batch_size={recipe.batch_size}", f"train.crop={list(recipe.crop)}"]
        words += ["callbacks=[benchmarks.first_step:Exit]"]
        for name in ("first", "second"):
            self.report(f"{name} start of train", command(*words, "--out", self.out / name))

    def small_runs(self):
        settings = ["--data", self.some, *self.reduced]
        words = ["train", "--config", "class_inc/cil", *settings]
        command(*words, "--out", self.out / "decoded")
        alone = command(*words, "--out", self.out / "alone")
        runs = ["methods=[class_inc/cil]", "seeds=[0,1,2,3]", "--out", self.out / "sweep"]
        sweep = command("sweep", "--config", "sweeps/table2", *settings, *runs)
        self.report("sweep of 4 small runs", sweep, 4 * alone, "4 times one train")
        page = self.out / "page.html"
        self.report("report on them", command("report", self.out / "sweep", "--out", page))

    def many_tasks(self):
        first = [name for name in CITYSCAPES_CLASSES if name not in ADDED_SINGLY]
        tasks = [{"classes": names} for names in (first, *([name] for name in ADDED_SINGLY))]
        overrides = [*self.reduced, f"scenario.tasks={tasks}", "scenario.holdout=0"]
        config = cisseg.load_config("class_inc/cil", overrides=overrides)
        start = time.perf_counter()
        stages = train(config, self.some, self.out / "tasks").stages
        whole, training = time.perf_counter() - start, sum(stage["seconds"] for stage in stages)
        self.report(f"{len(stages)} tasks of one epoch", whole, training, "their time in training")

    def predicting(self):
        bench, run = self.bench, self.out / "untrained"
        overrides = [*self.short, "train.epochs=0", f"train.crop={list(bench.recipe.crop)}"]
        train(cisseg.load_config("class_inc/cil", overrides=overrides), self.some, run)
        images = [frame.image for frame in Cityscapes().frames(self.some, "train")[:12]]
        model = cisseg.load_model(run, device=str(bench.device))
        baseline = (baselines.plain_prediction, images[0], self.out / "plain.png", bench.device)
        with bench.beside(*baseline, pace=Pace(1, 1, 3)) as (ours, theirs):
            ours.time(lambda: Image.fromarray(model(images[0])).save(self.out / "ours.png"))
        self.report("one mask from Python", ours.median, theirs.median, "plain PyTorch")
        options = ["--out", self.out / "masks", "--format", "trainids", "--device", bench.device]
        whole, against = (
            command("predict", run, *images, *options),
            "plain PyTorch, without its start",
        )
        self.report("predict on 12 images", whole, 12 * theirs.median, against)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def command(*words):
    """The seconds that a cisseg command takes."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "cisseg", *map(str, words)]
    done = subprocess.run(arguments, cwd=SCRIPTS, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start
