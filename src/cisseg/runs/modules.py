"""Describes a module in tensors and plain data, so that it can be made again without a pickle."""

from functools import reduce
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from cisseg.errors import CissegError

_PLAIN = (bool, int, float, str, type(None), torch.dtype, Tensor)
_BOOKKEEPING = set(vars(nn.Module()))


def describe_module(module: nn.Module) -> dict[str, Any]:
    """Its class, attributes and layers. The values in its state dict are not included."""
    kind = type(module)
    attributes = {key: value for key, value in vars(module).items() if key not in _BOOKKEEPING}
    for key, value in attributes.items():
        if not _is_plain(value):
            raise CissegError(
                f"{kind.__name__}.{key} is a {type(value).__name__}, and cannot be stored with the "
                "network. An adapter may hold layers, tensors, numbers, text and lists of those."
            )
    stored = module.state_dict()
    return {
        "class": f"{kind.__module__}:{kind.__qualname__}",
        "attributes": attributes,
        # Such as the bias of a layer that has none.
        "absent": [key for key in dir(module) if key[0] != "_" and getattr(module, key) is None],
        "parameters": {
            key: (list(weight.shape), weight.dtype, weight.requires_grad)
            for key, weight in module.named_parameters(recurse=False)
        },
        "buffers": {
            key: (list(buffer.shape), buffer.dtype) if key in stored else buffer.cpu()
            for key, buffer in module.named_buffers(recurse=False)
        },
        "layers": {key: describe_module(layer) for key, layer in module.named_children()},
    }


def rebuild_module(description: dict[str, Any]) -> nn.Module:
    """The module, ready for `load_state_dict`. Its constructor is not run."""
    kind = _module_class(description["class"])
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update(dict.fromkeys(description["absent"]) | description["attributes"])
    for key, (shape, dtype, is_trained) in description["parameters"].items():
        module.register_parameter(key, nn.Parameter(torch.zeros(shape, dtype=dtype), is_trained))
    for key, buffer in description["buffers"].items():
        if isinstance(buffer, Tensor):
            module.register_buffer(key, buffer, persistent=False)
        else:
            module.register_buffer(key, torch.zeros(buffer[0], dtype=buffer[1]))
    for key, layer in description["layers"].items():
        module.add_module(key, rebuild_module(layer))
    return module


def class_names(description: dict[str, Any]) -> set[str]:
    """All the classes that `rebuild_module` would import."""
    return {description["class"]}.union(*map(class_names, description["layers"].values()))


def _module_class(name: str) -> type[nn.Module]:
    module, _, path = name.partition(":")
    try:
        kind = reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise CissegError(
            f"The network holds a '{name}', which cannot be imported: {error}. The class must "
            "stand at the top level of a module that is installed or in the working folder."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise CissegError(f"The network names '{name}', which is not a torch module.")
    return kind


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple, torch.Size):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN
