"""How each task is trained. The defaults are the paper's."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cisseg.settings import Settings

_CropSide = Annotated[int, Field(ge=16, le=8000)]
_Scale = Annotated[float, Field(ge=1)]
_ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)

# These change how fast a run goes, or how much a crash loses, and may differ on a resume.
_OPERATIONAL = ("compile", "data_on_device", "checkpoint_seconds", "reuse_first_task")


class Recipe(Settings):
    epochs: PositiveInt = 250
    """At most this many passes over each task's images."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 6
    """Rows in a step, over all processes."""
    crop: tuple[_CropSide, _CropSide] = (512, 1024)
    """`[height, width]` of a training row."""
    scale: tuple[_Scale, _Scale] = (1, 2)
    """The range of zoom. At 1, the image's largest window of the crop's shape fills the crop."""
    flip: bool = True
    """Mirror half of the rows."""
    optimizer: Annotated[Literal["adam", "adamw"], _ANY_CASE] = "adam"
    """`adam` adds weight decay to the gradient; `adamw` decouples it."""
    lr: PositiveFloat = 4e-4
    """The learning rate at the start of each task."""
    lr_power: NonNegativeFloat = 0.9
    """The polynomial schedule's power."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of each task's steps over which the learning rate rises from 0."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.9,
        0.999,
    )
    """Adam's decay rates."""
    weight_decay: NonNegativeFloat = 3e-4
    """Applies to every parameter that is trained."""
    class_weights: Annotated[float, Field(gt=1)] | None = None
    """c, to weight a class by 1 / ln(c + its share of pixels) as ENet does. Default: no weights."""
    holdout_every: PositiveInt = 5
    """Epochs between scorings of the hold-out. It is also scored after the last step."""
    patience: PositiveInt | None = 50
    """Stop after this many epochs without a better hold-out score, and keep the best weights.
    `null` trains to the end and keeps the last."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], _ANY_CASE] = "auto"
    """Of the network. `auto` is bf16 where the hardware has it. Losses are always fp32."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile`. `auto` does where the task is long enough to repay it."""
    data_on_device: Literal["auto"] | bool = "auto"
    """Hold a task's images on the GPU, or stream them. `auto` holds them if they fit."""
    checkpoint_seconds: NonNegativeFloat = 300
    """Time between checkpoints."""
    reuse_first_task: bool = True
    """Take the first task's weights from the cache if an identical training left them there."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("`scale` is [smallest, largest]")

    def identity(self) -> dict[str, Any]:
        """The settings that define a result."""
        return {key: value for key, value in self.to_dict().items() if key not in _OPERATIONAL}

    def learning_rate(self, step: int, steps: int) -> float:
        rise = min(1, (step + 1) / (self.warmup * steps + 1))
        return self.lr * rise * (1 - step / steps) ** self.lr_power
