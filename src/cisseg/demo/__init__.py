"""The whole job on generated street scenes, through the real loaders and trainer."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cisseg.config import load_config
from cisseg.demo.streets import write_dataset
from cisseg.experiment import train
from cisseg.report import plots
from cisseg.report.page import write_report
from cisseg.results import compare

log = logging.getLogger(__name__)

_NOTE = "The streets are generated: these scores say nothing about real data."


def run_demo(out: Path, overrides: Sequence[str] = ()) -> str:
    """Train FT, CIL and joint training under `out`, and return the summary."""
    methods = ("ft", "cil", "joint")
    configs = [
        load_config(f"class_inc/{m}", "benchmarks/demo", overrides=overrides) for m in methods
    ]
    log.info("Generating street scenes in %s", out / "data")
    write_dataset(out / "data" / "cityscapes", {"train": 330, "val": 40})
    runs = []
    for method, config in zip(methods, configs, strict=True):
        log.info("Training %s", method)
        runs.append(train(config, out / "data", out / method))
    picture, report = out / "predictions.png", out / "report.html"
    plots.predictions(runs).savefig(picture)
    write_report(runs, report, note=_NOTE)
    return f"{compare(runs)}\n{_NOTE}\n\nPicture: {picture}\nReport:  {report}"
