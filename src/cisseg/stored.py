"""From a stored run back to its network and its data."""

import importlib.util
from pathlib import Path
from typing import Any

from cisseg.config import Layers, validate
from cisseg.data import Scenario, ScenarioPlan
from cisseg.differences import describe_differences
from cisseg.errors import CissegError
from cisseg.evaluation.predictor import Predictor, score
from cisseg.models import Model, Segmenter
from cisseg.results import Results, RunFiles
from cisseg.runs.folder import load_weights
from cisseg.runtime.failures import remedies
from cisseg.runtime.hardware import Hardware


def stored_network(run: Results, after: str | int = -1) -> Segmenter:
    if run.path is None:
        raise CissegError("This run stored no weights. Give its Trainer an `out` folder.")
    _refuse_code_from(run.path, run.settings["model"]["name"])
    try:
        network = Segmenter(Model.create(run.settings["model"]))
    except ValueError as error:
        raise CissegError(f"Cannot build the model of {run.path}: {error}") from error
    load_weights(network, RunFiles(run.path).weights(run.position(after)))
    return network


def recompute(
    run: Results, split: str, data: str | Path | None = None, device: str = "auto"
) -> Results:
    """The same run with `split` scored again from its weights. Nothing is written."""
    scenario = _stored_scenario(run, data)
    hardware = Hardware.choose(device, run.settings["train"]["precision"])
    stages = []
    with remedies():
        for index, stage in enumerate(run.stages):
            predictor = Predictor(stored_network(run, index), hardware)
            stages.append(stage | {split: score(predictor, scenario, getattr(scenario, split))})
    return Results(run.record, stages, run.path)


def _stored_scenario(run: Results, data: str | Path | None) -> Scenario:
    config: dict[str, Any] | None = run.record["config"]
    if config is None or run.path is None:
        raise CissegError(
            f"{run.path} was trained from Python objects, so it has no config to load."
        )
    for dataset in config["scenario"]["datasets"]:
        _refuse_code_from(run.path, dataset["name"])
    layers = Layers()
    layers.add(config["scenario"], str(RunFiles(run.path).record))
    moved = data is not None or not Path(config["data"]).exists()
    scenario = validate(ScenarioPlan, layers).build(data if moved else config["data"])
    if differences := describe_differences(
        {"scenario": run.scenario}, {"scenario": scenario.describe()}
    ):
        raise CissegError(f"{run.path} was trained on other data (stored → now):\n{differences}")
    return scenario


def _refuse_code_from(folder: Path, plugin: str) -> None:
    """A run from a stranger may name a plug-in, but may not bring the code along."""
    package = plugin.partition(":")[0].partition(".")[0]
    spec = (
        importlib.util.find_spec(package)
        if ":" in plugin and package not in ("", "__main__")
        else None
    )
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    if any(place and Path(place).resolve().is_relative_to(folder.resolve()) for place in places):
        raise CissegError(
            f"{folder} names the plug-in '{plugin}' and holds its code. cisseg runs no code from a "
            "run's folder: read the module, then move it elsewhere."
        )
