"""Class- and domain-incremental semantic segmentation.

`load_config` and `train` do what the command line does. `Trainer` takes Python objects instead,
with methods from `cisseg.strategies` and architectures from `cisseg.models`. `load_results`,
`compare` and `load_model` read stored runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cisseg.version import __version__ as __version__

if TYPE_CHECKING:
    from cisseg.config import load_config
    from cisseg.engine import Callback, Recipe, TensorBoard, Trainer
    from cisseg.experiment import train
    from cisseg.predict import load_model
    from cisseg.results import compare, load_results

__all__ = [
    "Callback",
    "Recipe",
    "TensorBoard",
    "Trainer",
    "compare",
    "load_config",
    "load_model",
    "load_results",
    "train",
]

_HOMES = {
    "Callback": "engine",
    "Recipe": "engine",
    "TensorBoard": "engine",
    "Trainer": "engine",
    "compare": "results",
    "load_config": "config",
    "load_model": "predict",
    "load_results": "results",
    "train": "experiment",
}
_PACKAGES = ("data", "losses", "models", "strategies")


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch takes seconds and `cisseg eval` does without it.
    if name in _PACKAGES:
        return import_module(f"cisseg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'cisseg' has no attribute {name!r}")
    return getattr(import_module(f"cisseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]
