"""A digest of a plug-in's code, so that results of edited code are never taken for the old."""

import dataclasses
import enum
import functools
import importlib.util
import inspect
import numbers
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cisseg import bytecode
from cisseg.files import digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_CONSTANTS = (numbers.Number, str, bytes, range, slice, PurePath, re.Pattern, type(None))

# What a variable held when it was first read, beside the object that keeps its key's id in use.
_first_seen: dict[Hashable, tuple[Any, Any]] = {}


def source_digest(kind: type) -> str:
    """A fingerprint of the class `kind`, its bases, and all of the user's code that they name.

    That covers functions, classes, constants and modules, as they were imported. cisseg, the
    standard library and other installed libraries count by name only. Comments, docstrings,
    layout and the file's place do not count. A variable that the code itself writes to, such as
    a counter, counts with the value that it had when this process first asked for a digest.
    """
    reader = _Reader(kind)
    reader.read()  # Finds out which variables the code writes to.
    return digest(reader.read())


class _Reader:
    """Describes a class, and in turn each function and class that a description mentions."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        # An installed package is the user's if it holds this plug-in, or one that it extends.
        plugins = [base for base in kind.__mro__ if "cisseg" in map(_package, base.__mro__)]
        self._packages = {_package(base) for base in (kind, *plugins)}
        self._rebound: set[str] = set()
        self._edited: set[str] = set()

    def read(self) -> list[Any]:
        self._found: list[Any] = [self._kind]
        # The list grows while it is read.
        return [
            self._resolved(self._class(item) if isinstance(item, type) else self._function(item))
            for item in self._found
        ]

    def _resolved(self, value: Any) -> Any:
        """With a number for each function and class of the user's, and a name for any other."""
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if not isinstance(value, type | FunctionType):
            return value
        if not self._is_own(_module_name(value)):
            return f"{_package(value)}:{value.__name__}"
        if value not in self._found:
            self._found.append(value)
        return self._found.index(value)

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "cisseg" or package in self._packages:
            return package != "cisseg"
        if package in sys.modules:
            file = vars(sys.modules[package]).get("__file__")
            places = [file] if file else list(vars(sys.modules[package]).get("__path__", ()))
        else:
            spec = importlib.util.find_spec(package) if package else None
            places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        places = [place for place in places if Path(place).is_absolute()]
        if not places:  # Built into Python, or made by `exec` or a notebook.
            return package not in sys.stdlib_module_names
        place = Path(places[0])
        is_installed = _LIBRARY_FOLDERS & {*place.parts, *place.resolve().parts}
        return not (is_installed or place.resolve().is_relative_to(_STANDARD_LIBRARY))

    def _class(self, kind: type) -> list[Any]:
        members = [
            [name, self._variable(kind, name, value)]
            for name, value in sorted(vars(kind).items())
            if not name.startswith("__") or _is_written_in(kind, value)
        ]
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        factories = [[field.name, self._plain(field.default_factory)] for field in fields]
        return [kind.__name__, list(kind.__bases__), members, factories]

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        names = {name for part in bytecode.nested(code) for name in part.co_names}
        self._note_writes(code)
        used = [
            [name, self._variable(scope, name, scope[name], names)]
            for name in bytecode.operands(code, "LOAD_GLOBAL", "LOAD_NAME")
            if name in scope and not name.startswith("__")
        ]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The enclosing function has not set it.
                used.append([name, self._variable(cell, name, cell.cell_contents, names)])
        for name in bytecode.imports(code):
            with suppress(ImportError):  # It is optional, or it is a member and not a module.
                module = importlib.util.resolve_name(name, scope.get("__package__"))
                if self._is_own(module):
                    used.append([name, self._module(importlib.import_module(module), names)])
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [
            digest(bytecode.meaning(code, code.co_filename)),
            used,
            [self._variable(function, "", value) for value in defaults],
        ]

    def _note_writes(self, code: CodeType) -> None:
        self._rebound.update(bytecode.operands(code, "STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"))
        self._edited.update(bytecode.edited(code))

    def _module(
        self, module: ModuleType, names: set[str], parents: tuple[ModuleType, ...] = ()
    ) -> Any:
        """The members of a module that a function names."""
        if not self._is_own(module.__name__) or module in parents:
            return module.__name__
        members = []
        for name, value in sorted(vars(module).items()):
            if name.startswith("__") or not (name in names or "getattr" in names):
                continue
            if isinstance(value, ModuleType):
                members.append([name, self._module(value, names, (*parents, module))])
            else:
                members.append([name, self._variable(vars(module), name, value)])
        return members

    def _variable(self, owner: Any, name: str, value: Any, names: set[str] | None = None) -> Any:
        """Its value now; or, if it is the code's own state, before the code changed it."""
        if isinstance(value, ModuleType):
            return self._module(value, names or set())
        now = self._plain(value)
        if isinstance(value, type | FunctionType):
            return now
        _, first_bound = _first_seen.setdefault((id(owner), name), (owner, now))
        _, first_held = _first_seen.setdefault(id(value), (value, now))
        if name in self._rebound:
            return first_bound
        # An empty container is there to be filled, perhaps by a function that it is passed to.
        return first_held if name in self._edited or first_held == [] else now

    def _plain(self, value: Any, parents: tuple[int, ...] = ()) -> Any:
        """A copy of `value` as nested lists of text, functions and classes."""
        if id(value) in parents:
            return "itself"
        plain = functools.partial(self._plain, parents=(*parents, id(value)))
        if isinstance(value, type):
            return value
        if isinstance(value, PurePath):  # Often made from `__file__`, which may move.
            return value.name
        if isinstance(value, _CONSTANTS):
            return repr(value)
        if isinstance(value, enum.Enum):
            return [type(value), value.name, plain(value.value)]
        if isinstance(value, Mapping):
            return [[plain(key), plain(item)] for key, item in value.items()]
        if isinstance(value, list | tuple | deque):
            return [plain(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(plain, value), key=repr)
        return [plain(part) for part in self._parts(value)] or value

    def _parts(self, value: Any) -> list[Any]:
        """What defines an object that is no plain data. A function stands for itself."""
        if isinstance(value, FunctionType) and self._is_own(_module_name(value)):
            return []
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.partial | functools.partialmethod):
            return [value.func, value.args, value.keywords]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            return [wrapped]
        if isinstance(value, FunctionType):
            return []
        if inspect.isbuiltin(value) or isinstance(value, ModuleType):
            return [value.__name__]
        if hasattr(type(value), "tolist"):  # An array or a tensor.
            return [digest(repr(value.tolist()))]
        # Not a layer's weights, which are random at first, and train.
        if {"torch", "torchvision"} & set(map(_package, type(value).__mro__)):
            return [type(value), *_torch_settings(value)]
        if self._is_own(_module_name(type(value))):
            return [type(value), getattr(value, "__dict__", {})]
        return [type(value)]  # Such as a logger or a random generator.


def _torch_settings(value: Any) -> list[Any]:
    """What sets one layer, loss or dtype apart from another of its type."""
    text = re.sub(r" at 0x\w+", "", repr(value))
    # A loss prints none of its settings.
    attributes = sorted(getattr(value, "__dict__", {}).items())
    public = [item for item in attributes if not item[0].startswith(("_", "training"))]
    return [text, public]


def _module_name(item: type | FunctionType) -> str:
    """Where it was written. A decorator's wrapper claims the module of what it wraps."""
    if isinstance(item, FunctionType):
        return item.__globals__.get("__name__") or ""
    # `exec` without a `__name__` gives its classes to the module of Python's own.
    is_from_exec = item.__module__ == "builtins" and item.__flags__ & _DEFINED_IN_PYTHON
    return "" if is_from_exec else item.__module__


def _package(item: type | FunctionType) -> str:
    return _module_name(item).partition(".")[0]


def _is_written_in(kind: type, member: Any) -> bool:
    """Whether a special method is the author's, and not one that `dataclass` generated."""
    function = inspect.unwrap(member) if callable(member) else getattr(member, "__func__", None)
    if not isinstance(function, FunctionType):
        return False
    return function.__code__.co_qualname.split(".")[-2:-1] == [kind.__name__]
