"""Pretrained weights, from a file, an address or timm's collection on Hugging Face."""

import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor

from cisseg.errors import CissegError
from cisseg.files import cache_folder

log = logging.getLogger(__name__)

_WITHOUT_DOWNLOAD = (
    "Fetch the file elsewhere and set model.pretrained=FILE, or train from scratch with "
    "model.pretrained=none."
)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors in a `.safetensors` file, or in a state dict that torch saved."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise CissegError(f"{path} is damaged, or holds more than tensors.") from error
    if isinstance(stored, Mapping):
        stored = stored.get("state_dict", stored)
    if not isinstance(stored, Mapping):
        raise CissegError(f"{path} does not hold a state dict.")
    return {str(name): value for name, value in stored.items() if isinstance(value, Tensor)}


def download(url: str) -> Path:
    """The cached copy of the file at `url`, fetched on first use."""
    path = cache_folder() / "pretrained" / url.rpartition("/")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.info("Downloading %s, which has a licence of its own", url)
            try:
                torch.hub.download_url_to_file(url, str(path))
            except OSError as error:
                raise CissegError(f"Cannot download {url}: {error}\n{_WITHOUT_DOWNLOAD}") from error
    return path


def timm_weights(name: str) -> dict[str, Tensor]:
    """The published weights of timm's model `name`, through Hugging Face's cache."""
    import timm

    try:
        # Loading weights must not move the run's random numbers.
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # The hub's client raises errors of many unrelated kinds.
        raise CissegError(
            f"Cannot get the weights of timm/{name} from Hugging Face: {error}\n{_WITHOUT_DOWNLOAD}"
        ) from error
