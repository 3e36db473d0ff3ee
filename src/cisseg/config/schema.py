"""The keys of a run's config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from cisseg.config.sources import Layers, find_config
from cisseg.data import ScenarioPlan
from cisseg.engine import Recipe
from cisseg.errors import CissegError
from cisseg.models import ERFNet, Model
from cisseg.settings import Settings
from cisseg.strategies import Calibrate, Strategy

Schema = TypeVar("Schema", bound=Settings)


def _model(spec: Any) -> Model:
    return Model.create({"name": "erfnet", **spec} if isinstance(spec, Mapping) else spec)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


class Config(Settings):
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

    def __post_init__(self) -> None:
        plan = self.scenario
        if self.strategies and (plan.joint or len(plan.tasks or plan.datasets) == 1):
            idle = [
                strategy.title
                for strategy in self.strategies
                if not (strategy.acts_on_first_task or isinstance(strategy, Calibrate))
            ]
            if idle:
                raise ValueError(
                    f"{idle[0]} acts from the second task on, and this scenario has only one. "
                    "Check that the method's config and the benchmark are of the same setting"
                )


def load_config(*files: str | Path, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Config:
    """A later file overrides an earlier one, and `overrides` override both."""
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
    try:
        return schema(**layers.values)
    except ValidationError as failure:
        lines = []
        for error in failure.errors()[:5]:
            key = error["loc"]
            if error["type"] == "unknown_key":
                key = (*key, error["ctx"]["key"])
            message = error["msg"].removeprefix("Value error, ")
            if isinstance(error["input"], str | None) and error["type"] != "value_error":
                message += f" (got {error['input'] or 'nothing'})"
            where = "".join(
                f"{part}: " for part in (layers.origin(key), ".".join(map(str, key))) if part
            )
            lines.append(where + message)
        raise CissegError("\n".join(dict.fromkeys(lines))) from None
