"""A plug-in for timing how long `cisseg train` takes to start."""

import os

from cisseg.engine import Callback


class Exit(Callback):
    def end_step(self, task, step):
        os._exit(0)
