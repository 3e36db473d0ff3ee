"""Progress bars that suit a terminal, a notebook and a log file."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm
from tqdm.asyncio import tqdm as text_bar
from tqdm.auto import tqdm as screen_bar

SECONDS_BETWEEN_LINES = 60


class _LoggedBar(tqdm):
    """A log cannot redraw a line, so it gets a new one now and then, and none for brief work."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._last_line = time.monotonic()
        super().__init__(*arguments, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._write_line()
        return False

    def clear(self, nolock: bool = False) -> None:
        """There is nothing to take back."""

    def close(self) -> None:
        if not self.disable and self.leave:
            self._write_line()
        self.leave = False  # Or tqdm would end the line once more.
        super().close()

    def _write_line(self) -> None:
        self._last_line = time.monotonic()
        print(self, file=sys.stderr, flush=True)


def progress(
    iterable: Iterable[Any] | None = None,
    description: str = "",
    total: int | None = None,
    unit: str = "it",
    initial: int = 0,
    leave: bool = True,
    hidden: bool = False,
) -> "tqdm[Any]":
    """A tqdm bar over `iterable`, or without one a bar to `update` by hand.

    Args:
        description: What is being done.
        total: How many `unit`s there are, if `iterable` has no length.
        initial: How many were done before, as on a resume.
        leave: Whether the finished bar stays on the screen, or gets a closing line in a log.
        hidden: Show nothing, as in all processes but the first.
    """
    options: dict[str, Any] = {
        "desc": description,
        "total": total,
        "unit": unit,
        "initial": initial,
        "leave": leave,
        "disable": hidden,
        "mininterval": 1,
    }
    in_notebook = screen_bar is not text_bar
    if in_notebook or sys.stderr.isatty():
        return screen_bar(iterable, **options)
    return _LoggedBar(iterable, ncols=0, **options)  # With no columns it draws no bar.
