"""The device, and what it can do."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from cisseg.errors import CissegError
from cisseg.runtime import distributed
from cisseg.runtime.nvidia import why_unusable
from cisseg.version import __version__


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision in which networks run on it."""

    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Hardware":
        """From a config's `device` and `train.precision`."""
        chosen = _device(str(device))
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            has_bf16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        return cls(chosen, has_bf16 if precision == "auto" else precision == "bf16")

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture autocast's cache, and each weight is used once anyway.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def seed(self, seed: int) -> None:
        """Seed the CPU and this device alone, which is much quicker than `torch.manual_seed`."""
        torch.default_generator.manual_seed(seed)
        if self.is_cuda:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    @contextmanager
    def convolutions(self, tuned: bool = False) -> Iterator[None]:
        """Keeps fp32 from meaning TF32, as it does in cuDNN by default.

        With `tuned`, cuDNN times its algorithms. That is not for evaluation, which must repeat.
        """
        cudnn = torch.backends.cudnn
        before = cudnn.benchmark, cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        cudnn.benchmark, cudnn.allow_tf32 = tuned, False
        try:
            yield
        finally:
            cudnn.benchmark, cudnn.allow_tf32 = before

    def __str__(self) -> str:
        facts = self.describe()
        threads = "" if self.is_cuda else f", {facts['threads']} threads"
        processes = f", in {facts['processes']} processes" if facts["processes"] > 1 else ""
        return f"{self.device} ({facts['device']}{threads}) in {facts['precision']}{processes}"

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
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if name not in ("auto", "cuda") and not (kind == "cuda" and number.isdecimal()):
        raise CissegError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    # Otherwise `auto` would train on the CPU for weeks, beside an idle card.
    if cause := why_unusable(index):
        raise CissegError(cause)
    if name == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise CissegError(
            f"There is no cuda:{index}: torch sees {torch.cuda.device_count()} GPUs. "
            "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)
