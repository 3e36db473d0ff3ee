"""Continual-learning methods. They combine as a list: `[CIL(), Replay(size=32)]`."""

from cisseg.strategies.calibration import Calibrate
from cisseg.strategies.cil import CIL
from cisseg.strategies.combinations import CILReplay
from cisseg.strategies.context import TaskContext
from cisseg.strategies.dkd import DKD
from cisseg.strategies.ewf import EWF
from cisseg.strategies.fine_tuning import FE, FT
from cisseg.strategies.ledger import Ledger
from cisseg.strategies.lwf import LwF
from cisseg.strategies.mib import MiB
from cisseg.strategies.mosaic import Mosaic
from cisseg.strategies.penalties import EWC, L2, MAS
from cisseg.strategies.plop import PLOP
from cisseg.strategies.replay import Replay
from cisseg.strategies.step import Batch, Features, Step
from cisseg.strategies.strategy import Strategy

__all__ = [
    "CIL",
    "DKD",
    "EWC",
    "EWF",
    "FE",
    "FT",
    "L2",
    "MAS",
    "PLOP",
    "Batch",
    "CILReplay",
    "Calibrate",
    "Features",
    "Ledger",
    "LwF",
    "MiB",
    "Mosaic",
    "Replay",
    "Step",
    "Strategy",
    "TaskContext",
]
