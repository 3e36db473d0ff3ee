"""Says why this torch cannot use the machine's NVIDIA card, and what to install instead."""

import ctypes
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

# From PYTORCH_RELEASES_CODE_CC in torch/cuda/__init__.py, and NVIDIA's compatibility guide.
_INSTALL = (
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl"
)
_CUDA_12_WHEEL = (
    f"torch for CUDA 12.6, which runs on compute capability 5.0 to 9.0: {_INSTALL}/cu126"
)
_CUDA_13_WHEEL = (
    f"torch for CUDA 13.0, which runs on compute capability 7.5 to 12: {_INSTALL}/cu130"
)
_UPDATE_DRIVER = "Update the driver to release 580 or later"

_NO_DEVICES_FOUND = 6  # An exit code of nvidia-smi.
_PCI_DEVICES = Path("/sys/bus/pci/devices")


def why_unusable(index: int = 0) -> str | None:
    """The cause and the remedy if there is an NVIDIA card that this torch cannot use, or None.

    Where there is a driver, this initialises CUDA. Call it before `torch.cuda.is_available`,
    which warns about a driver that does not start.

    Args:
        index: Which of the visible cards to look at. One that does not exist gives None.
    """
    driver = driver_cuda()
    if driver is None or torch.version.hip or _cards_are_hidden():
        return None
    if torch.version.cuda is None:
        cause = _wheel_without_cuda(driver) if _has_card() else None
    else:
        cause = _failure_to_start(driver, torch.version.cuda)
        if torch.cuda.is_initialized() and index < torch.cuda.device_count():
            cause = _missing_architecture(index, driver)
    return cause and f"{cause}\nTo work without the card, pass device=cpu."


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, or None without one. It initialises nothing."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(version)):
        return None  # The toolkit's stub, which is only for linking.
    return version.value // 1000, version.value % 1000 // 10


def driver_release() -> str | None:
    """The driver's release, such as 580.65.06, if nvidia-smi tells it."""
    answer = _nvidia_smi()
    return answer.stdout.partition("\n")[0].strip() if answer and not answer.returncode else None


def _wheel_without_cuda(driver: tuple[int, int]) -> str:
    cause = f"There is an NVIDIA card, but torch {torch.__version__} was built without CUDA."
    if driver[0] < 12:
        return f"{cause} {_UPDATE_DRIVER}, and install {_CUDA_13_WHEEL}"
    if driver[0] == 12:
        return f"{cause} For this driver, install {_CUDA_12_WHEEL}"
    return f"{cause} Install {_CUDA_13_WHEEL}\nFor an older card, install {_CUDA_12_WHEEL}"


def _failure_to_start(driver: tuple[int, int], wheel_cuda: str) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About architectures, which have a message below.
            torch.cuda.init()
    except RuntimeError as error:
        # Within a major version of CUDA, an older driver runs a newer wheel.
        if driver[0] < int(wheel_cuda.partition(".")[0]):
            # An old driver hides its cards from torch, so only nvidia-smi can rule them out.
            return _old_driver(driver, wheel_cuda) if _has_card(if_unknown=True) else None
        if _has_card():
            return (
                f"There is an NVIDIA card, but its driver does not start: {error}\n"
                "No other wheel will help. See whether nvidia-smi works, and whether "
                "CUDA_VISIBLE_DEVICES names a card. After an update of the driver, reboot."
            )
    return None


def _old_driver(driver: tuple[int, int], wheel_cuda: str) -> str:
    cause = (
        f"The NVIDIA driver is too old: it supports CUDA {driver[0]}.{driver[1]}, and torch "
        f"{torch.__version__} was built for CUDA {wheel_cuda}."
    )
    if driver[0] < 12:
        return f"{cause} {_UPDATE_DRIVER}."
    if driver[0] == 12:
        return f"{cause} {_UPDATE_DRIVER}, or install {_CUDA_12_WHEEL}"
    return f"{cause} Update the driver, or install {_CUDA_13_WHEEL}"


def _missing_architecture(index: int, driver: tuple[int, int]) -> str | None:
    capability, built = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
    if not built or any(_runs_on(architecture, capability) for architecture in built):
        return None
    cause = (
        f"{torch.cuda.get_device_name(index)} has compute capability {capability[0]}."
        f"{capability[1]}, and torch {torch.__version__} has kernels only for {', '.join(built)}."
    )
    if capability < (5, 0):
        return f"{cause} No torch that cisseg supports runs on so old a card."
    if capability < (10, 0):
        return f"{cause} Install {_CUDA_12_WHEEL}"
    if capability >= (13, 0):
        return f"{cause} Install a newer torch: https://pytorch.org/get-started/locally/"
    if driver[0] < 13:
        return f"{cause} {_UPDATE_DRIVER}, and install {_CUDA_13_WHEEL}"
    return f"{cause} Install {_CUDA_13_WHEEL}"


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm_86) runs within its major version, PTX (compute_86) on any later card."""
    kind, _, number = architecture.partition("_")
    built_for = divmod(int(number.rstrip("af")), 10)
    return built_for <= capability and (kind == "compute" or built_for[0] == capability[0])


def _cards_are_hidden() -> bool:
    """CUDA reads the list up to the first entry that is no number or UUID, such as -1."""
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def _has_card(if_unknown: bool = False) -> bool:
    """A driver alone proves nothing: a cluster's login node often has one."""
    answer = _nvidia_smi()
    if answer is None:
        return if_unknown or _card_on_the_bus()
    if answer.returncode in (0, _NO_DEVICES_FOUND):
        return answer.returncode == 0
    return _card_on_the_bus()


def _card_on_the_bus() -> bool:
    nvidia, display_controller = "0x10de", "0x03"
    return any(
        vendor.read_text().startswith(nvidia)
        and vendor.with_name("class").read_text().startswith(display_controller)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _nvidia_smi() -> subprocess.CompletedProcess[str] | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20)
    except subprocess.TimeoutExpired:  # It hangs on a card that has crashed.
        return None
