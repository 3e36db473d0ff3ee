"""Validated dataclasses, and plug-ins that YAML creates by name."""

import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import GenericAlias
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import ArgsKwargs, PydanticCustomError, to_jsonable_python

from cisseg.docstrings import field_docstrings
from cisseg.errors import suggest

_VALIDATION = pydantic.ConfigDict(
    extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, validate_default=True
)


class _Help:
    """A class's `__doc__`. It reads the source only when asked, which keeps imports quick."""

    def __init__(self, written: str) -> None:
        self.written = written

    def __get__(self, instance: object, kind: type["Settings"]) -> str:
        entries = "\n".join(map(_help_entry, describe_settings(kind)))
        parts = [inspect.cleandoc(self.written), entries and f"Settings:\n{entries}"]
        return "\n\n".join(filter(None, parts))


@dataclass_transform(kw_only_default=True)
class Settings:
    """Every subclass is a dataclass whose annotated fields are checked on creation.

    `help()` lists a subclass's fields, each with the docstring that stands below it.
    """

    def __init_subclass__(cls) -> None:
        # A dataclass ignores `weight = 5` in a subclass, and would keep the parent's default.
        annotations = inspect.get_annotations(cls)
        fields: tuple[dataclasses.Field[Any], ...] = (
            dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        )
        for inherited in fields:
            if inherited.name in vars(cls):
                annotations.setdefault(inherited.name, inherited.type)
        cls.__annotations__ = annotations
        written = cls.__doc__ or ""
        pydantic.dataclasses.dataclass(cls, config=_VALIDATION, kw_only=True)
        cls.__doc__ = _Help(written)  # type: ignore[assignment]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        keys = given.kwargs if isinstance(given, ArgsKwargs) else given
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in cls.setting_names():
                details = {"key": str(key), "hint": suggest(str(key), cls.setting_names())}
                raise PydanticCustomError("unknown_key", "unknown key '{key}'. {hint}", details)
        return given

    @classmethod
    def setting_names(cls) -> list[str]:
        """The keys that it takes, in YAML and as arguments."""
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The default of each setting that has one, as plain data."""
        return {
            name: _plain(_validated_default(field))
            for name, field in cls.__pydantic_fields__.items()  # type: ignore[attr-defined]
            if name in cls.setting_names() and not field.is_required()
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain data from which an equal object can be made."""
        return {key: _plain(getattr(self, key)) for key in self.setting_names()}


class Plugin(Settings):
    """Named in YAML by its class's name if it is ours, else as `my_module:MyClass`."""

    _builtins: ClassVar[list[type["Plugin"]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.is_builtin() and not cls.__dict__.get("abstract"):
            Plugin._builtins.append(cls)

    @classmethod
    def is_builtin(cls) -> bool:
        """Whether it is part of cisseg, and so goes by a short name."""
        return cls.__module__.startswith("cisseg.")

    @classmethod
    def plugin_name(cls) -> str:
        """Its `name` in YAML."""
        return cls.__name__.lower() if cls.is_builtin() else f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def builtins(cls) -> dict[str, type[Self]]:
        """cisseg's own subclasses of this class, by name."""
        return {kind.plugin_name(): kind for kind in Plugin._builtins if issubclass(kind, cls)}

    @classmethod
    def create(cls, spec: Any) -> Self:
        """Make an instance from a name, or from a mapping of `name` and settings."""
        if isinstance(spec, cls):
            return spec
        settings = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        name = settings.pop("name", None)
        if not isinstance(name, str):
            raise ValueError("expected a name, or a mapping with 'name' and its settings")
        return cls._find(name)(**{str(key): value for key, value in settings.items()})

    @classmethod
    def _find(cls, name: str) -> type[Self]:
        module, colon, attribute = name.partition(":")
        if not colon:
            known = cls.builtins()
            if name.lower() not in known:
                raise ValueError(f"unknown {cls.__name__.lower()} '{name}'. {suggest(name, known)}")
            return known[name.lower()]
        try:
            found = getattr(import_module(module), attribute)
        except (ImportError, AttributeError, TypeError) as error:
            raise ValueError(
                f"cannot import '{name}': {error}. Install its module or put it in this folder."
            ) from error
        if not (isinstance(found, type) and issubclass(found, cls)):
            raise ValueError(f"'{name}' must be a subclass of {cls.__module__}.{cls.__name__}")
        return found

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.plugin_name(), **super().to_dict()}


class Setting(NamedTuple):
    """One setting, as `help()` and the config reference show it."""

    key: str
    required: bool
    default: str
    """As YAML would give it. Empty if it is none, or has settings of its own."""
    meaning: str


def describe_settings(kind: type[Settings]) -> list[Setting]:
    """The settings of `kind`, each with its default and its docstring."""
    meanings, described = field_docstrings(kind), []
    for name in (field.name for field in dataclasses.fields(kind)):  # type: ignore[arg-type]
        field: FieldInfo = kind.__pydantic_fields__[name]  # type: ignore[attr-defined]
        default = "" if field.is_required() else _shown_default(field)
        meaning = meanings.get(name, "")
        described.append(Setting(field.alias or name, field.is_required(), default, meaning))
    return described


def _shown_default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings) or value is None:
        return ""
    if isinstance(value, list):
        value = [item.plugin_name() if isinstance(item, Plugin) else item for item in value]
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _help_entry(setting: Setting) -> str:
    default = "required" if setting.required else setting.default and f"default {setting.default}"
    heading = f"{setting.key} ({default})" if default else setting.key
    meaning = re.sub(r"\[([^]]+)\]\((\w+\.md)\S*?\)", r"\1 (docs/\2)", setting.meaning)
    text = f"{heading}: {meaning}" if meaning else heading
    return textwrap.fill(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)


def describe_errors(
    failure: pydantic.ValidationError, origin: Callable[[Sequence[object]], str] = lambda _: ""
) -> str:
    """A line for each of the first few errors: its `origin`, its key, and what is wrong."""
    lines = []
    for error in failure.errors()[:5]:
        key = error["loc"]
        if error["type"] == "unknown_key":
            key = (*key, error["ctx"]["key"])
        message = error["msg"].removeprefix("Value error, ")
        if isinstance(error["input"], str | None) and error["type"] != "value_error":
            message += f" (got {error['input'] or 'nothing'})"
        where = [part for part in (origin(key), ".".join(map(str, key))) if part]
        lines.append(": ".join([*where, message]))
    return "\n".join(dict.fromkeys(lines))


def _validated_default(field: FieldInfo) -> Any:
    """As an instance would hold it: 1.0 where a float's default is written as 1."""
    # In a list, because pydantic takes no config for a bare dataclass.
    listed: Any = GenericAlias(list, field.rebuild_annotation())
    adapter = pydantic.TypeAdapter(listed, config=_VALIDATION)
    return adapter.validate_python([field.get_default(call_default_factory=True)])[0]


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return to_jsonable_python(value)
