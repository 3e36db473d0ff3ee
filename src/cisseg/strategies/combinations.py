"""What a list of strategies amounts to."""

from collections.abc import Sequence

from cisseg.models import Heads
from cisseg.strategies.cil import CIL
from cisseg.strategies.replay import Replay
from cisseg.strategies.strategy import Strategy


def CILReplay(size: int = 32) -> list[Strategy]:
    """The paper's CIL+R."""
    return [CIL(), Replay(size=size)]


def method_title(strategies: Sequence[Strategy], joint: bool = False) -> str:
    titles = ["Joint"] * joint + [strategy.title for strategy in strategies]
    return "+".join(titles).replace("+Replay ", "+R ") or "Naive"


def preferred_heads(strategies: Sequence[Strategy]) -> Heads:
    preferences = {strategy.heads for strategy in strategies} - {None}
    return "per_task" if preferences == {"per_task"} else "shared"
