"""The one trainer. It takes objects and never sees YAML."""

from cisseg.engine.recipe import Recipe
from cisseg.engine.trainer import Trainer

__all__ = ["Recipe", "Trainer"]
