"""One run of a sweep."""

import logging
from dataclasses import replace
from pathlib import Path

from cisseg.config import Config
from cisseg.data import Scenario
from cisseg.errors import CissegError
from cisseg.experiment import train, trainer_for
from cisseg.results import Results
from cisseg.runs.continuation import differences

log = logging.getLogger(__name__)


def is_finished(config: Config, scenario: Scenario, out: Path) -> bool:
    """Whether `out` holds this very run, complete. Anything else is for `attempt` to report."""
    try:
        stored = Results.load(out)
        # On the CPU, because a cluster's login node has no GPU.
        trainer = trainer_for(replace(config, device="cpu"), scenario, Path(), None)
        wanted = trainer.record(stored.record)
    except CissegError:
        return False
    is_whole = stored.finished and len(stored.stages) == len(scenario.tasks)
    is_same = not differences(stored.record, wanted, len(stored.stages))
    return is_whole and is_same and stored.method == wanted["method"]


def attempt(config: Config, data: Path, out: Path, scenario: Scenario | None = None) -> str | None:
    """Train, and return the reason if that failed."""
    try:
        if scenario is None:
            train(config, data, out)
        else:
            trainer_for(config, scenario, data, out).fit()
    except CissegError as error:
        log.error("%s failed: %s", out, error)
        return str(error)
    except Exception as error:
        log.exception("%s failed", out)
        return f"{type(error).__name__}: {error}"
    return None
