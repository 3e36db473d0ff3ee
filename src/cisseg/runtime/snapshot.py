"""Remembers all that a step can change, in tensors and in Python, and puts it back."""

import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cisseg.hooks import names_used
from cisseg.settings import Plugin

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_FOLLOWED = (
    nn.Module,
    Plugin,
    SimpleNamespace,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
)


@dataclass
class _Place:
    """Somewhere that holds a value: `read` gives a copy, and `write` takes one."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    in_python: bool = True

    def __post_init__(self) -> None:
        self.saved = self.read()

    def changed(self) -> bool:
        return not _same(self.read(), self.saved)


class Snapshot:
    """Of everything that can be reached from `roots`, and of the global random generators.

    It follows containers, modules, plug-ins, and the objects, closures and globals of the users'
    own code. It does not look into other libraries' objects.

    Args:
        roots: Objects by the names under which messages call them.
        device: Tensors on another device than this count as Python's state.
    """

    def __init__(self, roots: Mapping[str, object], device: torch.device) -> None:
        self.unrestorable: list[str] = []
        """The names of iterators, which cannot be wound back."""
        self._device = device
        self._own_packages = {_package(type(r)) for r in roots.values() if isinstance(r, Plugin)}
        self._seen: dict[int, object] = {}
        self._places = [
            _Place("Python's random generator", random.getstate, random.setstate),
            _Place("NumPy's random generator", np.random.get_state, np.random.set_state),
        ]
        self._visit(torch.default_generator, "torch's CPU generator")
        for name, root in roots.items():
            self._visit(root, name)

    def python_change(self) -> str | None:
        """The name of something that has changed, and that a CUDA graph would not change."""
        return next((p.name for p in self._places if p.in_python and p.changed()), None)

    def restore(self) -> None:
        """Put everything back. Tensors keep their addresses, which a CUDA graph relies on."""
        for place in self._places:
            if place.changed():
                place.write(place.saved)

    def _visit(self, value: Any, name: str) -> None:
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Iterator) and not hasattr(value, "fileno"):
            self.unrestorable.append(name)
        elif place := self._holder(value, name):
            self._places.append(place)
        if isinstance(value, Tensor) and value.layout == torch.strided:
            # `weight.data = …` gives a tensor other memory, which a graph would not follow.
            alias = value.detach()
            rebind = _Place(
                "a tensor's .data", value.data_ptr, lambda _: setattr(value, "data", alias)
            )
            self._places.append(rebind)
        for part_name, part in self._parts(value, name):
            self._visit(part, part_name)

    def _holder(self, value: Any, name: str) -> _Place | None:
        """The place of a value that can change without being replaced."""
        if isinstance(value, Tensor):
            tensor, elsewhere = value.detach(), value.device != self._device
            return _Place(name, partial(tensor.to, "cpu", copy=True), tensor.copy_, elsewhere)
        if isinstance(value, torch.Generator):
            return _Place(name, value.get_state, value.set_state, self._device.type != "cpu")
        if isinstance(value, np.ndarray) and value.flags.writeable:
            return _Place(name, value.copy, partial(np.copyto, value))
        if isinstance(value, np.random.Generator):
            return _attribute(value.bit_generator, "state", name)
        if isinstance(value, np.random.RandomState):
            return _Place(name, value.get_state, value.set_state)
        if isinstance(value, random.Random):
            return _Place(name, value.getstate, value.setstate)
        if isinstance(value, dict | set | list | deque):
            return _Place(name, partial(_contents, value), partial(_refill, value))
        return None

    def _parts(self, value: Any, name: str) -> Iterable[tuple[str, Any]]:
        if isinstance(value, dict):
            return [(name, item) for item in value.values()]
        if isinstance(value, list | tuple | set | deque):
            return [(name, item) for item in value]
        if isinstance(value, MethodType):
            return [(name, value.__self__), (name, value.__func__)]
        if isinstance(value, partial):
            return [(name, part) for part in (value.func, value.args, value.keywords)]
        if isinstance(value, classmethod | staticmethod):
            return [(name, value.__func__)]
        if isinstance(value, FunctionType):
            return self._variables(value) if self._is_own(value) else []
        if isinstance(value, type):
            return self._class_attributes(value) if self._is_own(value) else []
        if isinstance(value, _FOLLOWED) or self._is_own(type(value)):
            kind = type(value)
            name = f"an attribute of {kind.__name__}"
            return [(name, getattr(value, "__dict__", None)), (name, kind)]
        # Of any other object, such as a task that a strategy has kept, only its generators.
        attributes = (
            () if isinstance(value, ModuleType) else getattr(value, "__dict__", {}).values()
        )
        return [(name, part) for part in attributes if isinstance(part, _GENERATORS)]

    def _class_attributes(self, kind: type) -> Iterator[tuple[str, Any]]:
        for key, value in vars(kind).items():
            if key == "__call__" or not key.startswith("__"):
                name = f"{kind.__name__}.{key}"
                read = partial(inspect.getattr_static, kind, key)
                self._places.append(_Place(name, read, partial(setattr, kind, key)))
                yield name, value
        for base in kind.__bases__:
            yield base.__name__, base

    def _variables(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """The closure, the default arguments, and the globals that the function names."""
        yield f"an argument of {function.__name__}", function.__defaults__
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for key, cell in cells:
            with suppress(ValueError):  # It has no value yet.
                self._places.append(_attribute(cell, "cell_contents", f"the variable {key}"))
                yield f"the variable {key}", cell.cell_contents
        namespace = function.__globals__
        for key in sorted(names_used(function.__code__) & namespace.keys()):
            read, write = partial(namespace.get, key), partial(namespace.__setitem__, key)
            self._places.append(_Place(f"the global {key}", read, write))
            yield f"the global {key}", namespace[key]

    def _is_own(self, code: type | FunctionType) -> bool:
        """Whether it is the user's: not cisseg's, not Python's, and of no other library."""
        package = _package(code)
        if package == "cisseg" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in ("__main__", *self._own_packages) or "-packages" not in file


def _package(code: type | FunctionType) -> str:
    return (code.__module__ or "").partition(".")[0]


def _attribute(owner: object, key: str, name: str) -> _Place:
    return _Place(name, partial(getattr, owner, key), partial(setattr, owner, key))


def _contents(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)


def _same(now: Any, before: Any, outermost: bool = True) -> bool:
    """Plain data is compared by value. An object within a container must be the very same."""
    if now is before:
        return True
    if isinstance(now, _PLAIN):
        return type(now) is type(before) and bool(now == before)
    if type(now) is not type(before):
        return False
    if isinstance(now, dict):
        return _same(list(now.items()), list(before.items()), outermost=False)
    if isinstance(now, list | tuple):
        pairs = zip(now, before, strict=False)
        return len(now) == len(before) and all(_same(*pair, outermost=False) for pair in pairs)
    if isinstance(now, np.ndarray):
        return now.tobytes() == before.tobytes()
    return isinstance(now, Tensor) and outermost and now.is_cpu and torch.equal(now, before)
