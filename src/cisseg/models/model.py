"""What cisseg needs to know about an architecture."""

from pathlib import Path
from typing import ClassVar, Literal

from torch import Tensor, nn

from cisseg.errors import CissegError, some
from cisseg.files import file_digest
from cisseg.models.weights import download, read_weights
from cisseg.settings import Plugin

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

    def imagenet_weights(self) -> dict[str, Tensor]:
        """The tensors that `pretrained: imagenet` stands for. By default, `imagenet_url`'s."""
        if self.imagenet_url is None:
            raise CissegError(f"{type(self).__name__} has no ImageNet weights to download.")
        return read_weights(download(self.imagenet_url))

    def adapt_pretrained(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renames a pretrained file's tensors to the encoder's names."""
        return weights

    def pretrained_identity(self) -> str:
        """Tells pretrained files apart by content, wherever they lie."""
        if self.pretrained.lower() in ("none", "imagenet"):
            return self.pretrained.lower()
        return f"sha256:{file_digest(self._pretrained_file())}"

    def load_pretrained(self, encoder: nn.Module) -> None:
        """Gives `encoder` the weights that `pretrained` names. A missing tensor is an error."""
        if self.pretrained.lower() == "none":
            return
        if self.pretrained.lower() == "imagenet":
            weights = self.adapt_pretrained(self.imagenet_weights())
        else:
            weights = self.adapt_pretrained(read_weights(self._pretrained_file()))
        needed = {k: v for k, v in encoder.state_dict().items() if "num_batches_tracked" not in k}
        if bad := [k for k, v in needed.items() if k not in weights or weights[k].shape != v.shape]:
            raise CissegError(
                f"model.pretrained: {self.pretrained} does not fit {type(self).__name__}'s "
                f"encoder. Missing or of another shape: {some(bad)}."
            )
        encoder.load_state_dict({key: weights[key] for key in needed}, strict=False)

    def _pretrained_file(self) -> Path:
        path = Path(self.pretrained).expanduser()
        if not path.is_file():
            raise CissegError(f"model.pretrained: '{path}' is not a file, 'imagenet' or 'none'.")
        return path
