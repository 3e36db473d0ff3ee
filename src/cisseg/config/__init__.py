"""YAML files and `key=value` overrides, validated into the objects that the trainer takes."""

from cisseg.config.schema import Config, load_config, validate
from cisseg.config.sources import Layers, find_config, read_yaml

__all__ = ["Config", "Layers", "find_config", "load_config", "read_yaml", "validate"]
