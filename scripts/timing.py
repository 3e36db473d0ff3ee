"""Times pieces of work against each other, so that a machine's drift cancels in their ratios."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager

import torch

from cisseg.runtime.hardware import tuned_convolutions

_baseline = {}


class Clock:
    """A work is a context manager that yields a function of the call's number."""

    def __init__(self, device):
        self.on_gpu = device.type == "cuda"
        self._other_process = ProcessPoolExecutor(1)
        if not self.on_gpu:
            # Now, because a process cannot be forked once torch's threads have run.
            self._other_process.submit(int).result()

    def now(self):
        if self.on_gpu:
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()

    def compare(self, works, warm, timed):
        """Each work's ms a call. On a CPU they take turns; a GPU has room for one at a time."""
        if self.on_gpu:
            return {name: self._alone(work, warm, timed) for name, work in works.items()}
        times = {name: [] for name in works}
        with ExitStack() as stack:
            calls = {name: stack.enter_context(work) for name, work in works.items()}
            for number in range(warm + timed):
                for name, call in calls.items():
                    times[name].append(self._mean(call, [number]))
        # The median drops the calls in which the heap grew.
        return {name: statistics.median(each[warm:]) for name, each in times.items()}

    def _alone(self, work, warm, timed):
        with work as call:
            self._mean(call, range(warm))
            return self._mean(call, range(warm, warm + timed))

    def _mean(self, call, numbers):
        start = self.now()
        for number in numbers:
            call(number)
        return (self.now() - start) / len(numbers)

    @contextmanager
    def baseline(self, make_call, *arguments):
        """One to a comparison. On a CPU it runs apart: cisseg tunes this process's allocator."""
        if self.on_gpu:
            with tuned_convolutions():
                yield make_call(*arguments)
            return
        submit = self._other_process.submit
        submit(_prepare, make_call, *arguments).result()
        yield lambda number: submit(_call, number).result()
        submit(_forget).result()


def _prepare(make_call, *arguments):
    _baseline["call"] = make_call(*arguments)


def _call(number):
    _baseline["call"](number)


def _forget():
    _baseline.clear()
