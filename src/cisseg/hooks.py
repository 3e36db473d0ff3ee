"""Finds methods that were meant as hooks, but that nothing will ever call."""

import inspect
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from types import CodeType

from cisseg.errors import CissegError

# The hooks of Avalanche, Mammoth, Lightning and their kin, and the nearest of ours.
_FOREIGN = {
    r"(on_)?(after|post)_(backward|grad\w*)|(on_)?before_optim\w*": "before_update",
    r"(on_)?(after|post)_(training_iteration|step|batch|optim\w*)|\w+_batch_end": "after_update",
    r"(on_)?(after|post|end|finish)_(train\w*|task|exp\w*)|on_\w+_end|end|teardown": "end_task",
    r"(on_)?(before|pre|begin|start)_(train\w*|task|exp\w*)|on_\w+_(start|begin)": "begin_task",
    r"begin|setup|configure_optimizers": "begin_task",
    r"(on_)?before_(forward|batch)|augment|transform": "edit_batch",
    r"observe|forward|criterion|penalty|training_step|(\w+_)?loss(es)?": "losses",
    r"(on_)?(before_backward|after_forward)": "losses",
}
_LIKE_A_HOOK = re.compile(r"(on|before|after|begin|end|pre|post)_\w+")


def refuse_stray_hooks(kind: type, base: type, hooks: Sequence[str]) -> None:
    """Refuse a name in `kind` that looks like a hook or a switch of `base`, and is none.

    A name that the class's own code uses is a helper, whatever it is called.
    """
    members = [
        (name, member)
        for parent in kind.__mro__
        if parent not in base.__mro__
        for name, member in vars(parent).items()
    ]
    used = {name for own, member in members for name in _names_in(member) if name != own}
    switches = [name for name in inspect.get_annotations(base) if name not in hooks]
    for name, member in members:
        if name.startswith("_") or name in used or hasattr(base, name):
            continue
        if not any(_code_of(member)):
            for switch in get_close_matches(name, switches, n=1, cutoff=0.85):
                raise CissegError(f"{kind.__name__}.{name} has no effect. Did you mean `{switch}`?")
        elif nearest := _nearest_hook(name, hooks):
            raise CissegError(
                f"{kind.__name__}.{name} is no hook, and would never be called. Did you mean "
                f"`{nearest}`? The hooks are {', '.join(hooks)}. If it is a helper for other "
                "code, start its name with an underscore."
            )


def _nearest_hook(name: str, hooks: Sequence[str]) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if misspelt := get_close_matches(words, hooks, n=1, cutoff=0.8):
        return misspelt[0]
    for hook in hooks:
        if sorted(hook.split("_")) == sorted(words.split("_")):
            return hook
    for pattern, hook in _FOREIGN.items():
        if hook in hooks and re.fullmatch(pattern, words):
            return hook
    if _LIKE_A_HOOK.fullmatch(words):
        return get_close_matches(words, hooks, n=1, cutoff=0)[0]
    return None


def names_used(code: CodeType) -> set[str]:
    """The globals and attributes that a function names, and its strings, inner functions' too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= names_used(constant)
        elif isinstance(constant, str):
            names.add(constant)
    return names


def _names_in(member: object) -> set[str]:
    return {name for code in _code_of(member) for name in names_used(code)}


def _code_of(member: object) -> Iterator[CodeType]:
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    if code := getattr(inspect.unwrap(function), "__code__", None):  # type: ignore[arg-type]
        yield code
