"""The keys of a run's config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from cisseg.config.sources import SHIPPED, Layers, find_config
from cisseg.data import ScenarioPlan
from cisseg.engine import Callback, Recipe, TensorBoard
from cisseg.engine.checks import refuse_misnamed_hooks, task_recipes
from cisseg.errors import CissegError
from cisseg.models import ERFNet, Model
from cisseg.settings import Settings, describe_errors
from cisseg.strategies import Strategy

Schema = TypeVar("Schema", bound=Settings)


def _model(spec: Any) -> Model:
    return Model.create({"name": "erfnet", **spec} if isinstance(spec, Mapping) else spec)


def as_list(value: Any) -> Any:
    """Lets a config give one item in place of a list."""
    return [value] if isinstance(value, str | Mapping) else value


class Config(Settings):
    """All that `cisseg train` needs to know of a run, but where its data and its folder are."""

    name: str | None = None
    """The method's name in tables. Default: from its strategies."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights, the order of images, augmentation, dropout and buffers."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    scenario: ScenarioPlan
    """The data and its tasks."""
    model: Annotated[Model, BeforeValidator(_model)] = Field(default_factory=ERFNet)
    """A mapping of `name` and settings."""
    train: Recipe = Field(default_factory=Recipe)
    """How each task is trained."""
    strategies: Annotated[
        list[Annotated[Strategy, BeforeValidator(Strategy.create)]], BeforeValidator(as_list)
    ] = Field(default_factory=list)
    """Names, or mappings of `name` and settings. They act together."""
    callbacks: Annotated[
        list[Annotated[Callback, BeforeValidator(Callback.create)]], BeforeValidator(as_list)
    ] = Field(default_factory=lambda: list[Callback]([TensorBoard()]))
    """Loggers and other listeners, named as strategies are. They change no result."""

    def __post_init__(self) -> None:
        try:
            refuse_misnamed_hooks([*self.strategies, *self.callbacks])
            task_recipes(self.train, [task.train for task in self.scenario.tasks or ()])
        except CissegError as error:
            raise ValueError(str(error)) from None
        if self.scenario.joint and (idle := _idle_in_first_task(self.strategies)):
            raise ValueError(f"{idle} acts from the second task on, and joint training has one")


def _idle_in_first_task(strategies: Sequence[Strategy]) -> str | None:
    return next((s.title for s in strategies if s.trains and not s.acts_on_first_task), None)


def load_config(*files: str | Path, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Config:
    """Read and check a run's config.

    Args:
        files: YAML files, or names of shipped configs such as `class_inc/cil`. A later one wins.
        overrides: `key=value` strings, or a mapping of dotted keys. They win over the files.
    """
    layers = Layers()
    for file in files:
        layers.add_file(find_config(file))
    if isinstance(overrides, Mapping):
        layers.add(overrides, "overrides")
    else:
        for override in overrides:
            layers.add_override(override)
    return validate(Config, layers)


def validate(schema: type[Schema], layers: Layers) -> Schema:
    """The settings in `layers` as a `schema`, or an error that names the file and the key."""
    try:
        settings = schema(**layers.values)
    except ValidationError as failure:
        raise CissegError(describe_errors(failure, layers.origin)) from None
    if isinstance(settings, Config):
        _refuse_other_settings_benchmark(settings, layers)
    return settings


def _refuse_other_settings_benchmark(config: Config, layers: Layers) -> None:
    """A scenario of the user's own may have one task, since more can be appended to its run."""
    origin = layers.origin(["scenario", "datasets"])
    is_benchmark = Path(origin).resolve().is_relative_to(SHIPPED)
    has_one_task = config.scenario.tasks is None and len(config.scenario.datasets) == 1
    if is_benchmark and has_one_task and (idle := _idle_in_first_task(config.strategies)):
        raise CissegError(
            f"{origin}: {idle} acts from the second task on, and this scenario has only one. "
            "Check that the method's config and the benchmark are of the same setting."
        )
