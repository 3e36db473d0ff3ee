"""The command line."""

import io
import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from cisseg.cli.arguments import parse
from cisseg.console import STAND_INS
from cisseg.errors import CissegError, Interrupted


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, by default that of the process, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=STAND_INS)
    arguments = parse(argv)
    is_first_process = os.environ.get("LOCAL_RANK", "0") == "0"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cisseg").setLevel(logging.INFO if is_first_process else logging.ERROR)
    # By default idle OpenMP threads spin so long that sharing cores slows training a hundredfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    sys.path.append(str(Path.cwd()))  # For plug-ins. Last, so that nothing here shadows a library.
    if _computes(arguments):
        from cisseg.runtime.allocator import keep_freed_memory

        keep_freed_memory()
    try:
        from cisseg.cli import commands  # After parsing, so that --help imports next to nothing.

        return getattr(commands, f"run_{arguments.command}")(arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CissegError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Interrupted as interruption:
        print("Stopped after saving. The same command resumes.", file=sys.stderr)
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT


def _computes(arguments: Namespace) -> bool:
    """Whether the command runs a network."""
    if arguments.command == "eval":
        return bool(arguments.recompute or arguments.on)
    return arguments.command in ("train", "sweep", "demo", "predict", "check")
