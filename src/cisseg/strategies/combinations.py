"""What a list of strategies amounts to."""

import copy
from collections.abc import Sequence
from typing import Any

from cisseg.errors import CissegError
from cisseg.models import Heads
from cisseg.recipe import Recipe
from cisseg.strategies.cil import CIL
from cisseg.strategies.replay import Replay
from cisseg.strategies.strategy import Strategy


def CILReplay(size: int = 32) -> list[Strategy]:
    """CIL+R of Kalb et al. 2021: the list `[CIL(), Replay(size=size)]`, with `size` exemplars."""
    return [CIL(), Replay(size=size)]


def flatten(strategies: Any) -> list[Strategy]:
    """One strategy, or lists of them, as one list."""
    if isinstance(strategies, Strategy):
        return [strategies]
    if not isinstance(strategies, list | tuple):
        raise CissegError(f"Expected strategies such as [CIL()], and got {strategies!r}.")
    return [strategy for part in strategies for strategy in flatten(part)]


def combine(strategies: Sequence[Strategy], recipe: Recipe) -> list[Strategy]:
    """Copies, in which the settings that were left open have their values."""
    combined = []
    for position, strategy in enumerate(strategies):
        others = [*strategies[:position], *strategies[position + 1 :]]
        combined.append(copy.deepcopy(strategy))
        # A class's own `state = {}` would be shared by all runs in this process.
        vars(combined[-1])["state"] = copy.deepcopy(strategy.state)
        vars(combined[-1]).update(strategy.implied_settings(recipe, others))
    return combined


def method_title(strategies: Sequence[Strategy], joint: bool = False) -> str:
    """Their name in tables."""
    titles = ["Joint"] * joint + [strategy.title for strategy in strategies]
    return "+".join(titles).replace("+Replay ", "+R ") or "Naive"


def preferred_heads(strategies: Sequence[Strategy]) -> Heads:
    """A decoder per task only if none of them asks for a shared one, and one asks for that."""
    preferences = {strategy.heads for strategy in strategies} - {None}
    if unknown := preferences - {"shared", "per_task"}:
        raise CissegError(f"A strategy's `heads` is 'shared' or 'per_task', not {unknown.pop()!r}.")
    return "per_task" if preferences == {"per_task"} else "shared"
