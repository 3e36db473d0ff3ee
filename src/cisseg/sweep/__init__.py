"""Methods × seeds × settings from one YAML file."""

from cisseg.sweep.plan import Job, SweepPlan, load_sweep
from cisseg.sweep.runner import run_sweep

__all__ = ["Job", "SweepPlan", "load_sweep", "run_sweep"]
