"""What all rows share: the device, the sizes, the baseline's process, and the table."""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch

from cisseg import Recipe
from cisseg.check.timing import Pace, Stopwatch
from cisseg.data import Cityscapes
from cisseg.runtime.allocator import keep_freed_memory
from cisseg.runtime.hardware import Hardware

_baseline = {}


class Bench:
    """Holds the rows. With `small`, all is tiny: that tries the script, and measures nothing."""

    def __init__(self, folder, device, precision, small):
        self.folder, self.small = folder, small
        self.rows, self.notes = [], []
        # Forked now: before torch's threads have run, and before our allocator is tuned.
        self._apart = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        self._apart.submit(int).result()
        keep_freed_memory()
        self.hardware = Hardware.choose(device, precision)
        self.device, self.on_gpu = self.hardware.device, self.hardware.is_cuda
        self.recipe = Recipe(
            batch_size=6 if self.on_gpu and not small else 2,
            crop=(32, 64) if small else (512, 1024),
            precision=precision,
            compile=self.on_gpu,  # The paper's tasks are long enough for `auto` to choose that.
        )
        self.frame_height = 2 * self.recipe.crop[0]
        self.pace = self.by_size(gpu=Pace(25, 1, 4), cpu=Pace(1, 1, 5), small=Pace(1, 1, 2))

    def by_size(self, gpu, cpu, small):
        return small if self.small else gpu if self.on_gpu else cpu

    def report(self, name, ours, baseline=None, against="", unit="ms"):
        """Amounts are in the row's unit, except that milliseconds are given as seconds."""
        scale = 1000 if unit == "ms" else 1
        row = {"name": name, "ours": ours * scale, "baseline": baseline and baseline * scale}
        row |= {"speedup": baseline and baseline / ours, "unit": unit, "against": against}
        self.rows.append(row)
        print(row, file=sys.stderr, flush=True)  # In case the run is cut short.

    def stopwatch(self, pace=None):
        self.free_the_device()
        return Stopwatch(pace or self.pace, self.device)

    def free_the_device(self):
        gc.collect()
        if self.on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    @contextmanager
    def beside(self, prepare, *arguments, pace=None):
        """Yields stopwatches for our work and for the baseline that `prepare(*arguments)` returns.

        The block runs our work. On a CPU the two take turns, so that the machine's drift cancels.
        A GPU may have room for only one, so there the baseline runs afterwards.
        """
        theirs = self.stopwatch(pace)
        if self.on_gpu:
            yield self.stopwatch(pace), theirs
            self.free_the_device()
            theirs.time(prepare(*arguments))
            return

        def their_turn():
            theirs.restart()
            for _ in range(theirs.pace.calls_in_a_lap):
                self._apart.submit(_call).result()
                theirs.tick()

        self._apart.submit(_prepare, prepare, *arguments).result()
        yield Stopwatch(theirs.pace, self.device, their_turn), theirs
        self._apart.submit(_forget).result()


def linked_copy(source, target, frames):
    """A dataset of that many training frames, as links to the few in `source`."""
    for split, count in (("train", frames), ("val", 2)):
        originals = Cityscapes().frames(source, split)
        for number in range(count):
            frame = originals[number % len(originals)]
            for path in (frame.image, frame.mask):
                link = target / path.relative_to(source).with_name(f"{number}{path.name}")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(path)
    return target


def _prepare(prepare, *arguments):
    _baseline["call"] = prepare(*arguments)


def _call():
    _baseline["call"]()


def _forget():
    _baseline.clear()
