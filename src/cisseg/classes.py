"""Cityscapes' 19 scored classes, how lists of classes merge, and colours for any class."""

import colorsys
import re
from collections.abc import Sequence

from cisseg.errors import CissegError

Color = tuple[int, int, int]

VOID = 255
"""The label of a pixel that is void or that the task leaves unlabelled."""
MAX_CLASSES = VOID - 1  # One more output may be a background.

# In trainId order: name -> (labelId, colour).
_CITYSCAPES: dict[str, tuple[int, Color]] = {
    "road": (7, (128, 64, 128)),
    "sidewalk": (8, (244, 35, 232)),
    "building": (11, (70, 70, 70)),
    "wall": (12, (102, 102, 156)),
    "fence": (13, (190, 153, 153)),
    "pole": (17, (153, 153, 153)),
    "traffic light": (19, (250, 170, 30)),
    "traffic sign": (20, (220, 220, 0)),
    "vegetation": (21, (107, 142, 35)),
    "terrain": (22, (152, 251, 152)),
    "sky": (23, (70, 130, 180)),
    "person": (24, (220, 20, 60)),
    "rider": (25, (255, 0, 0)),
    "car": (26, (0, 0, 142)),
    "truck": (27, (0, 0, 70)),
    "bus": (28, (0, 60, 100)),
    "train": (31, (0, 80, 100)),
    "motorcycle": (32, (0, 0, 230)),
    "bicycle": (33, (119, 11, 32)),
}
CITYSCAPES_CLASSES = tuple(_CITYSCAPES)
LABEL_IDS = {name: label_id for name, (label_id, _) in _CITYSCAPES.items()}


def merge_classes(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The names in `lists`, each once, in the order in which they first appear."""
    spellings: dict[str, str] = {}
    for names in lists:
        for name in names:
            first = spellings.setdefault(re.sub(r"[\s_]", "", name).casefold(), name)
            if first != name:
                raise CissegError(
                    f"the classes '{first}' and '{name}' differ only in case, spaces or "
                    "underscores. Spell them alike if they are one class, and else rename one"
                )
    if len(spellings) > MAX_CLASSES:
        raise CissegError(f"{len(spellings)} classes exceed the limit of {MAX_CLASSES}")
    return tuple(spellings.values())


def palette(classes: Sequence[str]) -> list[Color]:
    """A colour for each of the 256 label values; void is black."""
    colors = []
    for index, name in enumerate(classes):
        # Steps of the golden ratio keep neighbouring hues apart for any number of classes.
        red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.7, 230)
        fallback = (round(red), round(green), round(blue))
        colors.append(_CITYSCAPES[name][1] if name in _CITYSCAPES else fallback)
    return colors + [(0, 0, 0)] * (256 - len(colors))
