"""Submits a sweep's runs to Slurm, through submitit."""

import logging
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cisseg.config import Config
from cisseg.errors import CissegError, Interrupted
from cisseg.runtime.allocator import keep_freed_memory
from cisseg.sweep.attempt import attempt
from cisseg.sweep.plan import Job

log = logging.getLogger(__name__)

_DEFAULTS = {"name": "cisseg", "timeout_min": 1440, "gpus_per_node": 1, "cpus_per_task": 8}
_MAX_TIMEOUTS = 100


class _RequeuedRun:
    def __call__(self, config: Config, data: Path, out: Path) -> str | None:
        logging.getLogger("cisseg").addHandler(logging.StreamHandler())
        logging.getLogger("cisseg").setLevel(logging.INFO)
        keep_freed_memory()
        while True:
            try:
                return attempt(config, data, out)
            except Interrupted as interruption:
                # The run has saved. submitit's handlers are back in place: they requeue the job
                # on SIGUSR2, and let it work on after SIGTERM until Slurm ends it.
                os.kill(os.getpid(), interruption.signal_number)
                if interruption.signal_number != signal.SIGTERM:
                    raise

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this to requeue. The same call resumes the run."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def run_on_slurm(
    jobs: Sequence[Job], data: Path, out: Path, parameters: dict[str, Any]
) -> list[str | None]:
    """Submit the jobs with submitit's `parameters`, and wait. Returns why each failed, or None."""
    try:
        import submitit
    except ImportError:
        raise CissegError("A sweep on Slurm needs submitit: pip install submitit") from None
    logging.getLogger("submitit").propagate = False  # It has handlers of its own.
    given: dict[str, Any] = _DEFAULTS | {key: _numeric(value) for key, value in parameters.items()}
    try:
        executor = submitit.AutoExecutor(
            out.absolute() / "slurm",
            cluster=given.pop("cluster", "slurm"),
            slurm_max_num_timeout=_MAX_TIMEOUTS,
            local_max_num_timeout=_MAX_TIMEOUTS,
        )
        executor.update_parameters(**given)
        with executor.batch(allow_implicit_submissions=False):
            submitted = [
                executor.submit(_RequeuedRun(), job.config, data, out.absolute() / job.folder)
                for job in jobs
            ]
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise CissegError(f"Cannot submit to Slurm: {error}") from error
    log.info(
        "Submitted %d jobs; they go on if you stop waiting. Logs: %s", len(jobs), executor.folder
    )
    reasons = []
    for job in submitted:
        try:
            reasons.append(job.result())
        except RuntimeError as error:
            reasons.append(f"Job {job.job_id} failed: {str(error).strip()[:300]}")
    return reasons


def _numeric(value: Any) -> Any:
    """The config's scalars are text, and submitit checks that numbers are numbers."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value
