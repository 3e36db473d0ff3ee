"""How each task is trained. The defaults are the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from cisseg.settings import Settings, describe_errors

_CropSide = Annotated[int, Field(ge=16, le=8000)]
_Scale = Annotated[float, Field(ge=1)]
_Decay = Annotated[float, Field(ge=0, lt=1)]
_ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)

# These change how fast a run goes, or how much a crash loses, and may differ on a resume.
_OPERATIONAL = ("compile", "capture", "data_on_device", "checkpoint_seconds", "reuse_first_task")
_SAME_FOR_ALL_TASKS = ("later", "precision")


class Recipe(Settings):
    """How each task is trained: a config's `train`. The defaults are those of Kalb et al. 2021."""

    epochs: NonNegativeInt = 250
    """At most this many passes over each task's images. With 0, a task takes no step."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 6
    """Samples in a step, over all processes."""
    crop: tuple[_CropSide, _CropSide] = (512, 1024)
    """`[height, width]` of a training sample."""
    scale: tuple[_Scale, _Scale] = (1, 2)
    """The range of zoom. At 1, the image's largest window of the crop's shape fills the crop.
    Whole images are scored at the zoom in this range that is nearest to their own size."""
    area: tuple[PositiveFloat, PositiveFloat] | None = None
    """Draw training windows as torchvision's `RandomResizedCrop` does, with this range as its
    `scale`, and score at a zoom of 1. Default: draw them by zoom."""
    flip: bool = True
    """Mirror half of the samples."""
    optimizer: Annotated[Literal["adam", "adamw", "sgd"], _ANY_CASE] = "adam"
    """`adam` and `sgd` add weight decay to the gradient; `adamw` decouples it."""
    lr: PositiveFloat = 4e-4
    """The learning rate at the start of each task."""
    encoder_lr_scale: PositiveFloat = 1
    """Multiplies the learning rate of the encoder."""
    lr_power: NonNegativeFloat = 0.9
    """The polynomial schedule's power."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of each task's steps over which the learning rate rises from 0."""
    betas: tuple[_Decay, _Decay] = (0.9, 0.999)
    """Adam's decay rates."""
    momentum: _Decay = 0.9
    """SGD's momentum."""
    nesterov: bool = True
    """Whether SGD's momentum is Nesterov's."""
    weight_decay: NonNegativeFloat = 3e-4
    """Applies to every parameter that is trained."""
    class_weights: Annotated[float, Field(gt=1)] | None = None
    """c, to weight a class by 1 / ln(c + its share of pixels) as ENet does. Default: no weights."""
    holdout_every: PositiveInt = 5
    """Epochs between scorings of the hold-out. It is also scored after the last step."""
    patience: PositiveInt | None = 50
    """Stop after this many epochs without a better hold-out score, and keep the best weights.
    With `null`, or a hold-out too small to judge by, train to the end and keep the last."""
    later: dict[str, Any] = Field(default_factory=dict)
    """Other values of these keys for all tasks but the first, such as `{lr: 1e-3}`."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], _ANY_CASE] = "auto"
    """Of the network. `auto` is bf16 where the hardware has it. Losses are always fp32."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile` if the compiled step passes its check. `auto` tries on a GPU, where the
    task is long enough to repay it."""
    capture: Literal["auto"] | bool = "auto"
    """Replay the step as a CUDA graph. `auto` does if the graph passes its check; `true` skips the
    check."""
    data_on_device: Literal["auto"] | bool = "auto"
    """Hold a task's images on the GPU, or stream them. `auto` holds them if they fit."""
    checkpoint_seconds: NonNegativeFloat = 300
    """Time between checkpoints."""
    reuse_first_task: bool = True
    """Take the first task's weights from the cache if an identical training left them there."""

    def __post_init__(self) -> None:
        for name, bounds in (("scale", self.scale), ("area", self.area)):
            if bounds and bounds[0] > bounds[1]:
                raise ValueError(f"`{name}` is [smallest, largest]")
        if self.later:
            try:
                self.later = self.checked(self.later)
            except ValueError as error:
                raise ValueError(f"later: {error}") from None

    def checked(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """One task's `changes` to this recipe as plain values, or a ValueError that names a key."""
        for key in _SAME_FOR_ALL_TASKS:
            if key in changes:
                raise ValueError(f"`{key}` cannot differ between tasks")
        try:
            values = self.for_task(0, changes).to_dict()
        except ValidationError as failure:
            raise ValueError(describe_errors(failure)) from None
        return {key: values[key] for key in changes}

    def for_task(self, index: int, changes: Mapping[str, Any]) -> "Recipe":
        """That of the task at `index`: with `later` if it applies, then its own `changes`."""
        later = self.later if index else {}
        return Recipe(**{**self.to_dict(), "later": {}, **later, **changes})

    @property
    def scored_zoom(self) -> tuple[float, float]:
        """The zoom at which whole images may be scored. Windows by `area` lie around 1."""
        return self.scale if self.area is None else (1, 1)

    @property
    def largest_zoom(self) -> float:
        """That of the smallest windows."""
        return self.scale[1] if self.area is None else max(1, self.area[0] ** -0.5)

    def identity(self) -> dict[str, Any]:
        """The settings that define a result."""
        return defining(self.to_dict()) | {"later": defining(self.later)}

    def learning_rate(self, step: int, steps: int) -> float:
        """The rate at `step` of a task that has `steps`."""
        rise = min(1, (step + 1) / (self.warmup * steps + 1))
        return self.lr * rise * (1 - step / steps) ** self.lr_power


def defining(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a recipe's `settings` that can change a result."""
    return {key: value for key, value in settings.items() if key not in _OPERATIONAL}
