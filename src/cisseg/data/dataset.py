"""What cisseg needs to know about a dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from pydantic import PositiveInt

from cisseg.classes import VOID, Color
from cisseg.settings import Plugin

PaletteRule = Literal["auto", "indices", "greys"]


class Frame(NamedTuple):
    """An image and its mask. A frame that lacks either is left out and reported.

    Attributes:
        id: Its name, which is unique in its split.
        image: The picture's file.
        mask: The labels' file.
    """

    id: str
    image: Path | None
    mask: Path | None


class Dataset(Plugin):
    """Lists files and says what their masks mean; cisseg decodes, checks and caches them."""

    abstract: ClassVar[bool] = True
    pairing_advice: ClassVar[str] = "Images and masks are paired by name."

    root: Path | None = None
    """The dataset's folder; a relative path starts at `--data`. Default: found under `--data`."""
    title: str | None = None
    """The domain's name in tables. Default: the dataset's name."""
    repeat: PositiveInt = 1
    """How often an epoch shows each image. Gives a small dataset more steps."""
    val_split: str = "val"
    """The split that is scored."""
    palette: PaletteRule = "auto"
    """Whether a palette or 1- to 4-bit mask's ids are its `indices` or its `greys`. Default: told
    from the masks, or an error if they leave doubt."""

    @property
    def domain(self) -> str:
        """Its name in tasks and tables."""
        return self.title or type(self).__name__.lower()

    def class_names(self) -> Sequence[str]:
        """The names of the classes that its masks label."""
        raise NotImplementedError

    def frames(self, root: Path, split: str) -> list[Frame]:
        """The frames of `split`. `root` is the dataset's `root` if it has one, else `--data`."""
        raise NotImplementedError

    def mask_values(self) -> Mapping[int, int] | Mapping[Color, int]:
        """Each value or colour that a mask may hold, and the index of its class or VOID."""
        return {index: index for index in range(len(self.class_names()))} | {VOID: VOID}


def pair_by_name(images: Mapping[str, Path], masks: Mapping[str, Path]) -> list[Frame]:
    """A frame for each id that `images` or `masks` has a file for."""
    return [Frame(id, images.get(id), masks.get(id)) for id in sorted({*images, *masks})]
