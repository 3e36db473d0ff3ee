"""`cisseg check`: tries training on this machine, and reports what works and how fast."""

from cisseg.check.report import run_check

__all__ = ["run_check"]
