"""Scores a run's stored weights again, on its own data or on other data. Nothing is written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cisseg.config import Layers, load_config, validate
from cisseg.data import Scenario, ScenarioPlan
from cisseg.differences import describe_differences
from cisseg.errors import CissegError, some
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.scores import Split, score
from cisseg.results import Results, RunFiles
from cisseg.runs.folder import RunFolder
from cisseg.runs.load import refuse_code_from, stored_network
from cisseg.runs.record import with_rescaling
from cisseg.runtime.failures import remedies
from cisseg.runtime.hardware import Hardware


def recompute(
    run: Results, split: Split, data: str | Path | None = None, device: str = "auto"
) -> Results:
    """The same run with `split` scored again. `data` is needed only if the data has moved."""
    scenario = _stored_scenario(run, data)
    hardware = Hardware.choose(device, run.settings["train"]["precision"])
    stages = []
    with remedies():
        for index, stage in enumerate(run.stages):
            predictor = Predictor(stored_network(run, index), hardware)
            stages.append({**stage, split: score(predictor, scenario, split)})
    record = run.record | {"settings": with_rescaling(run.settings, scenario)}
    return Results(record, stages, run.path)


def score_on(
    run: Results, configs: Sequence[str], data: str | Path | None = None, device: str = "auto"
) -> Results:
    """The run's last weights on the validation images of other configs' datasets.

    Classes are matched by name, and those that the run has not learned are not scored.
    """
    scenario = load_config(*configs).scenario.validation(data, run.classes)
    hardware = Hardware.choose(device, run.settings["train"]["precision"])
    with remedies():
        predictor = Predictor(stored_network(run), hardware)
        for domain, classes in scenario.domain_classes.items():
            if not set(classes) & set(predictor.learned) - {scenario.background}:
                raise CissegError(
                    f"{domain} has none of the classes that {run.path} learned. Classes are "
                    f"matched by name, and the run's are {some(run.classes, 10)}."
                )
        matrices = score(predictor, scenario, "val")

    stages = [{**stage, "val": {}, "holdout": {}} for stage in run.stages]
    stages[-1]["val"] = matrices
    other = scenario.describe()
    described = run.scenario | {key: other[key] for key in ("classes", "domains", "height")}
    settings = run.settings | {"scenario": described}
    return Results(run.record | {"settings": settings, "scored_on": True}, stages, run.path)


def _stored_scenario(run: Results, data: str | Path | None) -> Scenario:
    config: dict[str, Any] | None = run.record["config"]
    if config is None or run.path is None:
        raise CissegError(
            f"{run.path} was trained from Python objects, so it has no config to load. "
            "Give one with --on."
        )
    for dataset in config["scenario"]["datasets"]:
        refuse_code_from(run.path, dataset["name"])
    layers = Layers()
    layers.add(config["scenario"], str(RunFiles(run.path).record))
    moved = data is not None or not Path(config["data"]).exists()
    earlier = run.record | {"frames": RunFolder(run.path).load_frames()}
    scenario = validate(ScenarioPlan, layers).build(
        data if moved else config["data"], earlier=earlier, finished=len(run.stages)
    )
    if differences := describe_differences(
        {"scenario": run.scenario}, {"scenario": scenario.describe()}
    ):
        raise CissegError(f"{run.path} was trained on other data (stored → now):\n{differences}")
    return scenario
