"""Pascal VOC 2012, and other datasets in its layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cisseg.data.dataset import Dataset, Frame
from cisseg.data.id_lists import listed_frames
from cisseg.data.locate import files_by_id, find_layout
from cisseg.errors import CissegError

VOC_CLASSES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip

_IMAGES, _MASKS, _AUGMENTED_MASKS = "JPEGImages", "SegmentationClass", "SegmentationClassAug"
_HOMES = ("VOC2012", "PascalVOC12", "voc")
_LIST_FOLDERS = ("ImageSets/Segmentation", "splits", "list")
_AUGMENTED = ("train_aug", "trainaug")


class VOC(Dataset):
    """Pascal VOC 2012 (Everingham et al. 2010), with SBD's masks (Hariharan et al. 2011).

    With `root` and `classes`, it reads any dataset in that layout.
    """

    classes: Annotated[list[str], Field(min_length=2)] | None = None
    """The class of each mask value, from 0. Default: VOC's background and 20 classes."""
    train_split: str | None = None
    """The list to train on. Default: `train_aug`, or `train` if `classes` are given."""

    def __post_init__(self) -> None:
        if len(set(self.class_names())) < len(self.class_names()):
            raise ValueError("a name appears twice in `classes`")

    def class_names(self) -> Sequence[str]:
        return self.classes or VOC_CLASSES

    def frames(self, root: Path, split: str) -> list[Frame]:
        if split == "train":
            split = self.train_split or ("train" if self.classes else "train_aug")
        home = self._home(root)
        images, masks = files_by_id(home / _IMAGES), files_by_id(_mask_folder(home, split))
        names = _AUGMENTED if split in _AUGMENTED else (split,)
        lists = [home / folder / f"{name}.txt" for folder in _LIST_FOLDERS for name in names]
        if found := [path for path in lists if path.is_file()]:
            return listed_frames(found[0], images, masks)
        if split not in _AUGMENTED:
            raise CissegError(
                f"{self.domain} has no {split}.txt in {', '.join(_LIST_FOLDERS)} under {home}."
            )
        scored = {frame.id for frame in self.frames(root, "val")}
        return [Frame(id, images.get(id), mask) for id, mask in masks.items() if id not in scored]

    def _home(self, root: Path) -> Path:
        # Many datasets copy this layout, so without a `root` the folder's name must say VOC.
        if (root / _IMAGES).is_dir():
            return root
        layouts = [[_IMAGES]] if self.root else [[f"{home}/{_IMAGES}"] for home in _HOMES]
        if found := find_layout(root, "voc2012", layouts):
            return found[0].parent
        expected = _IMAGES if self.root else f"VOCdevkit/VOC2012/{_IMAGES}"
        raise CissegError(
            f"{self.domain} was not found: expected {expected} in {root.absolute()}. Check --data "
            "and the dataset's `root`. Pascal VOC is VOCtrainval_11-May-2012.tar from "
            "http://host.robots.ox.ac.uk/pascal/VOC/voc2012.\n`cisseg demo` needs no download."
        )


def _mask_folder(home: Path, split: str) -> Path:
    for name in (_AUGMENTED_MASKS,) if split in _AUGMENTED else (_MASKS, _AUGMENTED_MASKS):
        if (home / name).is_dir():
            return home / name
    if split in _AUGMENTED:
        raise CissegError(
            f"{home} lacks {_AUGMENTED_MASKS}, the masks from SBD that published results train "
            "on. Unpack SegmentationClassAug.zip there, or set the dataset's `train_split: train` "
            "for VOC's own 1,464 images."
        )
    raise CissegError(f"{home} lacks {_MASKS}, the folder of masks.")
