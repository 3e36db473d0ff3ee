"""Runs a sweep's jobs in this process, or side by side in one process for each GPU."""

import logging
import multiprocessing
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from cisseg.config import Config
from cisseg.errors import Interrupted
from cisseg.runtime.signals import deferred_signals
from cisseg.sweep.attempt import attempt, is_finished
from cisseg.sweep.plan import Job, SweepPlan
from cisseg.sweep.slurm import run_on_slurm

log = logging.getLogger(__name__)

Failures = dict[Path, str]


def run_sweep(plan: SweepPlan, jobs: Sequence[Job], data: Path, out: Path) -> Failures:
    """Train what is not finished. Returns the reason for each run that failed."""
    # Bad data would fail every run alike. This also decodes it once, before workers want it.
    plans = {repr(job.config.scenario): job.config.scenario for job in jobs}
    built = {key: scenario.build(data) for key, scenario in plans.items()}
    scenarios = {job.folder: built[repr(job.config.scenario)] for job in jobs}
    todo = [
        job for job in jobs if not is_finished(job.config, scenarios[job.folder], out / job.folder)
    ]
    log.info("%d of %d runs are finished", len(jobs) - len(todo), len(jobs))
    workers = plan.workers or max(1, torch.cuda.device_count() * (jobs[0].config.device != "cpu"))
    if plan.slurm is not None:
        reasons = run_on_slurm(todo, data, out, plan.slurm)
    elif workers > 1:
        reasons = _run_in_processes(todo, data, out, workers)
    else:
        reasons = []
        for number, job in enumerate(todo, start=1):
            log.info("Run %d of %d: %s", number, len(todo), job.folder)
            reasons.append(attempt(job.config, data, out / job.folder, scenarios[job.folder]))
    return {job.folder: reason for job, reason in zip(todo, reasons, strict=True) if reason}


def _run_in_processes(jobs: Sequence[Job], data: Path, out: Path, workers: int) -> list[str | None]:
    """A process for each run, so that one that crashes takes no other along."""
    gpus, context = torch.cuda.device_count(), multiprocessing.get_context("spawn")
    threads = max(1, torch.get_num_threads() // workers)
    waiting, free = deque(enumerate(jobs)), list(range(workers))
    running: dict[Connection, tuple[BaseProcess, int, int]] = {}
    reasons: list[str | None] = [None] * len(jobs)
    try:
        with deferred_signals() as request:
            while (waiting or running) and not request.signal_number:
                while waiting and free:
                    (number, job), slot = waiting.popleft(), free.pop(0)
                    config = job.config
                    if gpus and config.device in ("auto", "cuda"):
                        config = replace(config, device=f"cuda:{slot % gpus}")
                    log.info("Run %d of %d: %s", number + 1, len(jobs), job.folder)
                    receiver, sender = context.Pipe(duplex=False)
                    arguments = (config, data, out / job.folder, threads, sender)
                    process = context.Process(target=_work, args=arguments)
                    process.start()
                    sender.close()
                    running[receiver] = process, number, slot
                answered = wait(list(running), timeout=0.2)
                for ready in [receiver for receiver in running if receiver in answered]:
                    worker, number, slot = running.pop(ready)
                    reasons[number] = _outcome(worker, ready)
                    free.append(slot)
        if request.signal_number:
            raise Interrupted(request.signal_number)
    finally:
        for worker, _, _ in running.values():
            worker.terminate()  # It saves first.
        for worker, _, _ in running.values():
            worker.join()
    return reasons


def _work(config: Config, data: Path, out: Path, threads: int, sender: Connection) -> None:
    torch.set_num_threads(threads)
    with suppress(KeyboardInterrupt):
        sender.send(attempt(config, data, out))


def _outcome(worker: BaseProcess, receiver: Connection) -> str | None:
    try:
        return receiver.recv()
    except EOFError:
        worker.join()
        return f"Its process ended early, with exit code {worker.exitcode}."
    finally:
        worker.join()
