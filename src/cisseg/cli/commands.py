"""What each command does. Imports are local, so that only commands that need torch wait for it."""

import json
import logging
import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from cisseg.errors import CissegError
from cisseg.results import Results, compare, find_runs
from cisseg.results.comparison import refuse_for_other_data

log = logging.getLogger(__name__)


def _default_out(configs: list[str]) -> Path:
    """runs/class_inc-cil+bdd_quick: the first config's folder tells settings apart."""
    first = Path(configs[0])
    folder = "" if first.parent.name in ("", "..", "configs", "sweeps") else f"{first.parent.name}-"
    return Path("runs") / (folder + "+".join(Path(name).stem for name in configs))


def run_train(arguments: Namespace) -> None:
    """`cisseg train`."""
    from cisseg.config import load_config
    from cisseg.experiment import train

    config = load_config(*arguments.config, overrides=arguments.overrides)
    out = arguments.out or _default_out(arguments.config) / f"seed{config.seed}"
    results = train(config, arguments.data, out)
    if os.environ.get("RANK", "0") == "0":
        log.info("The run is in %s", out)
        print(results)


def _each_run(paths: list[str], prepare: Callable[[Results], Results]) -> tuple[list[Results], str]:
    """The runs that open and can be prepared, and an error's text about any others."""
    runs, problems = [], []
    for folder in find_runs(paths):
        try:
            runs.append(prepare(Results.load(folder)))
        except CissegError as error:
            problems.append(str(error) if str(folder) in str(error) else f"{folder}: {error}")
    if not runs:
        raise CissegError("\n".join(problems))
    heading = f"{len(problems)} of {len(problems) + len(runs)} runs are not shown."
    return runs, "\n".join([heading, *problems]) if problems else ""


def run_eval(arguments: Namespace) -> None:
    """`cisseg eval`."""
    split, data, device = arguments.split, arguments.data, arguments.device
    if arguments.on:
        refuse_for_other_data(split, arguments.measures, arguments.paper)
    elif data and not arguments.recompute:
        raise CissegError("Stored scores need no --data. Add --recompute or --on to score again.")

    def scored(run: Results) -> Results:
        if arguments.on:
            from cisseg.rescore import score_on

            return score_on(run, arguments.on, data, device)
        if arguments.recompute:
            from cisseg.rescore import recompute

            return recompute(run, split, data, device)
        return run

    runs, problems = _each_run(arguments.runs, scored)
    options = {name: getattr(arguments, name) for name in ("per_class", "measures", "paper")}
    print(compare(runs, split=split, **options).format(arguments.format), flush=True)
    if problems:
        raise CissegError(problems)


def run_split(arguments: Namespace) -> None:
    """`cisseg split`."""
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
    """`cisseg sweep`."""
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
    """`cisseg predict`."""
    from cisseg.predict import load_model
    from cisseg.predict_files import write_predictions

    model = load_model(arguments.run, arguments.after or -1, arguments.device)
    inputs = [Path(name).expanduser() for name in arguments.images]
    count = write_predictions(model, inputs, arguments.out, arguments.format)
    print(f"Wrote {count} {'mask' if count == 1 else 'masks'} to {arguments.out}")


def run_report(arguments: Namespace) -> None:
    """`cisseg report`."""
    from cisseg.report.page import write_report

    runs, problems = _each_run(arguments.runs, lambda run: run)
    pictures = write_report(runs, arguments.out, arguments.split, note=problems)
    print(f"Wrote {arguments.out}", flush=True)
    if problems or pictures:
        raise CissegError("\n".join([problems, *pictures]).strip())


def run_export(arguments: Namespace) -> None:
    """`cisseg export`."""
    from cisseg.export import export_model

    classes = export_model(arguments.run, arguments.out, arguments.after or -1)
    print(f"Wrote {arguments.out}. Its output channels are:")
    for channel, name in enumerate(classes):
        print(f"{channel:>4}  {name}")


def run_check(arguments: Namespace) -> int:
    """`cisseg check`."""
    from cisseg import check

    return 0 if check.run_check(arguments.device, arguments.small) else 1


def run_demo(arguments: Namespace) -> None:
    """`cisseg demo`."""
    from cisseg.demo import run_demo

    print(run_demo(arguments.out, arguments.overrides))
