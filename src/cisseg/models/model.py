"""What cisseg needs to know about an architecture."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from filelock import FileLock
from torch import Tensor, nn

from cisseg.errors import CissegError, some
from cisseg.files import cache_folder, file_digest
from cisseg.settings import Plugin

log = logging.getLogger(__name__)

Heads = Literal["shared", "per_task"]
RGB = tuple[float, float, float]


class Model(Plugin):
    """Makes an encoder and decoders. The trainer seeds and assembles them."""

    abstract: ClassVar[bool] = True
    stride: ClassVar[int] = 1
    """Images are padded to a multiple of this."""
    min_batch_size: ClassVar[int] = 1
    imagenet_url: ClassVar[str | None] = None
    inherits: ClassVar[tuple[str, ...]] = ("pretrained", "heads")
    """The settings that it keeps when a later config puts it in another model's place."""

    pretrained: str = "none"
    """The encoder's first weights: `imagenet` (downloaded), `none`, or a file."""
    heads: Heads | None = None
    """`shared` or `per_task`; see [methods](methods.md#heads). Default: the strategies' choice."""

    def encoder(self) -> nn.Module:
        """Maps normalised images to a feature map, or to a list of them.

        Strategies and decoders get these maps, and must not change them in place. A parameter that
        is returned with `requires_grad` off stays frozen in every task.
        """
        raise NotImplementedError

    def decoder(self, classes: int) -> nn.Module:
        """Maps the encoder's output to logits, or to a list `[*maps, logits]`.

        PLOP distils the first of the maps, and the last is the classifier's input. The classifier
        is the last convolution, has a bias, and is all that depends on `classes`. Logits that are
        smaller than the image are enlarged for you.
        """
        raise NotImplementedError

    def normalization(self) -> tuple[RGB, RGB]:
        """The mean and standard deviation that the encoder expects, of pixels from 0 to 1."""
        return (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    def adapt_pretrained(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renames a pretrained file's tensors to the encoder's names."""
        return weights

    def pretrained_identity(self) -> str:
        """Tells pretrained files apart by content, wherever they lie."""
        if self.pretrained.lower() in ("none", "imagenet"):
            return self.pretrained.lower()
        return f"sha256:{file_digest(self._pretrained_file())}"

    def load_pretrained(self, encoder: nn.Module) -> None:
        if self.pretrained.lower() == "none":
            return
        path = self._pretrained_file()
        try:
            stored: Any = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise CissegError(f"{path} is damaged, or holds more than tensors.") from error
        if not isinstance(stored, Mapping):
            raise CissegError(f"{path} does not hold a state dict.")
        weights = self.adapt_pretrained(dict(stored.get("state_dict", stored)))
        needed = {k: v for k, v in encoder.state_dict().items() if "num_batches_tracked" not in k}
        if bad := [k for k, v in needed.items() if k not in weights or weights[k].shape != v.shape]:
            raise CissegError(
                f"{path} does not fit {type(self).__name__}'s encoder. "
                f"Missing or of another shape: {some(bad)}."
            )
        encoder.load_state_dict({key: weights[key] for key in needed}, strict=False)

    def _pretrained_file(self) -> Path:
        if self.pretrained.lower() == "imagenet":
            return self._download()
        path = Path(self.pretrained).expanduser()
        if not path.is_file():
            raise CissegError(f"model.pretrained: '{path}' is not a file, 'imagenet' or 'none'.")
        return path

    def _download(self) -> Path:
        if self.imagenet_url is None:
            raise CissegError(f"{type(self).__name__} has no ImageNet weights to download.")
        path = cache_folder() / "pretrained" / self.imagenet_url.rpartition("/")[2]
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                log.info("Downloading %s, which has a licence of its own", self.imagenet_url)
                try:
                    torch.hub.download_url_to_file(self.imagenet_url, str(path))
                except OSError as error:
                    raise CissegError(
                        f"Cannot download {self.imagenet_url}: {error}\nFetch it elsewhere and set "
                        "model.pretrained=FILE, or train from scratch with model.pretrained=none."
                    ) from error
        return path
