"""Times cisseg beside its baselines in one run, on generated 2048×1024 PNGs. See docs/speed.md."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import plain_pytorch as plain
import torch
from PIL import Image

from cisseg import Recipe, Trainer, load_config
from cisseg.classes import LABEL_IDS
from cisseg.data import Cityscapes
from cisseg.demo.streets import write_dataset
from cisseg.engine.evaluate import Predictor, score
from cisseg.engine.hardware import Hardware, tuned_convolutions
from cisseg.engine.step import Stepper
from cisseg.engine.task_setup import TaskSetup
from cisseg.models import ERFNet, Segmenter
from cisseg.results.formats import TABLE_FORMATS
from cisseg.results.table import Table
from cisseg.strategies import CIL, EWC, FE, FT, L2, MAS, PLOP, CILReplay, LwF, MiB, Mosaic, Replay

OTHERS = [[FT()], [FE()], [L2()], [LwF()], [Replay()], CILReplay(), [MiB()], [PLOP()], [Mosaic()]]


class Benchmark:
    def __init__(self, folder, device, quick):
        self.folder, self.device, self.quick = folder, device, quick
        self.on_gpu = device.type == "cuda"
        self.recipe = Recipe(batch_size=6 if self.on_gpu else 2, reuse_first_task=False)
        self.recipe = replace(self.recipe, compile=self.on_gpu and not quick)
        self.warm, self.timed = (20, 100) if self.on_gpu else (1, 2) if quick else (3, 7)
        self.val_frames = 48 if self.on_gpu else 2 if quick else 6
        self.rows = []
        self._write_data(90 if self.on_gpu else 9 if quick else 24)

    def _write_data(self, frames):
        """Enlarged scenes with fresh grain, so that they compress about as photographs do."""
        root, rng = self.folder / "cityscapes", np.random.default_rng(0)
        write_dataset(root, {"train": frames, "val": self.val_frames})
        grain = rng.integers(-3, 4, (1024, 2048, 3), dtype=np.int16)
        for path in root.rglob("*.png"):
            if "gtFine" in path.name:
                Image.open(path).resize((2048, 1024), Image.Resampling.NEAREST).save(path)
            else:
                pixels = np.asarray(
                    Image.open(path).resize((2048, 1024), Image.Resampling.BILINEAR)
                )
                Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(
                    path, compress_level=1
                )

        # Links give a GPU's tasks enough steps that scoring the hold-out has its real share.
        for path in list(root.glob("*/train/*/*.png")) if self.on_gpu else ():
            for copy in range(9):
                path.with_name(f"{copy}{path.name}").hardlink_to(path)

    def report(self, name, ours, baseline, against, unit="ms"):
        speedup = None if baseline is None else baseline / ours
        row = {"name": name, "ours": ours, "baseline": baseline, "speedup": speedup}
        self.rows.append(row | {"unit": unit, "against": against})
        print(self.rows[-1], file=sys.stderr)

    def now(self):
        if self.on_gpu:
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()

    def per_call(self, call):
        for number in range(self.warm):
            call(number)
        # A CPU's steps are timed singly, so that the median drops those in which the heap grew.
        group, times = self.timed if self.on_gpu else 1, []
        for first in range(self.warm, self.warm + self.timed, group):
            start = self.now()
            for number in range(first, first + group):
                call(number)
            times.append((self.now() - start) / group)
        return statistics.median(times)

    def plain_files(self, split, classes, crop=None):
        table = np.full(256, 255, np.int64)
        table[list(LABEL_IDS.values())[19 - classes :]] = range(19 - classes, 19)
        return plain.Files(Cityscapes().frames(self.folder, split), table, crop)

    def plain_training(self):
        size, method = self.recipe.batch_size, plain.CIL(self.device)
        files = self.plain_files("train", 7, self.recipe.crop)
        # Beyond the timed steps, so that the workers are still decoding in the last one.
        batches = iter(plain.loader(files, size, size * (self.warm + self.timed + 30), self.device))
        return self.per_call(lambda _: method.step(*(t.to(self.device) for t in next(batches))))

    def plain_evaluation(self):
        network, files = plain.ERFNet(19).to(self.device).eval(), self.plain_files("val", 19)
        decoded = list(plain.loader(files, 1, len(files), self.device))
        plain.evaluate(network, decoded[:1], self.device)
        start = self.now()
        plain.evaluate(network, decoded, self.device)
        return (self.now() - start) / len(files)

    def last_task(self, strategies, model=None, **changes):
        """S3, ready to train, with a shared head. The earlier tasks take no step."""
        network, recipe = Segmenter(model or ERFNet(), "shared"), replace(self.recipe, **changes)
        for index in range(3):
            setup = TaskSetup(network, self.scenario, index, strategies, recipe, self.hardware, 0)
            for strategy in strategies if index < 2 else ():
                strategy.end_task(setup.context())
        setup.train_mode()
        return setup

    def step(self, strategies, model=None, **changes):
        with closing(Stepper(self.last_task(strategies, model, **changes))) as stepper:
            return self.per_call(stepper.run)

    def evaluation(self):
        predictor = Predictor(self.last_task([CIL()]).model, self.hardware)
        for _ in range(2):
            start = self.now()
            score(predictor, self.scenario, self.scenario.val)
        return (self.now() - start) / self.val_frames

    def whole_epochs(self, resident):
        """A task of `cisseg train`, from its first warm step to its last checkpoint."""
        recipe = replace(
            self.recipe, epochs=20 if self.on_gpu else 5, patience=1000, data_on_device=resident
        )
        # Only S3 is timed, so S1 and S2 take one step each.
        run, marks = Stepper.run, {}

        def marking(stepper, step):
            if stepper.setup.index == 2 and step == self.warm:
                marks["start"], marks["steps"] = self.now(), stepper.steps - step
            return run(stepper, step)

        close, steps = Stepper.close, TaskSetup.steps.fget
        with (
            patch.object(Stepper, "run", marking),
            patch.object(Stepper, "close", lambda s: (marks.update(end=self.now()), close(s))),
            patch.object(TaskSetup, "steps", property(lambda s: steps(s) if s.index == 2 else 1)),
        ):
            out = self.folder / f"run-{resident}"
            Trainer(ERFNet(), self.scenario, [CIL()], recipe, device=self.device, out=out).fit()
        return (marks["end"] - marks["start"]) / marks["steps"]

    def importances(self, strategy):
        """The time for one image."""
        setup = TaskSetup(Segmenter(ERFNet()), self.scenario, 0, [], self.recipe, self.hardware, 0)
        replace(strategy, max_images=1).end_task(setup.context())
        start = self.now()
        strategy.end_task(setup.context())
        return (self.now() - start) / len(setup.task.train)

    def load(self):
        self.hardware = Hardware.choose(self.device)
        self.scenario = load_config("class_inc/cil").scenario.build(self.folder)

    def warm_up(self):
        self.load()
        start = self.now()
        with closing(Stepper(self.last_task([CIL()]))) as stepper:
            for step in range(5):
                stepper.run(step)
        return (self.now() - start) / 1000

    def run(self):
        # The baselines go first: cisseg tunes the allocator of the process that it runs in.
        with tuned_convolutions():
            training, evaluation = self.plain_training(), self.plain_evaluation()
        for cache in ("cold", "warm") if self.recipe.compile else ():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                self.report(
                    f"warm-up, {cache} cache", fresh.submit(self.warm_up).result(), None, "", "s"
                )
        self.load()
        bare = self.step([CIL()])
        self.report("train", bare, training, "plain PyTorch")
        self.report("evaluate", self.evaluation(), evaluation, "plain PyTorch")
        if self.quick:
            return
        if self.on_gpu:
            self.gpu_rows(bare)
        self.report("epochs, streamed", self.whole_epochs(False), bare, "our bare step")
        for strategies in OTHERS:
            name = "+".join(type(strategy).__name__ for strategy in strategies)
            self.report(f"step, {name}", self.step(strategies), bare, "our CIL step")
        for strategy in (EWC(), MAS()):
            five_epochs = 5 * bare / self.recipe.batch_size
            self.report(
                f"importances, {strategy.title}",
                self.importances(strategy),
                five_epochs,
                "5 epochs",
            )

    def gpu_rows(self, bare):
        torch.cuda.reset_peak_memory_stats()
        self.step([CIL()], data_on_device=False)
        self.report("memory", torch.cuda.max_memory_allocated() / 1e9, None, "", "GB")
        with tuned_convolutions():
            best = plain.best_stock_step(self.recipe.batch_size, self.recipe.crop, self.device)
        stock = self.per_call(best)
        self.report("step", bare, stock, "torch.compile + bf16 + CUDA graph")
        self.report("epochs, on the GPU", self.whole_epochs(True), bare, "our bare step")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only `train` and `evaluate`, briefly")
    parser.add_argument("--format", choices=["text", "markdown", "json"], default="text")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            CISSEG_CACHE=f"{folder}/cache",
            TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor",
            TRITON_CACHE_DIR=f"{folder}/triton",
        )
        benchmark = Benchmark(Path(folder), torch.device(arguments.device), arguments.quick)
        benchmark.run()
    if arguments.format == "json":
        print(json.dumps(benchmark.rows, indent=1))
        return
    hardware = ", ".join(f"{key} {value}" for key, value in benchmark.hardware.describe().items())
    table = Table(
        hardware, [("", name) for name in ("Work", "Ours", "Baseline", "Speed-up", "Against")]
    )
    for row in benchmark.rows:
        ours, baseline = (
            row[key] and f"{row[key]:.1f} {row['unit']}" for key in ("ours", "baseline")
        )
        table.rows.append(
            [
                row["name"],
                ours,
                baseline,
                row["speedup"] and f"{row['speedup']:.2f}×",
                row["against"],
            ]
        )
    print(TABLE_FORMATS[arguments.format](table))


if __name__ == "__main__":
    main()
