"""Datasets, their decoded cache, and scenarios built from them. Needs no torch."""

from cisseg.data.dataset import Dataset, Frame
from cisseg.data.folder import Folder
from cisseg.data.images import Images
from cisseg.data.plan import ScenarioPlan
from cisseg.data.scenario import Scenario, Task
from cisseg.data.splitter import TaskPlan, split_frames
from cisseg.data.street import ACDC, BDD100K, KITTI, Cityscapes

__all__ = [
    "ACDC",
    "BDD100K",
    "KITTI",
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
