"""What each command does. Imports are local, so that only commands that need torch wait for it."""

import json
import logging
import os
from argparse import Namespace
from pathlib import Path

from cisseg.errors import CissegError
from cisseg.results import compare, load_results

log = logging.getLogger(__name__)


def _default_out(configs: list[str]) -> Path:
    """runs/class_inc-cil+bdd_quick: the first config's folder tells settings apart."""
    first = Path(configs[0])
    folder = "" if first.parent.name in ("", "..", "configs", "sweeps") else f"{first.parent.name}-"
    return Path("runs") / (folder + "+".join(Path(name).stem for name in configs))


def run_train(arguments: Namespace) -> None:
    from cisseg.config import load_config
    from cisseg.experiment import train

    config = load_config(*arguments.config, overrides=arguments.overrides)
    out = arguments.out or _default_out(arguments.config) / f"seed{config.seed}"
    results = train(config, arguments.data, out)
    if os.environ.get("RANK", "0") == "0":
        log.info("The run is in %s", out)
        print(results)


def run_eval(arguments: Namespace) -> None:
    runs = load_results(*arguments.runs)
    if arguments.recompute:
        from cisseg.rescore import recompute

        runs = [recompute(run, arguments.split, arguments.data, arguments.device) for run in runs]
    options = {
        name: getattr(arguments, name) for name in ("split", "per_class", "measures", "paper")
    }
    print(compare(runs, **options).format(arguments.format))


def run_split(arguments: Namespace) -> None:
    from cisseg.config import load_config
    from cisseg.report.split import split_listing, split_tables
    from cisseg.results.formats import text

    config = load_config(*arguments.config, overrides=arguments.overrides)
    scenario = config.scenario.build(arguments.data, cache=False)
    if arguments.format == "json":
        print(json.dumps(split_listing(scenario), indent=1))
    else:
        print("\n\n".join(map(text, split_tables(scenario))))


def run_sweep(arguments: Namespace) -> None:
    from cisseg import sweep
    from cisseg.data.plan import data_folder

    plan, jobs = sweep.load_sweep(arguments.config, arguments.overrides)
    out = arguments.out or _default_out(arguments.config)
    failures = sweep.run_sweep(plan, jobs, data_folder(arguments.data).absolute(), out)
    if finished := [out / job.folder for job in jobs if job.folder not in failures]:
        print(compare(finished, split=plan.split))
    if failures:
        reasons = "\n".join(f"{out / folder}: {reason}" for folder, reason in failures.items())
        raise CissegError(f"{len(failures)} of {len(jobs)} runs failed.\n{reasons}")


def run_predict(arguments: Namespace) -> None:
    from cisseg.predict import load_model
    from cisseg.predict_files import write_predictions

    model = load_model(arguments.run, arguments.after or -1, arguments.device)
    inputs = [Path(name).expanduser() for name in arguments.images]
    count = write_predictions(model, inputs, arguments.out, arguments.format)
    print(f"Wrote {count} {'mask' if count == 1 else 'masks'} to {arguments.out}")


def run_report(arguments: Namespace) -> None:
    from cisseg.report.page import write_report

    write_report(load_results(*arguments.runs), arguments.out, arguments.split)
    print(f"Wrote {arguments.out}")


def run_demo(arguments: Namespace) -> None:
    from cisseg.demo import run_demo

    print(run_demo(arguments.out, arguments.overrides))
