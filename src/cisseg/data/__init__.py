"""Datasets, their decoded cache, and scenarios built from them. Needs no torch."""

from cisseg.data.ade20k import ADE20K
from cisseg.data.dataset import Dataset, Frame
from cisseg.data.folder import Folder
from cisseg.data.images import Images
from cisseg.data.plan import ScenarioPlan
from cisseg.data.scenario import Scenario, Task
from cisseg.data.splitter import TaskPlan, split_frames
from cisseg.data.street import ACDC, BDD100K, KITTI, Cityscapes
from cisseg.data.voc import VOC

__all__ = [
    "ACDC",
    "ADE20K",
    "BDD100K",
    "KITTI",
    "VOC",
    "Cityscapes",
    "Dataset",
    "Folder",
    "Frame",
    "Images",
    "Scenario",
    "ScenarioPlan",
    "Task",
    "TaskPlan",
    "split_frames",
]
