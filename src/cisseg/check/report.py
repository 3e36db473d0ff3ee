"""Runs the check's parts, each in a process of its own, and prints what they find."""

import io
import logging
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib.metadata import distributions
from pathlib import Path

import torch

from cisseg.check import parts
from cisseg.check.parts import Finding, Setting
from cisseg.errors import CissegError
from cisseg.runtime import nvidia
from cisseg.runtime.hardware import Hardware
from cisseg.runtime.worker import Worker
from cisseg.version import __version__

Part = Callable[[Setting], Finding]

_SECONDS_IN_ALL = 290
_SECONDS_FOR_A_PART = 90  # But for the last, which compiles, and gets all that is left.
_PACKAGES = ("torchvision", "triton", "numpy", "pillow", "pydantic", "timm")
_FOLDERS = re.compile(
    r"""(?P<address>https?://\S+)|(?<!\w)(?:[A-Z]:|~)?(?:[/\\][^\s/\\'":]+)+[/\\]"""
)
_PARTS: dict[str, Part] = {
    "precision": parts.precision,
    "capture": parts.capture,
    "resuming": parts.resuming,
    "evaluation": parts.evaluation,
    "plain step": parts.baseline,
    "our step": parts.step,
}


def run_check(device: str = "auto", small: bool = False) -> bool:
    """Try training on generated data, print a report, and return whether all of it worked.

    It takes at most five minutes. The report names no user and no folder. It starts processes, so
    a script must call it under `if __name__ == "__main__":`.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        small: Time the step on small crops, for a card with little memory.
    """
    deadline = time.monotonic() + _SECONDS_IN_ALL
    print(_software(), _driver(), "", sep="\n", flush=True)

    def attempt(name: str, part: Part, seconds: float) -> Finding:
        finding = _in_a_process(part, device, small, min(seconds, deadline - time.monotonic()))
        _print_line(name, finding)
        return finding

    if attempt("device", _describe, _SECONDS_FOR_A_PART).verdict != "ok":
        print("\nNothing else can be tried on this device.")
        return False
    findings = {
        name: attempt(name, part, _SECONDS_IN_ALL if part is parts.step else _SECONDS_FOR_A_PART)
        for name, part in _PARTS.items()
    }
    plain, ours = findings["plain step"].seconds, findings["our step"].seconds
    print()
    if plain and ours:
        print(f"Our step is {plain / ours:.2f} times as fast as plain PyTorch's.")
    failed = [name for name, finding in findings.items() if finding.verdict == "FAILED"]
    print(f"Failed: {', '.join(failed)}." if failed else "All that was tried works.")
    return not failed


def _in_a_process(part: Part, device: str, small: bool, seconds: float) -> Finding:
    """An error on a GPU can break CUDA for the rest of a process, and a driver can hang."""
    if seconds < 1:
        return Finding("FAILED", "no time was left for it")
    with tempfile.TemporaryDirectory() as folder:
        try:
            return Worker(_try, part, device, small, Path(folder)).result(seconds)
        except CissegError as error:
            return Finding("FAILED", str(error))
        except TimeoutError:
            again = " torch keeps what it has compiled, so try again." * (part is parts.step)
            return Finding("FAILED", f"It did not finish in {seconds:.0f} s.{again}")


def _try(part: Part, device: str, small: bool, folder: Path) -> Finding:
    os.environ["CISSEG_CACHE"] = str(folder / "cache")
    logging.disable()
    try:
        with redirect_stderr(io.StringIO()):  # Progress bars would break up the report.
            return part(Setting(Hardware.choose(device), folder, small))
    except CissegError as error:
        return Finding("FAILED", str(error))
    except Exception as error:
        return Finding("FAILED", f"{type(error).__name__}: {str(error).strip()[:600]}")


def _describe(setting: Setting) -> Finding:
    hardware = setting.hardware
    if not hardware.is_cuda:
        return Finding("ok", f"{hardware}; compiling is not tried, as a CPU does without it")
    card = torch.cuda.get_device_properties(hardware.device)
    free, _ = torch.cuda.mem_get_info(hardware.device)
    return Finding(
        "ok",
        f"{hardware}; compute capability {card.major}.{card.minor}; "
        f"{free / 1e9:.1f} of {card.total_memory / 1e9:.1f} GB free",
    )


def _software() -> str:
    found = {name: [d.version for d in distributions(name=name)] for name in _PACKAGES}
    packages = ", ".join(f"{name} {versions[0]}" for name, versions in found.items() if versions)
    return (
        f"cisseg {__version__}, Python {platform.python_version()}, {platform.system()} on "
        f"{platform.machine()} with {os.cpu_count()} cores\ntorch {torch.__version__}, {packages}"
    )


def _driver() -> str:
    cuda = nvidia.driver_cuda()
    if cuda is None:
        return "No NVIDIA driver"
    release = nvidia.driver_release() or "of unknown release"
    return f"NVIDIA driver {release}, for CUDA up to {cuda[0]}.{cuda[1]}"


def _print_line(name: str, finding: Finding) -> None:
    head = f"{name:<12}{finding.verdict:<9}"
    print(head + _anonymous(finding.detail).replace("\n", "\n" + " " * len(head)), flush=True)


def _anonymous(text: str) -> str:
    """Errors name files. Keep a path's last part, and not even that if it holds the user's name."""
    home = Path.home()
    text = text.replace(str(home), "/home") if home.name else text
    text = _FOLDERS.sub(lambda match: match["address"] or ".../", text)
    names = {home.name, os.environ.get("USER"), os.environ.get("USERNAME"), platform.node()}
    for name in filter(None, names):
        text = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(name)}(?![a-zA-Z0-9])", "...", text)
    return text
