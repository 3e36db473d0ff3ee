"""A pretrained encoder from timm under a ready decoder."""

import logging
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from cisseg.errors import CissegError, suggest
from cisseg.models.decoders import DecoderName, LinearDecoder, SmpDecoder, is_pyramid
from cisseg.models.model import RGB, Model
from cisseg.models.timm_encoder import (
    Layout,
    TimmEncoder,
    find_layout,
    is_flat,
    map_strides,
    renamed,
)
from cisseg.models.weights import timm_weights

log = logging.getLogger(__name__)

_KEYS = {"encoder_name": "encoder", "decoder_name": "decoder"}
"""These two settings go by the names of `Model`'s methods, so their attributes cannot."""

_FEWEST_MAPS = {"linear": 1, "pspnet": 1, "deeplabv3": 1, "fpn": 4}


class Timm(Model):
    """Any timm encoder under a linear head or a decoder of segmentation-models-pytorch.

    For example, `Timm(encoder="resnet18", decoder="fpn")`. See [models](models.md).
    """

    # Not `pretrained`: a benchmark's `none` is meant for the model that this one replaces.
    inherits: ClassVar[tuple[str, ...]] = ("heads",)

    pretrained: str = "imagenet"
    """`imagenet` (the encoder's published weights, whatever their data), `none`, or a file."""
    encoder_name: str = Field("resnet18.a1_in1k", alias="encoder")
    """timm's name, with or without the tag of its weights."""
    decoder_name: DecoderName = Field("linear", alias="decoder")
    """`linear`, or one of [segmentation-models-pytorch's](models.md#decoders)."""
    freeze: bool = False
    """Keep the encoder's weights and BatchNorm statistics as they are."""
    stages: PositiveInt | None = None
    """Use only this many of the encoder's stages, or of a plain transformer's blocks."""
    blocks: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    """The maps that the decoder gets, by timm's numbers from 0, in place of `stages`."""
    width: Annotated[int, Field(ge=16, le=4096)] = 256
    """The decoder's channels. `linear` has none."""
    enlarge: Annotated[float, Field(ge=0.25, le=8)] = 1
    """The encoder sees the image resized by this factor."""

    def __post_init__(self) -> None:
        self.encoder_name = _tagged(self.encoder_name.removeprefix("timm/"))
        if self.stages and self.blocks:
            raise ValueError("give `stages` or `blocks`, not both; set the other to null")
        if self.blocks and self.blocks != sorted(set(self.blocks)):
            raise ValueError("`blocks` must ascend")
        if self.decoder_name == "fpn" and self.width % 64:
            raise ValueError("fpn's `width` must be a multiple of 64")

    @classmethod
    def setting_names(cls) -> list[str]:
        return [_KEYS.get(name, name) for name in super().setting_names()]

    def to_dict(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for name, key in _KEYS.items()}
        return {"name": self.plugin_name()} | {
            key: values.get(key, getattr(self, key)) for key in self.setting_names()
        }

    @property
    def stride(self) -> int:  # type: ignore[override]
        """An encoder that resizes its input needs no padding."""
        return self._input_multiple() if self.enlarge == 1 else 1

    @property
    def min_batch_size(self) -> int:  # type: ignore[override]
        """After a global pooling, a BatchNorm sees a single value for each image."""
        return 2 if self.decoder_name in ("upernet", "deeplabv3", "deeplabv3plus") else 1

    def normalization(self) -> tuple[RGB, RGB]:
        import timm

        published: Any = timm.get_pretrained_cfg(self.encoder_name)
        return (
            (tuple(published.mean), tuple(published.std)) if published else super().normalization()
        )

    def encoder(self) -> nn.Module:
        encoder = TimmEncoder(self._layout(), self.enlarge, self._input_multiple())
        return encoder.requires_grad_(False) if self.freeze else encoder

    def decoder(self, classes: int) -> nn.Module:
        layout = self._layout()
        if self.decoder_name == "linear":
            return LinearDecoder(layout.channels, classes)
        return SmpDecoder(self.decoder_name, layout.channels, layout.strides, self.width, classes)

    def imagenet_weights(self) -> dict[str, Tensor]:
        return timm_weights(self.encoder_name)

    def adapt_pretrained(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return renamed(weights, self._layout())

    def load_pretrained(self, encoder: nn.Module) -> None:
        if self.pretrained.lower() == "none":
            log.warning("%s starts from random weights: model.pretrained=none.", self.encoder_name)
        super().load_pretrained(encoder)

    def _layout(self) -> Layout:
        indices = self._map_indices()
        fewest = _FEWEST_MAPS.get(self.decoder_name, 2)
        stages = [index for index in indices if map_strides(self.encoder_name)[index] > 2]
        if self.decoder_name != "linear" and not fewest <= len(stages) <= 4:
            takes = "4" if fewest == 4 else f"{fewest} to 4"
            raise CissegError(
                f"model.decoder: {self.decoder_name} takes {takes} stages or blocks, and "
                f"these settings give it {len(stages)}. Change model.stages or model.blocks."
            )
        return find_layout(self.encoder_name, tuple(indices))

    def _map_indices(self) -> list[int]:
        strides = map_strides(self.encoder_name)
        if self.blocks:
            if self.blocks[-1] >= len(strides):
                raise CissegError(
                    f"model.blocks: {self.encoder_name} has maps 0 to {len(strides) - 1}."
                )
            return self.blocks
        # A stem's maps, at full or half size, cost much and say little.
        stages = [index for index, stride in enumerate(strides) if stride > 2]
        if (self.stages or 0) > len(stages):
            raise CissegError(f"model.stages: {self.encoder_name} has only {len(stages)}.")
        stages = stages[: self.stages]
        if not is_flat(self.encoder_name):
            return stages
        if self.decoder_name == "linear":
            return stages[-1:]
        return sorted({stages[(len(stages) * quarter - 1) // 4] for quarter in (1, 2, 3, 4)})

    def _input_multiple(self) -> int:
        layout = self._layout()
        is_halved = (
            self.decoder_name != "linear"
            and len(layout.strides) >= 4
            and not is_pyramid(layout.strides)
        )
        return layout.tile or layout.strides[-1] * (2 if is_halved else 1)


def _tagged(name: str) -> str:
    """With the tag of its default weights, so that a run records which ones it had."""
    import timm

    architecture, _, tag = name.partition(".")
    if architecture not in timm.list_models():
        raise ValueError(f"timm has no encoder '{name}'. {suggest(name, timm.list_models())}")
    tagged = timm.list_models(f"{architecture}.*", include_tags=True)
    if tag and name not in tagged:
        raise ValueError(f"timm has no weights '{name}'. {suggest(name, tagged)}")
    published = timm.get_pretrained_cfg(name)
    return f"{architecture}.{published.tag}" if published and published.tag else name
