"""A function call in a process of its own, which can crash without harm to this one."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from cisseg.errors import CissegError, Interrupted


class Worker:
    """Starts a call in a new process, which logs at this one's level and ends when this one does.

    Args:
        function: What to call. The new process imports it by name.
        arguments: Its arguments.
        label: Goes before each line that the new process logs.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, label: str = "") -> None:
        # A spawned process gets this one's sys.path, and with it the plug-ins.
        context = multiprocessing.get_context("spawn")
        self.answers, sender = context.Pipe(duplex=False)
        level = logging.getLogger("cisseg").getEffectiveLevel()
        self.process = context.Process(
            target=_work, args=(function, arguments, sender, level, label)
        )
        self.process.start()
        sender.close()

    def result(self, seconds: float | None = None) -> Any:
        """Wait for the function's result. A process that ends without one is a CissegError.

        Args:
            seconds: After this long, kill the process and raise TimeoutError. Default: no limit.
        """
        try:
            if not self.answers.poll(seconds):
                self.process.kill()
                raise TimeoutError
            return self.answers.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            raise CissegError(f"Its process ended early, with exit code {code}.") from None
        except KeyboardInterrupt:
            self.process.terminate()
            raise
        finally:
            self.process.join()
            self.answers.close()


def _work(
    function: Callable[..., Any], arguments: Any, sender: Connection, level: int, label: str
) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.basicConfig(format=label.replace("%", "%%") + "%(message)s")
    logging.getLogger("cisseg").setLevel(level)
    try:
        result = function(*arguments)
    except Interrupted as interruption:
        raise SystemExit(128 + interruption.signal_number) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    with suppress(BrokenPipeError):  # The parent has just died.
        sender.send(result)


def _end_with_parent() -> None:
    """A parent that is killed tells nobody, and its worker would hold a GPU for days."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)  # A run that is training saves first.
