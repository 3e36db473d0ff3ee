"""The one trainer. It takes objects and never sees YAML."""

from cisseg.engine.trainer import Trainer
from cisseg.recipe import Recipe

__all__ = ["Recipe", "Trainer"]
