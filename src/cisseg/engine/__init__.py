"""The one trainer. It takes objects and never sees YAML."""

from cisseg.engine.callbacks import Callback, TensorBoard
from cisseg.engine.trainer import Trainer
from cisseg.recipe import Recipe

__all__ = ["Callback", "Recipe", "TensorBoard", "Trainer"]
