"""Turns Ctrl-C, SIGTERM and SIGHUP into a request that the loop honours between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# Slurm sends SIGUSR2, through submitit, shortly before a job's time is up.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@dataclass
class StopRequest:
    signal_number: int = 0


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return

    def remember(number: int, _: Any) -> None:
        if request.signal_number != getattr(signal, "SIGUSR2", None):  # It asks for a requeue.
            request.signal_number = number

    previous = {
        number: signal.signal(number, remember)
        for number in _SIGNALS
        if not (number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN)  # nohup
    }
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
