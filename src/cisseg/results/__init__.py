"""Stored runs, and every score and table that follows from their confusion matrices."""

from cisseg.results.comparison import Comparison
from cisseg.results.layout import (
    FORMAT_VERSION,
    RunFiles,
    check_format,
    completed,
    find_runs,
    read_json,
)
from cisseg.results.run import Results, compare, load_results

__all__ = [
    "FORMAT_VERSION",
    "Comparison",
    "Results",
    "RunFiles",
    "check_format",
    "compare",
    "completed",
    "find_runs",
    "load_results",
    "read_json",
]
