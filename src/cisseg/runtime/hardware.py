"""The device, and what it can do."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from cisseg import __version__
from cisseg.errors import CissegError
from cisseg.runtime import distributed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Hardware":
        chosen = _device(str(device))
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            _keep_freed_memory()
            has_bf16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        return cls(chosen, has_bf16 if precision == "auto" else precision == "bf16")

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture autocast's cache, and each weight is used once anyway.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def seed(self, seed: int) -> None:
        """Seed this device alone, which is much quicker than `torch.manual_seed`."""
        if self.is_cuda:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def describe(self) -> dict[str, Any]:
        """Everything outside the settings that can change a result's last digits."""
        cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        return {
            "cisseg": __version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            "device": torch.cuda.get_device_name(self.device) if self.is_cuda else cpu,
            "precision": "bf16" if self.bf16 else "fp32",
            "threads": None if self.is_cuda else torch.get_num_threads(),
            "processes": distributed.count(),
        }


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number.isdecimal() or name == "cuda"):
        raise CissegError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise CissegError(
            f"There is no cuda:{index}: torch sees {torch.cuda.device_count()} GPUs. "
            "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which must then zero them in every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Lets cuDNN time its algorithms. Not for evaluation, whose scores must repeat."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@cache
def can_compile(device: torch.device) -> bool:
    """Whether a C compiler, and on a GPU Triton, really work here."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:
        log.warning("Training without torch.compile, which fails here: %.200s", error)
        return False
    return True
