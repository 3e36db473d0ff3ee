"""ADE20K's scene parsing benchmark."""

from collections.abc import Sequence
from pathlib import Path

from cisseg.data.dataset import Dataset, Frame, pair_by_name
from cisseg.data.locate import files_by_id, find_layout
from cisseg.errors import CissegError

# In the order of their ids, each under the first of its official names.
ADE20K_CLASSES = (
    "background", "wall", "building", "sky", "floor", "tree", "ceiling", "road", "bed",
    "windowpane", "grass", "cabinet", "sidewalk", "person", "earth", "door", "table", "mountain",
    "plant", "curtain", "chair", "car", "water", "painting", "sofa", "shelf", "house", "sea",
    "mirror", "rug", "field", "armchair", "seat", "fence", "desk", "rock", "wardrobe", "lamp",
    "bathtub", "railing", "cushion", "base", "box", "column", "signboard", "chest of drawers",
    "counter", "sand", "sink", "skyscraper", "fireplace", "refrigerator", "grandstand", "path",
    "stairs", "runway", "case", "pool table", "pillow", "screen door", "stairway", "river",
    "bridge", "bookcase", "blind", "coffee table", "toilet", "flower", "book", "hill", "bench",
    "countertop", "stove", "palm", "kitchen island", "computer", "swivel chair", "boat", "bar",
    "arcade machine", "hovel", "bus", "towel", "light", "truck", "tower", "chandelier", "awning",
    "streetlight", "booth", "television receiver", "airplane", "dirt track", "apparel", "pole",
    "land", "bannister", "escalator", "ottoman", "bottle", "buffet", "poster", "stage", "van",
    "ship", "fountain", "conveyer belt", "canopy", "washer", "plaything", "swimming pool",
    "stool", "barrel", "basket", "waterfall", "tent", "bag", "minibike", "cradle", "oven", "ball",
    "food", "step", "tank", "trade name", "microwave", "pot", "animal", "bicycle", "lake",
    "dishwasher", "screen", "blanket", "sculpture", "hood", "sconce", "vase", "traffic light",
    "tray", "ashcan", "fan", "pier", "crt screen", "plate", "monitor", "bulletin board", "shower",
    "radiator", "glass", "clock", "flag",
)  # fmt: skip

_FOLDERS = {"train": "training", "val": "validation"}


class ADE20K(Dataset):
    """The 150 classes of ADEChallengeData2016 (Zhou et al. 2017).

    Its id 0, which stands for all other objects, is the class `background`.
    """

    def class_names(self) -> Sequence[str]:
        return ADE20K_CLASSES

    def frames(self, root: Path, split: str) -> list[Frame]:
        if split not in _FOLDERS:
            raise CissegError(f"ADE20K has no labels for '{split}'. Use `val_split: val`.")
        layout = [f"images/{_FOLDERS[split]}", f"annotations/{_FOLDERS[split]}"]
        found = find_layout(root, "adechallengedata2016", [layout])
        # Other datasets copy this layout, but not the files' names.
        if not found or not any(id.startswith("ADE_") for id in files_by_id(found[1])):
            raise CissegError(
                f"ADE20K was not found: expected ADEChallengeData2016/{layout[0]} with "
                f"{layout[1]}/ADE_*.png in {root.absolute()}. Get ADEChallengeData2016.zip from "
                "http://sceneparsing.csail.mit.edu, and pass the folder that holds it as --data.\n"
                "`cisseg demo` needs no download."
            )
        return pair_by_name(files_by_id(found[0]), files_by_id(found[1]))
