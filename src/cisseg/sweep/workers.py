"""A sweep's runs side by side, each in a process that ends when the sweep's does."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import torch

from cisseg.config import Config
from cisseg.errors import CissegError, Interrupted
from cisseg.runtime import nvidia
from cisseg.runtime.allocator import keep_freed_memory
from cisseg.runtime.hardware import Hardware
from cisseg.runtime.signals import deferred_signals
from cisseg.runtime.worker import Worker
from cisseg.sweep.attempt import attempt
from cisseg.sweep.plan import Job

log = logging.getLogger(__name__)


def takes_any_gpu(device: str) -> bool:
    """Whether a run with this `device` setting leaves the choice of a card to the sweep."""
    return device in ("auto", "cuda")


def usable_gpus(devices: set[str]) -> tuple[int, str | None]:
    """How many GPUs there are for these `device` settings, and the error if one cannot be met."""
    if devices <= {"cpu"}:
        return 0, None
    if nvidia.driver_cuda() is None and not torch.version.hip:
        return _survey(devices)  # Without a driver there is no CUDA to initialise.
    try:
        return Worker(_survey, devices).result()
    except CissegError as error:
        return 0, f"Cannot look for GPUs. {error} To work without them, pass device=cpu."


def run_in_workers(
    jobs: Sequence[Job], data: Path, out: Path, workers: int, gpus: int
) -> list[str | None]:
    """Train `workers` jobs at a time on `gpus` cards. Returns why each failed, or None."""
    threads = max(1, torch.get_num_threads() // workers)
    waiting, free_slots = deque(enumerate(jobs)), list(range(workers))
    running: dict[Worker, tuple[int, int]] = {}
    reasons: list[str | None] = [None] * len(jobs)
    try:
        with deferred_signals() as request:
            while (waiting or running) and not request.signal_number:
                while waiting and free_slots:
                    (number, job), slot = waiting.popleft(), free_slots.pop(0)
                    config = job.config
                    if gpus and takes_any_gpu(config.device):
                        config = replace(config, device=f"cuda:{slot % gpus}")
                    log.info("Run %d of %d: %s", number + 1, len(jobs), job.folder)
                    label = f"{job.folder}: " if workers > 1 else ""
                    worker = Worker(_train, config, data, out / job.folder, threads, label=label)
                    running[worker] = number, slot
                answered = wait([worker.answers for worker in running], timeout=0.2)
                for worker in [worker for worker in running if worker.answers in answered]:
                    number, slot = running.pop(worker)
                    free_slots.append(slot)
                    try:
                        reasons[number] = worker.result()
                    except CissegError as error:
                        reasons[number] = str(error)
        if request.signal_number:
            raise Interrupted(request.signal_number)
    finally:
        for worker in running:
            worker.process.terminate()  # It saves first.
        for worker in running:
            worker.process.join()
    return reasons


def _survey(devices: set[str]) -> tuple[int, str | None]:
    try:
        for device in sorted(devices):
            Hardware.choose(device)
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if any(map(takes_any_gpu, devices)):
            for index in range(gpus):
                Hardware.choose(f"cuda:{index}")
    except CissegError as error:
        return 0, str(error)
    return gpus, None


def _train(config: Config, data: Path, out: Path, threads: int) -> str | None:
    keep_freed_memory()
    torch.set_num_threads(threads)
    return attempt(config, data, out)
