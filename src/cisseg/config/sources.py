"""Reads and merges YAML files and overrides, and remembers where each key came from."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from cisseg.errors import CissegError, suggest
from cisseg.models import DEFAULT_MODEL, Model

SHIPPED = (Path(__file__).parent.parent / "configs").resolve()
_MAX_BYTES = 1 << 20
_MAX_VALUES = 100_000

Key = tuple[str, ...]


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert.

    YAML's own guesses misread `1e-5` as text, `010` as eight and a class named `no` as false.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"'{key.value}' is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), [*"~nN", ""]
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def _parse(content: str | bytes, source: object) -> Any:
    try:
        parsed = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        is_syntax = isinstance(error, yaml.scanner.ScannerError)
        hint = " Look for tabs, or no-break spaces from a web page." * is_syntax
        raise CissegError(f"{source}{line}: {error.problem}.{hint}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise CissegError(f"{source} is not YAML in UTF-8: {error}") from error
    pending, budget = [parsed], _MAX_VALUES
    while pending:  # Aliases can make a small file stand for an endless one.
        value, budget = pending.pop(), budget - 1
        pending += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        if budget < len(pending):
            raise CissegError(f"{source} expands to more than {_MAX_VALUES:,} values.")
    return parsed


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in the file at `path`. Scalars stay text, for the schema to convert."""
    if path.stat().st_size > _MAX_BYTES:
        raise CissegError(f"{path} is larger than 1 MB, the limit for a config.")
    content = _parse(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise CissegError(f"{path} must hold `key: value` lines.")
    return content


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    """The file `name` in the folder `beside`, with or without `.yaml`; else the shipped config."""
    shipped_name = Path(name).as_posix().removeprefix("configs/")
    for path in (beside / Path(name).expanduser(), SHIPPED / shipped_name):
        for candidate in (path, Path(f"{path}.yaml")):
            if candidate.is_file():
                return candidate
    shipped = [p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.yaml")]
    hint = suggest(shipped_name.removesuffix(".yaml"), sorted(shipped))
    raise CissegError(f"There is no config '{name}'. {hint}")


class Layers:
    """Settings in which a later layer wins. Mappings merge; lists and other values replace."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._files: set[Path] = set()
        self._origins: list[tuple[Key, str]] = []

    def add_file(self, path: Path, heirs: tuple[Path, ...] = ()) -> None:
        """Add the file at `path`, after its bases. `heirs` are the files that named it as base."""
        if path.resolve() in heirs:
            raise CissegError(f"{path} inherits from itself through `base`.")
        content = read_yaml(path)
        bases = content.pop("base", None) or []
        for base in bases if isinstance(bases, list) else [bases]:
            found = find_config(str(base), path.parent)
            # Applied again, a shared base would undo the files that came between.
            if found.resolve() not in self._files:
                self.add_file(found, (*heirs, path.resolve()))
        self._files.add(path.resolve())
        self.add(content, str(path))

    def add_override(self, override: str) -> None:
        """Add an `override` of the form `key=value`."""
        key, equals, value = override.partition("=")
        if not equals:
            raise CissegError(f"'{override}' is not of the form key=value, such as train.lr=1e-4.")
        self.add({key.strip(): _parse(value, f"'{override}'")}, "the command line")

    def add(self, settings: Mapping[str, Any], origin: str) -> None:
        """Keys may be dotted, and a number among their parts is a position in a list."""
        for key, value in settings.items():
            self._set(tuple(str(key).split(".")), copy.deepcopy(value), origin)

    def _set(self, key: Key, value: Any, origin: str) -> None:
        if key == ("model",) and isinstance(value, str):
            key = ("model", "name")
        if key == ("model", "name"):
            self._leave_model(value, origin)
        parent: Any = self.values
        for depth, part in enumerate(key):
            slot: Any = part
            if isinstance(parent, list):
                if not part.isdecimal() or int(part) >= len(parent):
                    name = ".".join(key[:depth])
                    raise CissegError(
                        f"{origin}: {name} is a list of {len(parent)}, so '{part}' must be a "
                        f"position from 0, as in {name}.0.{key[-1]}"
                    )
                slot = int(part)
            present = parent[slot] if isinstance(parent, list) else parent.get(slot)
            if depth < len(key) - 1:
                if not isinstance(present, dict | list):
                    parent[slot] = {} if present is None else {"name": present}
                parent = parent[slot]
            elif isinstance(value, dict) and isinstance(present, dict):
                for inner, item in value.items():
                    self._set((*key, str(inner)), item, origin)
            else:
                parent[slot] = value
                self._origins.append((key, origin))

    def _leave_model(self, name: Any, origin: str) -> None:
        """Another model does not inherit settings that only the old one has."""
        model = self.values.get("model") or {}
        if not isinstance(model, dict) or model.get("name", DEFAULT_MODEL.plugin_name()) == name:
            return
        successor = Model.builtins().get(str(name).lower(), Model)
        for key in set(model) - {"name", *successor.inherits}:
            if self.origin(("model", key)) != origin:
                del model[key]

    def folder(self, key: str) -> Path:
        """Where the relative paths under `key` start: beside its file, or in the working folder."""
        origin = Path(self.origin([key]))
        return origin.parent if origin.is_file() else Path()

    def origin(self, key: Sequence[object]) -> str:
        """The last layer that set `key`, something around it or something within it."""
        wanted = tuple(map(str, key))
        for known, origin in reversed(self._origins):
            if known[: len(wanted)] == wanted[: len(known)]:
                return origin
        return self._origins[-1][1] if self._origins else "the config"
