"""Describes a run, as its `run.json` does."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from cisseg.data import Scenario
from cisseg.models import Model
from cisseg.models.scale import TrainedScale
from cisseg.recipe import Recipe, defining
from cisseg.settings import Plugin
from cisseg.source import source_digest
from cisseg.strategies import Strategy


def run_settings(
    model: Model, scenario: Scenario, strategies: Sequence[Strategy], recipe: Recipe
) -> dict[str, Any]:
    """All that defines a run's results, but for its seed."""
    settings = {
        "scenario": scenario.describe(),
        "joint": bool(scenario.merged),
        "model": model.to_dict() | {"pretrained": model.pretrained_identity()},
        "train": recipe.identity(),
        "strategies": [strategy.to_dict() for strategy in strategies],
    }
    plugins: list[Plugin] = [model, *strategies]
    optional = {
        "code": {p.plugin_name(): source_digest(type(p)) for p in plugins if not p.is_builtin()},
        "task_recipes": _task_recipes(scenario, recipe),
    }
    settings |= {key: value for key, value in optional.items() if value}
    return with_rescaling(as_read_back(settings), scenario)


def default_settings(model: Model, strategies: Sequence[Strategy]) -> dict[str, Any]:
    """What a run that was stored before some setting existed is taken to have had."""
    plugins: list[Plugin] = [model, *strategies]
    return {"train": defining(Recipe.defaults())} | {p.plugin_name(): p.defaults() for p in plugins}


def as_read_back(value: Any) -> Any:
    """With lists for tuples and text for keys, so that it can be compared with a stored one."""
    return json.loads(json.dumps(value))


def trained_scale(settings: dict[str, Any], index: int) -> TrainedScale:
    """That of the task at `index`."""
    changes = settings.get("task_recipes", {}).get(str(index), {})
    recipe = Recipe(**settings["train"]).for_task(index, changes)
    return TrainedScale(recipe.crop, recipe.scored_zoom)


def with_rescaling(settings: dict[str, Any], scenario: Scenario) -> dict[str, Any]:
    """Marks runs whose validation images are resized, which formats 1 and 2 did not do."""
    scales = {trained_scale(settings, index) for index in range(len(scenario.tasks))}
    sizes = np.unique(np.concatenate([images.sizes for images in scenario.val.values()]), axis=0)
    if any(list(scale.size_for(*size)) != size for scale in scales for size in sizes.tolist()):
        return settings | {"rescaled": True}
    return settings


def _task_recipes(scenario: Scenario, recipe: Recipe) -> dict[int, dict[str, Any]]:
    recipes = enumerate(defining(recipe.checked(task.recipe)) for task in scenario.tasks)
    return {index: changes for index, changes in recipes if changes}
