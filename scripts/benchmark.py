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
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import plain_pytorch as plain
import torch
from timing import Clock
from torch.utils.flop_counter import FlopCounterMode
from workloads import Ours, plain_evaluation, plain_training, write_frames

from cisseg import Recipe, Trainer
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
        self.clock, self.on_gpu = Clock(device), device.type == "cuda"
        self.recipe = Recipe(batch_size=6 if self.on_gpu else 2, reuse_first_task=False)
        self.recipe = replace(self.recipe, compile=self.on_gpu and not quick)
        self.ours = Ours(folder, device, self.recipe)
        self.warm, self.timed = (20, 100) if self.on_gpu else (1, 2) if quick else (3, 11)
        self.val_frames = 48 if self.on_gpu else 1
        self.rows = []
        # Links give a GPU's tasks enough steps that scoring the hold-out has its real share.
        train, links = (90, 9) if self.on_gpu else (9 if quick else 24, 0)
        write_frames(folder, train, self.val_frames, links)

    def report(self, name, ours, baseline, against, unit="ms"):
        speedup = None if baseline is None else baseline / ours
        row = {"name": name, "ours": ours, "baseline": baseline, "speedup": speedup}
        self.rows.append(row | {"unit": unit, "against": against})
        print(self.rows[-1], file=sys.stderr)

    def run(self):
        for cache in ("cold", "warm") if self.recipe.compile else ():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds = fresh.submit(warm_up, self.folder, self.device, self.recipe).result()
            self.report(f"warm-up, {cache} cache", seconds, None, "", "s")
        bare = self.steps()
        self.evaluation()
        if self.quick:
            return
        if self.on_gpu:
            self.gpu_rows(bare)
        bare = self.whole_epochs("streamed", bare, resident=False)
        for strategy in (EWC(), MAS()):
            self.importances(strategy, bare)

    def steps(self):
        """Returns the time of our CIL step."""
        others = {
            "+".join(type(strategy).__name__ for strategy in strategies): self.ours.step(strategies)
            for strategies in ([] if self.quick else OTHERS)
        }
        baseline = self.clock.baseline(plain_training, self.folder, self.device, self.recipe)
        works = {"plain": baseline, "CIL": self.ours.step([CIL()]), **others}
        times = self.clock.compare(works, self.warm, self.timed)
        self.report("train", times["CIL"], times["plain"], "plain PyTorch")
        for name in others:
            self.report(f"step, {name}", times[name], times["CIL"], "our CIL step")
        return times["CIL"]

    def evaluation(self):
        works = {
            "plain": self.clock.baseline(plain_evaluation, self.folder, self.device),
            "ours": self.ours.evaluation(),
        }
        if not (self.quick or self.on_gpu):
            works["arithmetic"] = evaluations_arithmetic(self.ours.hardware)
        times = self.clock.compare(works, *((1, 3) if self.on_gpu else (self.warm, self.timed)))
        each = {name: total / self.val_frames for name, total in times.items()}
        self.report("evaluate", each["ours"], each["plain"], "plain PyTorch")
        if "arithmetic" in each:
            self.report("its arithmetic alone", each["arithmetic"], each["plain"], "plain PyTorch")

    def whole_epochs(self, name, bare, resident):
        """A task of `cisseg train`, from its first warm step to its last checkpoint.

        Returns the latest time of a bare step.
        """
        recipe = replace(
            self.recipe, epochs=20 if self.on_gpu else 10, patience=1000, data_on_device=resident
        )
        run, close, steps = Stepper.run, Stepper.close, TaskSetup.steps.fget
        starts, ends = [], []

        def marking(stepper, step):
            # On a GPU, a mark at every step would make the host wait.
            if stepper.setup.index == 2 and (step == self.warm or (starts and not self.on_gpu)):
                starts.append((self.clock.now(), stepper.steps - step))
            return run(stepper, step)

        with (
            patch.object(Stepper, "run", marking),
            patch.object(Stepper, "close", lambda s: (ends.append(self.clock.now()), close(s))),
            # Only S3 is timed, so S1 and S2 take one step each.
            patch.object(TaskSetup, "steps", property(lambda s: steps(s) if s.index == 2 else 1)),
        ):
            options = {"device": self.device, "out": self.folder / f"run-{resident}"}
            Trainer(ERFNet(), self.ours.scenario, [CIL()], recipe, **options).fit()
        if not self.on_gpu:
            # Most of these very steps are bare, and they saw the same machine.
            bare = statistics.median(b[0] - a[0] for a, b in pairwise(starts))
        start, count = starts[0]
        self.report(f"epochs, {name}", (ends[-1] - start) / count, bare, "our bare step")
        return bare

    def importances(self, strategy, bare):
        """The time for one image."""
        scenario, hardware = self.ours.scenario, self.ours.hardware
        setup = TaskSetup(Segmenter(ERFNet()), scenario, 0, [], self.recipe, hardware, 0)
        replace(strategy, max_images=1).end_task(setup.context())
        start = self.clock.now()
        strategy.end_task(setup.context())
        each = (self.clock.now() - start) / len(setup.task.train)
        five_epochs = 5 * bare / self.recipe.batch_size
        self.report(f"importances, {strategy.title}", each, five_epochs, "5 epochs")

    def gpu_rows(self, bare):
        torch.cuda.reset_peak_memory_stats()
        self.clock.compare({"streamed": self.ours.step([CIL()], data_on_device=False)}, 5, 5)
        self.report("memory", torch.cuda.max_memory_allocated() / 1e9, None, "", "GB")
        shape = (self.recipe.batch_size, self.recipe.crop, self.device)
        best = self.clock.baseline(plain.best_stock_step, *shape)
        stock = self.clock.compare({"stock": best}, self.warm, self.timed)["stock"]
        self.report("step", bare, stock, "torch.compile + bf16 + CUDA graph")
        self.whole_epochs("on the GPU", bare, resident=True)


def warm_up(folder, device, recipe):
    """Seconds from setting up a task to the end of its fifth step."""
    ours = Ours(folder, device, recipe)
    ours.hardware, ours.scenario  # noqa: B018  # Starting the device and decoding are not timed.
    start = time.perf_counter()
    with ours.step([CIL()]) as step:
        for number in range(5):
            step(number).cpu()
    return time.perf_counter() - start


@contextmanager
def evaluations_arithmetic(hardware):
    """As many multiplications as ERFNet's on one image, in a convolution that stays in cache."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        plain.ERFNet(19)(torch.empty(1, 3, 1024, 2048))
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    x, weight = (
        torch.randn(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in ((1, 128, 64, 130), (128, 128, 1, 3))
    )
    repeats = round(counter.get_total_flops() / (2 * weight.numel() * 64 * 128))
    yield lambda _: [torch.conv2d(x, weight).shape for _ in range(repeats)]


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
    hardware = ", ".join(
        f"{key} {value}" for key, value in benchmark.ours.hardware.describe().items()
    )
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
