"""Says how two sets of settings differ."""

import json
from typing import Any

UNSET = "(unset)"


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that `key=value` uses."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {prefix: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= flatten(item, f"{prefix}.{key}" if prefix else str(key))
    return flat


def shown(value: Any) -> str:
    """As it would be typed in a config."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value)


def describe_differences(before: Any, now: Any) -> str:
    """A line for each key that differs; empty if none does."""
    old, new = flatten(before), flatten(now)
    lines = [
        f"  {_difference(key, old.get(key, UNSET), new.get(key, UNSET))}"
        for key in old | new
        if old.get(key, UNSET) != new.get(key, UNSET)
    ]
    return "\n".join(lines[:12] + [f"  and {len(lines) - 12} more"] * (len(lines) > 12))


def _difference(key: str, old: Any, new: Any) -> str:
    if key.startswith("scenario.") and key.endswith("data"):
        return f"{key}: other images or labels"
    if key.startswith("code.") and UNSET not in (old, new):
        return f"{key.removeprefix('code.')}: the plug-in's code was edited"
    return f"{key}: {shown(old)} → {shown(new)}"
