"""Modules that strategies put into the network, each behind one of its layers."""

from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle


class Adapters(nn.ModuleDict):
    """By name. A layer's output becomes `adapter(its input, its output)`.

    They act through hooks, so the network's own layers keep their names, and freezing a part of
    the network leaves the adapters inside it free.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[str, str] = {}
        """The path of each adapter's layer in the network."""
        self._hooks: list[RemovableHandle] = []

    def connect(self, network: nn.Module) -> None:
        """Hook each adapter to its layer. Needed again whenever layers have been replaced."""
        for hook in self._hooks:
            hook.remove()
        self._hooks = [
            network.get_submodule(path).register_forward_hook(_Adapt(self[name]))
            for name, path in self.layers.items()
        ]

    def within(self, path: str) -> list[nn.Module]:
        """The adapters of the module at `path` and of its layers."""
        return [
            self[name] for name, layer in self.layers.items() if f"{layer}.".startswith(f"{path}.")
        ]


class _Adapt:
    """An object and not a closure, so that a copy of the network calls its own adapter."""

    def __init__(self, adapter: nn.Module) -> None:
        self.adapter = adapter

    def __call__(self, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        return self.adapter(inputs[0], output)
