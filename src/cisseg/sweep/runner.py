"""Runs a sweep's jobs: on Slurm, in worker processes, or on a CPU in this process."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cisseg.data import Scenario
from cisseg.errors import CissegError
from cisseg.experiment import stored_tasks
from cisseg.sweep.attempt import attempt, is_finished
from cisseg.sweep.plan import Job, SweepPlan
from cisseg.sweep.slurm import run_on_slurm
from cisseg.sweep.workers import run_in_workers, takes_any_gpu, usable_gpus

log = logging.getLogger(__name__)

Failures = dict[Path, str]


def run_sweep(plan: SweepPlan, jobs: Sequence[Job], data: Path, out: Path) -> Failures:
    """Train the runs that are not finished, and return the reason for each that failed.

    Each run on a GPU gets a process of its own, because an error on the device can break CUDA
    for the rest of a process. This one never initialises CUDA.

    Args:
        plan: How to run them, as `load_sweep` returns it.
        jobs: The runs, likewise.
        data: The folder of the datasets.
        out: The sweep's folder, with one for each run below it.
    """
    # The node that submits to Slurm needs no GPU, and neither does a finished sweep's table.
    gpus, unusable = usable_gpus({job.config.device for job in jobs if plan.slurm is None})
    if unusable and not all((out / job.folder).exists() for job in jobs):
        raise CissegError(unusable)  # Before decoding, which takes minutes.

    # Bad data would fail every run alike. This also decodes it once, before workers want it.
    scenarios = _build_scenarios(jobs, data, out)
    todo = [
        job for job in jobs if not is_finished(job.config, scenarios[job.folder], out / job.folder)
    ]
    log.info("%d of %d runs are finished", len(jobs) - len(todo), len(jobs))
    if unusable and todo:
        raise CissegError(unusable)

    spread = gpus and any(takes_any_gpu(job.config.device) for job in todo)
    workers = plan.workers or (gpus if spread else 1)
    if plan.slurm is not None:
        reasons = run_on_slurm(todo, data, out, plan.slurm)
    elif gpus or workers > 1:
        reasons = run_in_workers(todo, data, out, workers, gpus)
    else:
        reasons = []
        for number, job in enumerate(todo, start=1):
            log.info("Run %d of %d: %s", number, len(todo), job.folder)
            reasons.append(attempt(job.config, data, out / job.folder, scenarios[job.folder]))
    return {job.folder: reason for job, reason in zip(todo, reasons, strict=True) if reason}


def _build_scenarios(jobs: Sequence[Job], data: Path, out: Path) -> dict[Path, Scenario]:
    """By job. Runs that have finished the same tasks share one, whose files may then be gone."""
    built: dict[str, Scenario] = {}
    scenarios = {}
    for job in jobs:
        try:
            stored = stored_tasks(out / job.folder)
        except CissegError:  # A damaged run fails alone, when its turn comes.
            stored = stored_tasks(None)
        finished = stored["finished"]
        tasks = stored["earlier"]["settings"]["scenario"]["tasks"][:finished] if finished else []
        key = repr((job.config.scenario, tasks))
        if key not in built:
            built[key] = job.config.scenario.build(data, **stored)
        scenarios[job.folder] = built[key]
    return scenarios
