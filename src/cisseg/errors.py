"""Errors that a user can fix, and helpers for wording them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class CissegError(Exception):
    """Names a cause and its remedy. The command line prints it without a traceback."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them if none is near."""
    options = list(choices)
    if nearest := get_close_matches(word.lower(), options, n=1, cutoff=0.5):
        return f"Did you mean '{nearest[0]}'?"
    return f"Valid: {some(options, 20) or 'nothing'}."


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
