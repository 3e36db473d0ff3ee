"""The rows for training steps and evaluation."""

from dataclasses import replace

import torch

from benchmarks import baselines
from benchmarks.bench import linked_copy
from cisseg import Trainer
from cisseg.check import plain
from cisseg.check.scenes import two_tasks, write_scenes
from cisseg.check.timing import Pace, Stopwatch, plain_step, time_second_task
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.scores import matrices
from cisseg.models import DeepLabV3, ERFNet
from cisseg.runtime.worker import Worker
from cisseg.strategies import CIL, EWC, FE, FT, L2, MAS, PLOP, CILReplay, LwF, MiB, Mosaic, Replay

OTHER_METHODS = {
    "FT": [FT()],
    "FE": [FE()],
    "L2": [L2()],
    "LwF": [LwF()],
    "Replay": [Replay()],
    "CIL+R": CILReplay(),
    "MiB": [MiB()],
    "PLOP": [PLOP()],
    "Mosaic": [Mosaic()],
}


class Steps:
    def __init__(self, bench):
        self.bench, self.device, self.recipe = bench, bench.device, bench.recipe
        self.folder = bench.folder / "steps"
        train, val = bench.by_size(gpu=(30, 16), cpu=(6, 1), small=(6, 1))
        write_scenes(self.folder, train, val, bench.frame_height)
        self.scenario = two_tasks(self.folder)

    def default_rows(self):
        network = self.train()
        self.evaluate(network)
        if self.bench.on_gpu:
            stock = baselines.best_stock_step(self.recipe, self.bench.hardware)
            against = "the plain step under torch.compile, autocast and a CUDA graph, without data"
            self.bench.report("step", self.cil_step, self.bench.stopwatch().time(stock), against)

    def long_rows(self):
        if self.bench.on_gpu:
            arguments = (self.folder, self.recipe, self.device, self.bench.pace)
            self.bench.free_the_device()
            seconds = Worker(warm_up, *arguments).result()
            self.bench.report("warm-up, compiled before", seconds, unit="s")
        self.whole_epochs()
        self.importances()
        for name, strategies in OTHER_METHODS.items():
            stopwatch = self.bench.stopwatch()
            self.time(f"step, {name}", stopwatch, strategies)
            self.bench.report(f"step, {name}", stopwatch.median, self.cil_step, "our CIL step")
        self.other_shapes()

    def time(self, name, stopwatch, strategies, recipe=None, model=None, scenario=None):
        scenario, recipe = scenario or self.scenario, recipe or self.recipe
        task = time_second_task(stopwatch, scenario, strategies, recipe, self.device, model)
        if task.fallbacks:
            self.bench.notes.append(f"{name} ran {task.execution}: {'; '.join(task.fallbacks)}")
        return task.network

    def train(self):
        bench, arguments = self.bench, (self.folder, self.recipe, self.device)
        with bench.beside(baselines.plain_training, *arguments) as (ours, theirs):
            network = self.time("train", ours, [CIL()])
            if bench.on_gpu:
                bench.report("warm-up", ours.first_lap, unit="s")
                bench.report("memory", torch.cuda.max_memory_reserved() / 1e9, unit="GB")
        self.cil_step = ours.median
        bench.report("train", ours.median, theirs.median, "plain PyTorch")
        return network

    def evaluate(self, network):
        bench, (images,) = self.bench, self.scenario.val.values()
        predictor = Predictor(network, bench.hardware)
        baseline = (baselines.plain_evaluation, self.folder, self.device)
        with bench.beside(*baseline, pace=replace(bench.pace, calls_in_a_lap=1)) as (ours, theirs):
            ours.time(lambda: matrices(predictor, self.scenario, images))
        each = [stopwatch.median / len(images) for stopwatch in (ours, theirs)]
        bench.report("evaluate", *each, "plain PyTorch")

    def whole_epochs(self):
        """With logging and the hold-out, on enough frames that these have their real share."""
        bench, folder = self.bench, self.bench.folder / "epochs"
        frames = bench.by_size(gpu=300, cpu=20, small=6)
        scenario = two_tasks(linked_copy(self.folder, folder, frames), holdout=0.1)
        pace = bench.by_size(gpu=Pace(25, 1, 36), cpu=Pace(1, 3, 45), small=Pace(1, 1, 11))
        for name, held in [("streamed", False), *[("on the GPU", True)] * bench.on_gpu]:
            stopwatch, recipe = bench.stopwatch(pace), replace(self.recipe, data_on_device=held)
            self.time(f"epochs, {name}", stopwatch, [CIL()], recipe, scenario=scenario)
            bench.report(f"epochs, {name}", stopwatch.mean, stopwatch.median, "their median step")

    def importances(self):
        """For one image. A task without steps spends its time on them."""
        recipe, five_epochs = replace(self.recipe, epochs=0), 5 * self.cil_step
        for strategy in (EWC(), MAS()):
            trainer = Trainer(ERFNet(), self.scenario, strategy, recipe, device=self.device)
            each = trainer.fit().stages[0]["seconds"] / len(self.scenario.tasks[0].train)
            name, share = f"importances, {strategy.title}", five_epochs / recipe.batch_size
            self.bench.report(name, each, share, "the image's share of 5 epochs")

    def other_shapes(self):
        for name, model, network, batch_size, crop in (
            ("DeepLabV3", DeepLabV3, baselines.TorchvisionDeepLab, 2, (128, 256)),
            ("ERFNet", ERFNet, plain.ERFNet, 16, (128, 256)),
            ("ERFNet", ERFNet, plain.ERFNet, 3, (301, 555)),
        ):
            crop = tuple(side // 8 for side in crop) if self.bench.small else crop
            recipe = replace(self.recipe, batch_size=batch_size, crop=crop)
            row = f"step, {name} at batch {batch_size} of {crop[0]}×{crop[1]}"
            with self.bench.beside(plain_step, recipe, self.device, network) as (ours, theirs):
                self.time(row, ours, [CIL()], recipe, model(heads="shared"))
            self.bench.report(row, ours.median, theirs.median, "plain PyTorch, without data")


def warm_up(folder, recipe, device, pace):
    """In a new process, which finds the step in torch's cache of compiled code."""
    stopwatch = Stopwatch(replace(pace, timed_laps=0), device)
    time_second_task(stopwatch, two_tasks(folder), [CIL()], recipe, device)
    return stopwatch.first_lap
