"""Street datasets that share Cityscapes' 19 classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from cisseg.classes import CITYSCAPES_CLASSES, LABEL_IDS, VOID
from cisseg.data.dataset import Dataset, Frame, pair_by_name
from cisseg.data.locate import files_by_id, find_layout
from cisseg.errors import CissegError

_FROM_LABEL_IDS = dict.fromkeys(range(34), VOID) | {
    label_id: train_id for train_id, label_id in enumerate(LABEL_IDS.values())
}


class StreetDataset(Dataset):
    """A dataset with Cityscapes' 19 classes, in one of its known layouts."""

    abstract: ClassVar[bool] = True
    source: ClassVar[str]

    def class_names(self) -> Sequence[str]:
        return CITYSCAPES_CLASSES

    def _folders(self, root: Path, split: str, *layouts: tuple[str, str]) -> list[Path]:
        name = type(self).__name__
        if split == "test":
            raise CissegError(f"{name}'s test split has no labels to score. Use `val_split: val`.")
        if found := find_layout(root, name.lower(), layouts):
            return found
        expected = "\n".join(f"  {name.lower()}/{images} with {masks}" for images, masks in layouts)
        raise CissegError(
            f"{name} was not found. Tried {(root / name.lower()).absolute()}, {root.absolute()} "
            f"and two levels below them. Expected:\n{expected}\n"
            f"Get {self.source}, and pass the folder that holds it as --data.\n"
            "`cisseg demo` needs no download."
        )


class Cityscapes(StreetDataset):
    """German cities (Cordts et al. 2016), from `leftImg8bit/` and `gtFine/`."""

    source: ClassVar[str] = (
        "leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
        "https://www.cityscapes-dataset.com"
    )

    def frames(self, root: Path, split: str) -> list[Frame]:
        images, masks = self._folders(root, split, (f"leftImg8bit/{split}", f"gtFine/{split}"))
        return pair_by_name(
            files_by_id(images, "_leftImg8bit"), files_by_id(masks, "_gtFine_labelIds")
        )

    def mask_values(self) -> dict[int, int]:
        return _FROM_LABEL_IDS


class BDD100K(StreetDataset):
    """Dashcam frames from the United States (Yu et al. 2020), in any release's layout."""

    source: ClassVar[str] = "'10K Images' and 'Segmentation' from https://bdd-data.berkeley.edu"
    pairing_advice: ClassVar[str] = (
        "The masks belong to the '10K Images' download; the 100K images are a different set."
    )

    def frames(self, root: Path, split: str) -> list[Frame]:
        layouts = [
            (f"seg/images/{split}", f"seg/labels/{split}"),
            (f"images/10k/{split}", f"labels/sem_seg/masks/{split}"),
            (f"10k/{split}", f"labels/{split}"),
            (f"10k/{split}", f"labels/sem_seg/masks/{split}"),
        ]
        try:
            images, masks = self._folders(root, split, *layouts)
        except CissegError as error:
            if wrong := find_layout(root, "bdd100k", [[f"100k/{split}"], [f"images/100k/{split}"]]):
                raise CissegError(f"Found {wrong[0]}. {self.pairing_advice}\n{error}") from None
            raise
        return pair_by_name(
            files_by_id(images), files_by_id(masks, "_train_id") or files_by_id(masks)
        )


class KITTI(StreetDataset):
    """200 labelled frames of Karlsruhe (Geiger et al. 2012; Abu Alhaija et al. 2018).

    It has no validation split, so 50 of the frames are scored and 150 train.
    """

    source: ClassVar[str] = "data_semantics.zip from https://www.cvlibs.net/datasets/kitti"

    def frames(self, root: Path, split: str) -> list[Frame]:
        if split not in ("train", "val"):
            raise CissegError(f"KITTI has no labels for '{split}'. Use `val_split: val`.")
        images, masks = self._folders(root, split, ("training/image_2", "training/semantic"))
        frames = pair_by_name(files_by_id(images, "_10"), files_by_id(masks, "_10"))
        for frame in frames:
            if not frame.id.isdecimal():
                raise CissegError(f"{frame.image or frame.mask} is not named <number>_10.")
        # Neighbouring frames look alike, so validation takes them in blocks of ten.
        return [f for f in frames if (int(f.id) // 10 % 4 == 1) == (split == "val")]

    def mask_values(self) -> dict[int, int]:
        return _FROM_LABEL_IDS


class ACDC(StreetDataset):
    """Streets in fog, night, rain or snow (Sakaridis et al. 2021)."""

    source: ClassVar[str] = (
        "rgb_anon_trainvaltest.zip and gt_trainval.zip from https://acdc.vision.ee.ethz.ch"
    )

    condition: Literal["fog", "night", "rain", "snow"]
    """The weather to load; each is a domain of its own."""

    @property
    def domain(self) -> str:
        return self.title or self.condition

    def frames(self, root: Path, split: str) -> list[Frame]:
        part = f"{self.condition}/{split}"
        images, masks = self._folders(root, split, (f"rgb_anon/{part}", f"gt/{part}"))
        return pair_by_name(
            files_by_id(images, "_rgb_anon"), files_by_id(masks, "_gt_labelTrainIds")
        )
