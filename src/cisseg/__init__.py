"""Class- and domain-incremental semantic segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cisseg.config import load_config
    from cisseg.engine import Recipe, Trainer
    from cisseg.predict import load_model
    from cisseg.results import compare, load_results

__version__ = "0.1.0"
__all__ = ["Recipe", "Trainer", "compare", "load_config", "load_model", "load_results"]

_HOMES = {
    "Recipe": "engine",
    "Trainer": "engine",
    "compare": "results",
    "load_config": "config",
    "load_model": "predict",
    "load_results": "results",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch takes seconds and `cisseg eval` does without it.
    if name not in _HOMES:
        raise AttributeError(f"module 'cisseg' has no attribute {name!r}")
    return getattr(import_module(f"cisseg.{_HOMES[name]}"), name)
