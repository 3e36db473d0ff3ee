"""Refuses experiments that cannot work: now, rather than hours later in the second task."""

from collections.abc import Mapping, Sequence
from typing import Any

from cisseg.data import Scenario
from cisseg.engine import callbacks
from cisseg.errors import CissegError
from cisseg.hooks import refuse_stray_hooks
from cisseg.models import Heads, Model
from cisseg.recipe import Recipe
from cisseg.strategies import Strategy, strategy
from cisseg.strategies.combinations import method_title, preferred_heads


def refuse_misnamed_hooks(plugins: Sequence[Strategy | callbacks.Callback]) -> None:
    """Refuse a strategy or a callback with a method that is meant as a hook, and is none."""
    for plugin in plugins:
        if isinstance(plugin, Strategy):
            refuse_stray_hooks(type(plugin), Strategy, strategy.HOOKS)
        elif isinstance(plugin, callbacks.Callback):
            refuse_stray_hooks(type(plugin), callbacks.Callback, callbacks.HOOKS)
        else:
            raise CissegError(f"Expected a cisseg.Callback, and got {plugin!r}.")


def choose_heads(model: Model, scenario: Scenario, strategies: Sequence[Strategy]) -> Heads:
    """The model's, else the strategies' preference. A background needs one shared softmax."""
    has_background = scenario.background is not None or any(s.background for s in strategies)
    if has_background and model.heads == "per_task":
        owner = method_title(strategies) if scenario.background is None else "The protocol"
        raise CissegError(f"{owner} has a background, which needs model.heads=shared.")
    if not has_background and len(scenario.tasks[0].classes) == 1:
        raise CissegError("A softmax over one class learns nothing: give the first task two.")
    return "shared" if has_background else model.heads or preferred_heads(strategies)


def task_recipes(recipe: Recipe, changes: Sequence[Mapping[str, Any]]) -> list[Recipe]:
    """The recipe of each task, from each task's own `changes`."""
    for index, own in enumerate(changes):
        try:
            recipe.checked(own)
        except ValueError as error:
            raise CissegError(f"scenario.tasks.{index}.train: {error}") from None
    return [recipe.for_task(index, own) for index, own in enumerate(changes)]


def refuse_small_batches(parts: Sequence[Model | Strategy], recipes: Sequence[Recipe]) -> None:
    """Refuse a batch that is too small for the model or for a strategy."""
    for part in parts:
        if min(recipe.batch_size for recipe in recipes) < part.min_batch_size:
            needed = f"a train.batch_size of at least {part.min_batch_size}"
            raise CissegError(f"{type(part).__name__} needs {needed}.")
