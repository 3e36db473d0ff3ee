"""The rows that count a compiled step's bytes and graph nodes, on a stand-in for the driver."""

import importlib.util
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from benchmarks import baselines
from benchmarks.textbook_mib import compiled_mib_step, many_classes
from cisseg import load_config
from cisseg.check.scenes import two_tasks, write_scenes
from cisseg.engine.fast_path import compiled_losses
from cisseg.engine.kernel_choice import blocks_by_shape
from cisseg.engine.planning import Experiment, make_program
from cisseg.engine.step import TrainingStep
from cisseg.errors import CissegError
from cisseg.models import ERFNet, Segmenter
from cisseg.runtime.capture import CapturedWork, on_stream
from cisseg.strategies import CIL, MiB

TEXTBOOK = "the textbook step under torch.compile"


@dataclass(frozen=True)
class Counts:
    gigabytes: float
    nodes: int
    peak_gigabytes: float


class Traffic:
    def __init__(self, bench):
        if not importlib.util.find_spec("nullgpu") or importlib.import_module("nullgpu").COMPUTING:
            raise CissegError("--traffic needs the null GPU, with NULLGPU_COMPUTE=0.")
        self.bench = bench
        bench.notes.append("These are counts, and no speeds.")

    def default_rows(self):
        bench, folder = self.bench, self.bench.folder / "traffic"
        write_scenes(folder, 6, 1, bench.frame_height)
        step = (two_tasks(folder), CIL(), ERFNet(heads="shared"), bench.recipe)
        textbook = self.count(baselines.compiled_step(bench.recipe, bench.hardware))
        for suffix, has_kernel in (("", True), (", without the kernel", False)):
            ours = self.count_ours(*step, has_kernel)
            bench.report(f"bytes{suffix}", ours.gigabytes, textbook.gigabytes, TEXTBOOK, "GB")
            bench.report(f"nodes{suffix}", ours.nodes, textbook.nodes, TEXTBOOK, "nodes")

    def long_rows(self):
        bench = self.bench
        layers = "class_inc/mib", "protocols/ade20k_100-10_overlapped"
        config = load_config(*layers, overrides=["model.pretrained=none"])
        batch_size, crop = (2, (64, 64)) if bench.small else (12, config.train.crop)
        recipe = replace(config.train, batch_size=batch_size, crop=crop)
        textbook = self.count(compiled_mib_step(recipe, bench.hardware))
        ours = self.count_ours(many_classes(bench.folder / "many"), MiB(), config.model, recipe)
        for name, key in (("bytes", "gigabytes"), ("peak memory", "peak_gigabytes")):
            amounts = getattr(ours, key), getattr(textbook, key)
            bench.report(f"{name}, MiB with 150 classes", *amounts, TEXTBOOK, "GB")

    def count_ours(self, scenario, strategy, model, recipe, has_kernel=False):
        """The second task's step. Nothing is computed here, so the kernel is put in untried."""
        experiment = Experiment(scenario, [strategy], recipe, self.bench.hardware, seed=0)
        network = Segmenter(model, "shared")
        make_program(experiment, network, 0).end_task()
        with closing(TrainingStep(make_program(experiment, network, 1))) as training:
            training.hold_images(True)
            training.load(0)
            blocks = [block for each in blocks_by_shape(training).values() for block in each]
            losses = compiled_losses(training, blocks if has_kernel else ())
            return self.count(partial(training.update, losses))

    def count(self, step):
        """Bytes are Inductor's estimate, in which each operand counts once for each kernel."""
        import nullgpu
        from nullgpu.traffic import compiled_bytes

        self.bench.free_the_device()
        stream = torch.cuda.Stream()
        with compiled_bytes() as totals, on_stream(stream):
            step()
        self.bench.free_the_device()
        with on_stream(stream):
            step()
        peak = torch.cuda.max_memory_allocated()
        CapturedWork(step, stream)
        return Counts(totals.total() / 1e9, nullgpu.counters().captured_nodes, peak / 1e9)
